package config

import (
	"cmp"
	"strings"

	"github.com/sublet/sublet/internal/namespace/settings"
)

// minMemory is the least that a limit can be kept to, given how memory is measured.
const minMemory = 64 << 10

// limitsUnder reads limits that inherit a policy, or none.
func limitsUnder(inherited settings.Eviction) func(value) (settings.Limits, error) {
	return func(v value) (l settings.Limits, err error) {
		err = v.fields(fields{
			"memory":      into(&l.Memory, sizeFrom(minMemory)),
			"eviction":    into(&l.Eviction, value.eviction),
			"keep":        into(&l.Keep, listOf(looksSeveral, settings.CheckPattern)),
			"ops":         into(&l.Ops, between(1, 100_000_000)),
			"connections": into(&l.Connections, between(1, 10_000_000)),
		})
		if err == nil {
			err = v.fault(l.Check(inherited))
		}
		return l, err
	}
}

func (v value) eviction() (settings.Eviction, error) {
	text, err := v.text()
	policy := settings.Eviction(strings.ToLower(text))
	return policy, cmp.Or(err, v.fault(policy.Check()))
}

func (app *App) readNeeds(v value) error {
	return v.fields(fields{
		"persistence": func(v value) (err error) {
			app.Needs.Persistence, err = v.boolean()
			app.Ephemeral = !app.Needs.Persistence
			return err
		},
		"version": into(&app.Needs.Version, value.serverVersion),
	})
}

func (v value) serverVersion() (string, error) {
	text, err := v.text()
	return text, cmp.Or(err, v.fault(settings.CheckVersion(text)))
}
