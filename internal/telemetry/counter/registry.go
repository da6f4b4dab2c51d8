package counter

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/shrink"
)

// A Registry holds the counters of all apps. The zero value is ready.
type Registry struct {
	mu      sync.Mutex
	apps    map[keyspace.Name]*App
	sampler atomic.Pointer[Sampler]

	stirred   atomic.Bool
	stirredAt atomic.Pointer[time.Time] // when that was last taken
}

// App returns the counters of the app that name is, or is a tenant of.
func (r *Registry) App(name keyspace.Name) *App {
	name = name.AppName()
	r.mu.Lock()
	defer r.mu.Unlock()
	app := r.apps[name]
	if app == nil {
		app = &App{registry: r, own: Set{Name: name}, other: Set{Name: name}, tenants: map[string]*Set{}, counted: map[any]time.Time{}}
		app.own.app, app.other.app = app, app
		app.other.Name.Tenant = Other
		app.untallied.ID = -1
		if r.apps == nil {
			r.apps = map[keyspace.Name]*App{}
		}
		r.apps[name] = app
	}
	return app
}

// An App holds the counters of one app and its tenants.
type App struct {
	// ReadCacheHits counts the reads that the gateway has answered from its own memory.
	ReadCacheHits atomic.Uint64

	registry   *Registry
	own, other Set

	tallies       atomic.Int64 // of its tenants
	untallied     Tally
	tenantsTotals atomic.Pointer[Totals]

	mu         sync.RWMutex
	tenants    map[string]*Set
	peak       shrink.Peak
	fresh      []*Set            // see TakeNew
	overflowed bool              // other is in use
	counted    map[any]time.Time // by server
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

// Apps returns the counters of every app.
func (r *Registry) Apps() []*App {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.apps))
}
