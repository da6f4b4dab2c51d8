// Package settings is the one model of apps' and tenants' settings: who may log in,
// what each login may name, and its limits. A Directory is a checked, immutable
// snapshot. The package knows nothing of sockets or YAML.
package settings

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/shield"
	"github.com/sublet/sublet/internal/redis/command"
)

// An App is the settings of one app.
type App struct {
	Name      keyspace.Name
	Passwords []string // any one logs in; the first is handed out
	Users     map[string]User
	Backend   string
	Spread    bool     // on a Cluster, its namespaces are not pinned to a slot
	Contexts  []string // allowed first segments of keys; none allows all
	Deny      []string
	Tenants   *Tenants // nil for an app without tenants
	Shield    []shield.Rule
	Limits    Limits // of the app together with its tenants
	Needs     Needs
	// An app that Invalidates has dead letters. Those and its Streams of events are never evicted.
	Invalidates bool
	Streams     []string
}

// Tenants is the settings of an app's tenants.
type Tenants struct {
	Secret       string            // derives the passwords that are handed out
	OtherSecrets []string          // their passwords log in too, while the secret is being changed
	Key          keyspace.Spelling // as written; see App.Spelling
	Shared       []string          // prefixes that the app login may use beside its tenants'
	Limits       Limits            // of each by itself
	Plans        map[string]Limits // by name
	Overrides    map[string]Override

	AllowUnmatched bool     // a name that is neither shared nor a tenant's is the app's own
	Span           []string // commands that the app login may run across tenants
}

// An Override sets one tenant apart.
type Override struct {
	Passwords []string // replace the derived password
	Disabled  bool
	Backend   string // if not its app's
	Plan      string
	Limits    Limits // a zero field is inherited from the plan, and then from Tenants.Limits
}

// Spelling returns how the app's keys name their tenants, and which names are no tenant's. The
// library keeps tenants apart in an app without tenants too, in the default spelling.
func (a *App) Spelling() keyspace.Spelling {
	if a.Tenants == nil {
		return keyspace.Spelling{}
	}
	spelling := a.Tenants.Key.Reserve(a.Tenants.Shared...)
	for _, stream := range a.Streams {
		if _, _, taken := spelling.Cut([]byte(stream)); taken {
			spelling = spelling.Reserve(stream)
		}
	}
	return spelling
}

// AllLimits gathers the limits of the app and its tenants.
func (a *App) AllLimits() AppLimits {
	all := AppLimits{Limits: a.Limits, Needs: a.Needs, Invalidates: a.Invalidates, Streams: a.Streams}
	if a.Tenants == nil {
		return all
	}
	all.Spelling = a.Spelling()
	all.Tenanted, all.Tenants, all.Overrides = true, a.Tenants.Limits, map[string]Limits{}
	if a.Tenants.Plans != nil {
		all.Plans, all.Planned = a.Tenants.Plans, map[string]string{}
	}
	for tenant, override := range a.Tenants.Overrides {
		if override.Plan != "" {
			all.Planned[tenant] = override.Plan
		}
		if !reflect.ValueOf(override.Limits).IsZero() {
			all.Overrides[tenant] = override.Limits
		}
	}
	return all
}

// check reports all that is wrong with the settings. A reader of files calls the
// exported checks itself, so that it can give the line.
func (a *App) check() error {
	errs := []error{a.Limits.Check("")}
	if slices.Contains(a.Passwords, "") {
		errs = append(errs, errors.New("a password is empty"))
	}
	for name := range a.Users {
		errs = append(errs, a.CheckUser(name))
	}
	if a.Needs.Version != "" {
		errs = append(errs, CheckVersion(a.Needs.Version))
	}
	for _, entry := range a.Deny {
		errs = append(errs, CheckDeny(entry))
	}
	for _, context := range a.Contexts {
		errs = append(errs, CheckContext(context))
	}
	if a.Tenants != nil {
		errs = append(errs, a.Tenants.check(), a.checkOverrides())
	}
	return errors.Join(errs...)
}

