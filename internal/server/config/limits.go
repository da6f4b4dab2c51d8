package config

import (
	"cmp"
	"errors"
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

// ParseLimits reads a tenant's limits that inherit a policy, as the file would spell them. That includes JSON.
func ParseLimits(text []byte, inherited settings.Eviction) (settings.Limits, error) {
	doc := &document{file: "limits", budget: expansionBudget, literal: true}
	root, err := doc.parse(text)
	if err != nil {
		return settings.Limits{}, errors.New("limits must be a mapping, such as {memory: 4mb, eviction: allkeys-lru, ops: 100}")
	}
	limits, err := limitsUnder(inherited)(root)
	if fault, ok := errors.AsType[*Error](err); ok {
		fault.Line = 0
	}
	return limits, err
}

func (v value) plans(inherited settings.Eviction) (map[string]settings.Limits, error) {
	plans := map[string]settings.Limits{}
	return plans, v.entries(func(name string, entry value) (err error) {
		if err := entry.fault(settings.CheckPlanName(name)); err != nil {
			return err
		}
		plans[name], err = limitsUnder(inherited)(entry)
		return err
	})
}

func planAmong(plans map[string]settings.Limits) func(value) (string, error) {
	return func(v value) (string, error) {
		name, err := v.text()
		return name, cmp.Or(err, v.fault(settings.CheckPlan(plans, name)))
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
