package config

import (
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/sublet/sublet/internal/invalidation/event"
	"github.com/sublet/sublet/internal/invalidation/format"
	"github.com/sublet/sublet/internal/invalidation/rule"
	"github.com/sublet/sublet/internal/invalidation/source"
	"github.com/sublet/sublet/internal/invalidation/source/stream"
	"github.com/sublet/sublet/internal/invalidation/worker"
	"github.com/sublet/sublet/internal/namespace/keyspace"
)

// sourceKinds reads each kind of entry under `sources`.
func sourceKinds() map[string]func(value) (source.Spec, error) {
	return map[string]func(value) (source.Spec, error){
		"postgres": value.postgresSource,
		"stream":   value.streamSource,
		"nats":     value.natsSource,
		"kafka":    value.kafkaSource,
	}
}

// Invalidation returns the settings of the apps that have any.
func (c *Config) Invalidation() map[keyspace.Name]worker.Settings {
	all := map[keyspace.Name]worker.Settings{}
	for _, app := range c.Apps {
		if app.Invalidation.Sources != nil {
			all[app.Name] = app.Invalidation
		}
	}
	return all
}

// readInvalidation needs the app's tenants to have been read.
func (app *App) readInvalidation(v value) error {
	settings := &app.Invalidation
	settings.Rules.Tenanted = app.Tenants != nil
	if app.Tenants != nil {
		settings.Rules.Shared = app.Tenants.Shared
		settings.Rules.AllowUnmatched = app.Tenants.AllowUnmatched
	}
	err := v.fields(fields{
		"sources": func(v value) error { return v.items(app.readSource) },
		"token":   into(&app.EventTokens, value.passwords),
		"rules":   func(v value) error { return v.items(app.readRule) },
	})
	if settings.Sources == nil {
		settings.Sources = []source.Spec{stream.Spec{Key: event.DefaultStream}}
	}
	for _, spec := range settings.Sources {
		if s, ok := spec.(stream.Spec); ok {
			settings.Rules.Streams = append(settings.Rules.Streams, s.Key)
		}
	}
	app.Invalidates, app.Streams = true, settings.Rules.Streams
	settings.Rules.Spelling = app.Spelling()
	if err == nil && app.EventTokens != nil && app.Streams == nil {
		return v.errorf("`token` lets events be posted to the app's stream: add `- stream: events` to `sources`")
	}
	return err
}

func (app *App) readSource(v value) error {
	var specs []source.Spec
	known := fields{}
	for kind, read := range sourceKinds() {
		known[kind] = func(v value) error {
			spec, err := read(v)
			specs = append(specs, spec)
			return err
		}
	}
	kinds := slices.Sorted(maps.Keys(known))
	var spelled format.Format
	known["format"] = into(&spelled, value.format)
	switch err := v.fields(known); {
	case err != nil:
		return err
	case len(specs) != 1:
		return v.errorf("each entry starts with a dash, and is one of %s", strings.Join(kinds, ", "))
	case slices.ContainsFunc(app.Invalidation.Sources, func(other source.Spec) bool { return reflect.DeepEqual(other, specs[0]) }):
		return v.errorf("lists the same source twice")
	}
	if s, ok := specs[0].(stream.Spec); ok && app.Spelling().Lead() != "" && strings.HasPrefix(s.Key, app.Spelling().Lead()) {
		return v.children()["stream"].errorf(ownStream)
	}
	if spelled != format.Native {
		if app.Invalidation.Formats == nil {
			app.Invalidation.Formats = map[int]format.Format{}
		}
		app.Invalidation.Formats[len(app.Invalidation.Sources)] = spelled
	}
	app.Invalidation.Sources = append(app.Invalidation.Sources, specs[0])
	return nil
}

func (v value) format() (format.Format, error) {
	name, err := v.text()
	if err == nil && !slices.Contains(format.Named(), format.Format(name)) {
		err = v.errorf("must be debezium, maxwell or cloudevents; leave it out for sublet's own events")
	}
	return format.Format(name), err
}

const ownStream = "must be a key of the app itself, such as events: not a tenant's, and at most 256 bytes"

func (v value) streamSource() (source.Spec, error) {
	key, err := v.single()
	if err == nil && (strings.HasPrefix(key, keyspace.DeadLetters) || len(key) > 256) {
		err = v.errorf(ownStream)
	}
	return stream.Spec{Key: key}, err
}

func (app *App) readRule(v value) error {
	var r rule.Rule
	err := v.fields(fields{
		"event": into(&r.Events, listOf(looksSeveral, func(string) error { return nil })),
		"tenant": func(v value) error {
			t, err := v.tenantTemplate()
			r.Tenant = &t
			return err
		},
		"db":   into(&r.DB, between(0, keyspace.Databases-1)),
		"keys": into(&r.Keys, templates(true)),
		"tags": into(&r.Tags, templates(false)),
	}, "event")
	if err != nil {
		return err
	}
	if len(r.Events) == 0 || slices.Contains(r.Events, event.Direct) {
		return v.errorf("`event` must name a type other than %s, which needs no rule", event.Direct)
	}
	if err := app.Invalidation.Rules.Check(&r); err != nil {
		return v.errorf("%v", err)
	}
	app.Invalidation.Rules.Rules = append(app.Invalidation.Rules.Rules, r)
	return nil
}

func templates(wild bool) func(value) ([]rule.Template, error) {
	return func(v value) (list []rule.Template, err error) {
		err = v.texts(severalTemplates, func(item value, text string) error {
			t, err := item.template(text, wild)
			list = append(list, t)
			return err
		})
		return list, err
	}
}

// severalTemplates overlooks what is in braces, as in { id }.
func severalTemplates(text string) bool {
	return looksSeveral(regexp.MustCompile(`\{[^{}]*\}`).ReplaceAllString(text, ""))
}

func (v value) tenantTemplate() (rule.Template, error) {
	text, err := v.text()
	switch {
	case err != nil:
		return rule.Template{}, err
	case strings.Contains(text, "{{"):
		return rule.Template{}, v.errorf(`a field has single braces, as in "{id}"; {{ stands for a brace itself, which no tenant's name holds`)
	case severalTemplates(text):
		return rule.Template{}, v.errorf(`must make one tenant's name, as "{id}" does; give each tenant its own rule`)
	}
	return v.template(text, false)
}

func (v value) template(text string, wild bool) (rule.Template, error) {
	t, err := rule.Parse(text)
	switch {
	case err != nil:
		return t, v.errorf("%v", err)
	case t.Wild() && !wild:
		return t, v.errorf("cannot be a pattern; write ** for a literal *")
	}
	return t, nil
}
