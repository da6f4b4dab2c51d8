// Package admission decides whether a namespace's command may run now. It keeps one
// gateway's side of the accounts, and does no I/O: package quota carries reports
// and grants between gateways.
package admission

import (
	"cmp"
	"slices"
	"strings"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/redis/glob"
)

// An Eviction is what a namespace gives up when it is out of memory.
type Eviction string

// The policies, from the least protective.
const (
	AllKeys    Eviction = "allkeys-lru"
	Volatile   Eviction = "volatile-lru"
	NoEviction Eviction = "noeviction"
)

// EvictionLike returns the policy that may evict the same keys as a server's
// maxmemory-policy.
func EvictionLike(policy string) Eviction {
	switch {
	case strings.HasPrefix(policy, "allkeys-"):
		return AllKeys
	case strings.HasPrefix(policy, "volatile-"):
		return Volatile
	}
	return NoEviction
}

// Limits bound an app or a tenant. A zero field sets no bound.
type Limits struct {
	Memory      int64    `json:"memory,omitempty"`
	Eviction    Eviction `json:"eviction,omitempty"`
	Keep        []string `json:"keep,omitempty"` // patterns of keys that are never evicted
	Ops         int      `json:"ops,omitempty"`  // commands a second
	Connections int      `json:"connections,omitempty"`
}

// Needs are what an app requires of its backend.
type Needs struct {
	Persistence bool   `json:"persistence,omitempty"`
	Version     string `json:"version,omitempty"`
}

// An App is all the limits of one app.
type App struct {
	// Limits bound the app together with its tenants.
	Limits    Limits            `json:"limits"`
	Tenanted  bool              `json:"tenanted,omitempty"`
	Tenants   Limits            `json:"tenants"` // each by itself
	Overrides map[string]Limits `json:"overrides,omitempty"`
	Needs     Needs             `json:"needs"`
	// An app that Invalidates has dead letters. Those and its Streams of events are never evicted.
	Invalidates bool     `json:"invalidates,omitempty"`
	Streams     []string `json:"streams,omitempty"`

	// These are for one backend. The app lives there unless it is Absent, and so do
	// its tenants, Except for some, which are in order.
	Layout keyspace.Layout `json:"layout,omitempty"`
	Absent bool            `json:"absent,omitempty"`
	Except []string        `json:"except,omitempty"`
}

// Of returns the limits of one tenant, or for "" those of the keys that belong to
// none, with what they inherit. Its Eviction is empty where the backend's holds.
func (a *App) Of(tenant string) Limits {
	limits := a.stated(tenant)
	if !a.Lives(tenant) {
		limits.Memory, limits.Eviction = 0, NoEviction
	}
	return limits
}

// Lives reports whether a tenant's keys on the backend are the ones in use, and not
// a copy that a move is making or has left.
func (a *App) Lives(tenant string) bool {
	_, excepted := slices.BinarySearch(a.Except, tenant)
	return a.Absent == excepted
}

func (a *App) stated(tenant string) Limits {
	switch {
	case !a.Tenanted:
		return Limits{Memory: a.Limits.Memory, Eviction: a.Limits.Eviction, Keep: a.ownKeep()}
	case tenant == "":
		return Limits{Eviction: a.Limits.Eviction, Keep: a.ownKeep()}
	}
	own := a.Overrides[tenant]
	return Limits{
		Memory:      cmp.Or(own.Memory, a.Tenants.Memory),
		Eviction:    cmp.Or(own.Eviction, a.Tenants.Eviction, a.Limits.Eviction),
		Keep:        slices.Concat(a.Limits.Keep, a.Tenants.Keep, own.Keep),
		Ops:         cmp.Or(own.Ops, a.Tenants.Ops),
		Connections: cmp.Or(own.Connections, a.Tenants.Connections),
	}
}

func (a *App) ownKeep() []string {
	keep := slices.Clone(a.Limits.Keep)
	for _, stream := range a.Streams {
		keep = append(keep, glob.Escape(stream))
	}
	if a.Invalidates {
		keep = append(keep, keyspace.DeadLetters+"*")
	}
	return keep
}

// Pool returns the memory that the app's tenants share, or 0.
func (a *App) Pool() int64 {
	if a.Tenanted {
		return a.Limits.Memory
	}
	return 0
}

// Any reports whether test holds for the limits of the app or of any tenant.
func (a *App) Any(test func(Limits) bool) bool {
	for _, limits := range a.Overrides {
		if test(limits) {
			return true
		}
	}
	return test(a.Limits) || test(a.Tenants)
}

// BoundsMemory reports whether the app or any tenant has a memory limit.
func (a *App) BoundsMemory() bool { return a.Any(func(l Limits) bool { return l.Memory > 0 }) }

// Safest joins two gateways' views of one namespace's memory, so that no key is
// evicted unless both allow it. Both must have an Eviction.
func Safest(a, b Limits) Limits {
	rank := []Eviction{AllKeys, Volatile, NoEviction}
	safest := Limits{
		Memory:   max(a.Memory, b.Memory),
		Eviction: rank[max(slices.Index(rank, a.Eviction), slices.Index(rank, b.Eviction))],
		Keep:     slices.Concat(a.Keep, b.Keep),
	}
	if min(a.Memory, b.Memory) == 0 && safest.Eviction != NoEviction {
		safest.Memory = 0
	}
	return safest
}
