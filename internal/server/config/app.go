package config

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/sublet/sublet/internal/invalidation/rule"
	"github.com/sublet/sublet/internal/invalidation/worker"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/settings"
)

// App is one entry of `apps`.
type App struct {
	settings.App
	Listen Address // where clients are logged in as this app already; may be zero
	// Ephemeral is set by `needs.persistence: false`, and not by its absence.
	Ephemeral bool
	// Invalidation has no sources if the app has none.
	Invalidation worker.Settings
	// EventTokens may post this app's events, and nothing else.
	EventTokens []string
}

func (c *Config) readApps(v value) error {
	var logins []settings.App
	err := v.entries(func(login string, entry value) error {
		app, err := c.readApp(login, entry)
		if err != nil {
			return err
		}
		c.Apps = append(c.Apps, app)
		logins = append(logins, app.App)
		return nil
	})
	if err != nil {
		return err
	}
	if len(logins) == 0 {
		return v.errorf("needs at least one app, such as `prod.billing: {password: ...}`")
	}
	if c.Directory, err = settings.NewDirectory(logins); err != nil {
		return v.errorf("%v", err)
	}
	return nil
}

func (c *Config) readApp(login string, v value) (app App, err error) {
	if app.Name, err = parseAppName(login); err != nil {
		return app, v.errorf("%v", err)
	}
	app.Backend = DefaultBackend
	var users, invalidation value
	err = v.fields(fields{
		"password":     into(&app.Passwords, value.passwords),
		"users":        later(&users),
		"backend":      into(&app.Backend, c.backendName),
		"listen":       into(&app.Listen, value.localListener),
		"contexts":     into(&app.Contexts, value.contexts),
		"deny":         into(&app.Deny, listOf(severalCommands, settings.CheckDeny)),
		"tenants":      into(&app.Tenants, c.tenants),
		"limits":       into(&app.Limits, limitsUnder("")),
		"needs":        app.readNeeds,
		"shield":       into(&app.Shield, value.shield),
		"invalidation": later(&invalidation),
		"placement":    into(&app.Spread, value.spread),
	}, "password")
	if err == nil && users.present() {
		err = app.readUsers(users)
	}
	if err == nil && invalidation.present() {
		err = app.readInvalidation(invalidation)
	}
	if err == nil && app.Spread && (app.Shield != nil || slices.ContainsFunc(app.Invalidation.Rules.Rules, func(r rule.Rule) bool { return r.Tags != nil })) {
		err = v.errorf("`placement: spread` allows neither `shield` nor rules with `tags`, which need a tenant's keys in one slot")
	}
	if err == nil && !slices.Contains(c.BackendNames(), app.Backend) {
		err = v.errorf("`backend` is missing, and no backend has the default name, %s", DefaultBackend)
	}
	return app, err
}

func (v value) spread() (bool, error) {
	placement, err := v.text()
	if err == nil && placement != "pinned" && placement != "spread" {
		err = v.errorf("must be pinned or spread")
	}
	return placement == "spread", err
}

func parseAppName(login string) (keyspace.Name, error) {
	if !quotable(login) || strings.Count(login, ".") != 1 {
		return keyspace.Name{}, errors.New("an app's name is ENV.APP, such as prod.billing; each part holds up to 64 letters, digits, _ and -")
	}
	return keyspace.Parse(login)
}

// BackendNames lists, in order, the backends that an app may name.
func (c *Config) BackendNames() []string {
	if c.Private != nil {
		return []string{DefaultBackend}
	}
	return slices.Sorted(maps.Keys(c.Backends))
}

func (c *Config) backendName(v value) (string, error) {
	name, err := v.text()
	if err != nil || slices.Contains(c.BackendNames(), name) {
		return name, err
	}
	choices := strings.Join(c.BackendNames(), ", ")
	if !quotable(name) {
		return "", v.errorf("must be the name of an entry under backends: %s", choices)
	}
	return "", v.errorf("no backend is named %q; the backends are %s", name, choices)
}