func (t *Tenants) check() error {
	errs := []error{t.Limits.Check("")}
	for _, prefix := range t.Shared {
		errs = append(errs, t.CheckShared(prefix))
	}
	for _, entry := range t.Span {
		errs = append(errs, CheckSpan(entry))
	}
	for name, plan := range t.Plans {
		errs = append(errs, CheckPlanName(name), plan.Check(t.Limits.Eviction))
	}
	for _, override := range t.Overrides {
		errs = append(errs, CheckPlan(t.Plans, override.Plan), override.Limits.Check(t.EvictionUnder(override.Plan)))
	}
	return errors.Join(errs...)
}

// EvictionUnder returns the policy that a tenant inherits on a plan, or on none.
func (t *Tenants) EvictionUnder(plan string) Eviction {
	return cmp.Or(t.Plans[plan].Eviction, t.Limits.Eviction)
}

// CheckPlanName reports what is wrong with the name of an entry of Tenants.Plans.
func CheckPlanName(name string) error {
	if !keyspace.ValidPart([]byte(name)) {
		return errors.New("a plan's name is 1 to 64 letters, digits, _ or -")
	}
	return nil
}

// CheckPlan reports whether a tenant cannot be given a plan. An empty name stands for none.
func CheckPlan(plans map[string]Limits, name string) error {
	switch _, known := plans[name]; {
	case known || name == "":
		return nil
	case len(plans) == 0:
		return errors.New("the app has no plans: add some under tenants.plans")
	}
	return fmt.Errorf("no such plan; the app's tenants.plans are %s", strings.Join(slices.Sorted(maps.Keys(plans)), ", "))
}

// checkOverrides reports an entry of Tenants.Overrides that can name no tenant.
func (a *App) checkOverrides() error {
	spelling := a.Spelling()
	for _, tenant := range slices.Sorted(maps.Keys(a.Tenants.Overrides)) {
		if err := spelling.Check(tenant); err != nil {
			return fmt.Errorf("the override %q: %w", tenant, err)
		}
	}
	return nil
}

// CheckDeny reports what is wrong with an entry of App.Deny.
func CheckDeny(entry string) error {
	_, err := deniedBy(entry)
	return err
}

// deniedBy finds the command in an entry such as KEYS, CLIENT|KILL or "client kill".
func deniedBy(entry string) (*command.Spec, error) {
	name := strings.ToLower(strings.Join(strings.Fields(entry), "|"))
	switch spec := command.Builtin().Named(name); {
	case spec == nil:
		return nil, errors.New("no such command: write a name such as KEYS, or CLIENT|KILL for a subcommand")
	case name == "auth" || name == "hello" || name == "quit" || name == "reset":
		return nil, fmt.Errorf("%s cannot be denied: clients need it to log in and out", spec.Title())
	default:
		return spec, nil
	}
}

// CheckContext reports what is wrong with an entry of App.Contexts.
func CheckContext(context string) error {
	if context == "" || strings.ContainsAny(context, ":*") {
		return errors.New("a context is the text before a key's first colon, such as session: it is not empty, and has no colon or *")
	}
	return nil
}

// CheckShared reports what is wrong with an entry of Shared.
func (t *Tenants) CheckShared(prefix string) error {
	lead := t.Key.Lead()
	if prefix == "" && lead == "" {
		return errors.New("a shared prefix cannot be empty")
	}
	// An app that chose its own key may have no other place for its shared keys than among its tenants'.
	if strings.HasPrefix(lead, prefix) || (t.Key == keyspace.Spelling{} && strings.HasPrefix(prefix, lead)) {
		return fmt.Errorf("a shared prefix cannot be empty or overlap %s, which starts the tenants' own keys", lead)
	}
	if strings.HasSuffix(prefix, "*") {
		return errors.New("a shared prefix is plain text and not a pattern: drop the *")
	}
	return nil
}
