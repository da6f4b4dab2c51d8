// Package admission decides whether a namespace's command may run now. It keeps one
// gateway's side of the accounts, and does no I/O: package accounting carries reports
// and grants between gateways.
package admission

import (
	"slices"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/settings"
)

// An App is an app's limits on one backend. The app lives there unless it is Absent,
// and so do its tenants, Except for some, which are in order.
type App struct {
	settings.AppLimits

	Layout keyspace.Layout `json:"layout,omitempty"`
	Absent bool            `json:"absent,omitempty"`
	Except []string        `json:"except,omitempty"`
	// OnlyRates is for a controller that counts only ops and connections.
	OnlyRates bool `json:"only_rates,omitempty"`
}

// Space returns how the keys of one of the app's namespaces are named on the backend.
func (a *App) Space(name keyspace.Name) keyspace.Space { return name.In(a.Layout, a.Spelling) }

// Of is AppLimits.Of, but the keys of a tenant that does not live here are never evicted.
func (a *App) Of(tenant string) settings.Limits {
	limits := a.AppLimits.Of(tenant)
	if a.OnlyRates {
		return rates(limits)
	}
	if !a.Lives(tenant) {
		limits.Memory, limits.Eviction = 0, settings.NoEviction
	}
	return limits
}

// Lives reports whether a tenant's keys on the backend are the ones in use, and not
// a copy that a move is making or has left.
func (a *App) Lives(tenant string) bool {
	_, excepted := slices.BinarySearch(a.Except, tenant)
	return a.Absent == excepted
}