// severalCommands lets a subcommand pass, as in "client kill".
func severalCommands(text string) bool { return looksSeveral(text) && settings.CheckDeny(text) != nil }

// passwords also reads secrets and tokens. It is more lenient than other lists, since a password may hold anything: quotes
// alone make it one, and so does coming from a variable.
func (v value) passwords() ([]string, error) {
	var list []string
	err := v.items(func(item value) error {
		written := item.node.Value
		if !item.quoted() && (strings.Contains(written, ",") || strings.Contains(written, "} ${")) {
			return item.errorf("looks like several %ss in one; %s, or quote a %[1]s that holds a comma", v.name(), listForm(v.name()))
		}
		s, err := item.text()
		list = append(list, s)
		return err
	})
	if err == nil && len(list) == 0 {
		err = v.errorf("has no value; quote one that is null or starts with #, & or ~")
	}
	return list, err
}

func (v value) contexts() ([]string, error) {
	list, err := listOf(looksSeveral, settings.CheckContext)(v)
	if err == nil && len(list) == 0 {
		err = v.errorf("is empty, which would refuse every key; remove it to allow any")
	}
	return list, err
}

func (c *Config) tenants(v value) (*settings.Tenants, error) {
	t := &settings.Tenants{}
	if key := v.children()["key"]; key.present() { // The shared prefixes depend on it. Its faults are reported in order, below.
		t.Key, _ = key.spelling()
	}
	var plans, overrides value
	err := v.fields(fields{
		"secret":    func(v value) error { return v.secrets(t) },
		"shared":    into(&t.Shared, listOf(looksSeveral, t.CheckShared)),
		"key":       into(&t.Key, value.spelling),
		"unmatched": into(&t.AllowUnmatched, value.allows),
		"span":      into(&t.Span, listOf(looksSeveral, settings.CheckSpan)),
		"plans":     later(&plans),
		"overrides": later(&overrides),
		"limits":    into(&t.Limits, limitsUnder("")),
	}, "secret")
	if err == nil && plans.present() {
		t.Plans, err = plans.plans(t.Limits.Eviction)
	}
	if err == nil && overrides.present() {
		t.Overrides, err = c.overrides(overrides, t)
	}
	return t, err
}

func (v value) secrets(t *settings.Tenants) error {
	all, err := v.passwords()
	if err != nil {
		return err
	}
	t.Secret = all[0]
	t.OtherSecrets = append(t.OtherSecrets, all[1:]...)
	return nil
}

func (v value) allows() (bool, error) {
	word, err := v.text()
	if err == nil && word != "allow" && word != "refuse" {
		err = v.errorf("must be allow or refuse")
	}
	return word == "allow", err
}

const quoteTemplate = `YAML takes these braces for its own: put the key in quotes, as in key: "{tenant}:"`

func (v value) spelling() (keyspace.Spelling, error) {
	if v.node.Kind == yaml.MappingNode {
		return keyspace.Spelling{}, v.errorf(quoteTemplate)
	}
	template, err := v.text()
	if err != nil {
		return keyspace.Spelling{}, err
	}
	spelling, err := keyspace.ParseSpelling(template)
	if err != nil {
		return spelling, v.errorf("%v", err)
	}
	return spelling, nil
}

func (c *Config) overrides(v value, t *settings.Tenants) (map[string]settings.Override, error) {
	spelling := t.Key.Reserve(t.Shared...)
	overrides := map[string]settings.Override{}
	return overrides, v.entries(func(name string, entry value) error {
		if err := spelling.Check(name); err != nil {
			return entry.errorf("%v", err)
		}
		var o settings.Override
		var limits value
		err := entry.fields(fields{
			"password": into(&o.Passwords, value.passwords),
			"backend":  into(&o.Backend, c.backendName),
			"disabled": into(&o.Disabled, value.boolean),
			"plan":     into(&o.Plan, planAmong(t.Plans)),
			"limits":   later(&limits),
		})
		if err == nil && limits.present() {
			o.Limits, err = limitsUnder(t.EvictionUnder(o.Plan))(limits)
		}
		overrides[name] = o
		return err
	})
}
