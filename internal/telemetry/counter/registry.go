package counter

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sublet/sublet/internal/namespace/keyspace"
)

// MaxTenants is how many tenants of one app get counters of their own. An app
// login can invent tenants at will, so the rest share one set.
const MaxTenants = 250_000

// Other is the tenant name of the counters shared past MaxTenants.
const Other = "(other)"

// A Registry holds the counters of all apps. The zero value is ready.
type Registry struct {
	mu      sync.Mutex
	apps    map[keyspace.Name]*App
	sampler atomic.Pointer[Sampler]
}

// App returns the counters of the app that name is, or is a tenant of.
func (r *Registry) App(name keyspace.Name) *App {
	name = name.AppName()
	r.mu.Lock()
	defer r.mu.Unlock()
	app := r.apps[name]
	if app == nil {
		app = &App{own: Set{Name: name}, other: Set{Name: name}, tenants: map[string]*Set{}, counted: map[any]time.Time{}}
		app.other.Name.Tenant = Other
		if r.apps == nil {
			r.apps = map[keyspace.Name]*App{}
		}
		r.apps[name] = app
	}
	return app
}

// An App holds the counters of one app and its tenants.
type App struct {
	own, other Set

	mu      sync.RWMutex
	tenants map[string]*Set
	order   []*Set
	counted map[any]time.Time // by server
}

// SetCounted notes that Memory and Keys have all that was written to one of the app's
// servers before a time. That is zero until they have been counted there.
func (a *App) SetCounted(server any, upTo time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.counted[server] = upTo
}

// DropServer undoes SetCounted.
func (a *App) DropServer(server any) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.counted, server)
}

// Counted returns the earliest time that SetCounted has. ok is false if this
// process does not account for the app's memory.
func (a *App) Counted() (upTo time.Time, ok bool) {
	a.mu.RLock()
	defer a.mu.RUnlock()
	for _, at := range a.counted {
		if !ok || at.Before(upTo) {
			upTo, ok = at, true
		}
	}
	return upTo, ok
}

// Tenant returns a tenant's counters, or the app's own for an empty name. It
// allocates only for a tenant that it has not seen.
func (a *App) Tenant(tenant []byte) *Set {
	if len(tenant) == 0 {
		return &a.own
	}
	a.mu.RLock()
	counters := a.tenants[string(tenant)]
	a.mu.RUnlock()
	if counters != nil {
		return counters
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	counters = a.tenants[string(tenant)]
	if counters != nil {
		return counters
	}
	if len(a.tenants) >= MaxTenants {
		return &a.other
	}
	counters = &Set{Name: a.own.Name}
	counters.Name.Tenant = string(tenant)
	a.tenants[counters.Name.Tenant] = counters
	a.order = append(a.order, counters)
	return counters
}

// Apps returns the counters of every app.
func (r *Registry) Apps() []*App {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.apps))
}

// All returns the app's own counters, then its tenants' in the order in which they
// were first seen, and last those shared past MaxTenants if any tenant is.
func (a *App) All() []*Set {
	a.mu.RLock()
	defer a.mu.RUnlock()
	all := append([]*Set{&a.own}, a.order...)
	if len(a.order) >= MaxTenants {
		all = append(all, &a.other)
	}
	return all
}

// After returns the tenants' counters but for the first n that were seen.
func (a *App) After(n int) []*Set {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return slices.Clip(a.order[n:])
}

// Known returns a tenant's counters if it has any, and never makes them.
func (a *App) Known(tenant string) *Set {
	if tenant == Other {
		return &a.other
	}
	a.mu.RLock()
	defer a.mu.RUnlock()
	return a.tenants[tenant]
}
