package counter

import "github.com/sublet/sublet/internal/shrink"

// MaxTenants is how many tenants of one app have counters of their own at a time. An
// app login can invent tenants at will, so the rest share one set.
const MaxTenants = 250_000

// Other is the tenant name of the counters shared past MaxTenants.
const Other = "(other)"

// Tenant returns a tenant's counters, or the app's own for an empty name. It allocates only
// for a tenant that it does not know. They may be forgotten after a second or so: see Hold and Current.
func (a *App) Tenant(tenant []byte) *Set {
	if len(tenant) == 0 {
		return a.own.use()
	}
	a.mu.RLock()
	counters := a.tenants[string(tenant)]
	if counters != nil {
		counters.use()
	}
	a.mu.RUnlock()
	if counters != nil {
		return counters
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.add(string(tenant)).use()
}

// add returns a tenant's counters, which it makes if need be. It needs the lock.
func (a *App) add(tenant string) *Set {
	if counters := a.tenants[tenant]; counters != nil {
		return counters
	}
	if len(a.tenants) >= MaxTenants {
		if !a.overflowed {
			a.overflowed = true
			a.fresh = append(a.fresh, &a.other)
		}
		return &a.other
	}
	counters := &Set{Name: a.own.Name, app: a}
	counters.Name.Tenant = tenant
	a.tenants[tenant] = counters
	a.fresh = append(a.fresh, counters)
	return counters
}

func (s *Set) use() *Set {
	if !s.used.Load() {
		s.used.Store(true)
	}
	s.Stir()
	return s
}

// Hold is Tenant, and keeps the counters from being forgotten until Release.
func (a *App) Hold(tenant string) *Set {
	a.mu.Lock()
	defer a.mu.Unlock()
	counters := &a.own
	if tenant != "" {
		counters = a.add(tenant)
	}
	counters.holds.Add(1)
	return counters.use()
}

// Release undoes Hold.
func (s *Set) Release() {
	s.use()
	s.holds.Add(-1)
}

// Held reports whether a Hold is in force.
func (s *Set) Held() bool { return s.holds.Load() > 0 }

// Current returns the counters that the namespace has now, for whoever has kept s long without Hold.
func (s *Set) Current() *Set {
	if s.forgotten.Load() {
		return s.app.Tenant([]byte(s.Name.Tenant))
	}
	s.Stir()
	return s
}

// TakeUse reports whether the counters have been asked for since the last call.
func (s *Set) TakeUse() bool { return s.used.Load() && s.used.Swap(false) }

// Forget drops a tenant's counters, unless they are held or have been asked for since TakeUse.
func (a *App) Forget(s *Set) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if s.Held() || s.used.Load() || a.tenants[s.Name.Tenant] != s {
		return false
	}
	s.forgotten.Store(true)
	a.tallies.Add(-int64(s.commands.len() + s.errors.len()))
	delete(a.tenants, s.Name.Tenant)
	a.tenants = shrink.Map(a.tenants, &a.peak)
	return true
}

// TakeNew returns the counters that have come into use since the last call, in order.
func (a *App) TakeNew() []*Set {
	a.mu.Lock()
	defer a.mu.Unlock()
	fresh := a.fresh
	a.fresh = nil
	return fresh
}

// Known returns a tenant's counters if it has any, and never makes them.
func (a *App) Known(tenant string) *Set {
	switch tenant {
	case "":
		return &a.own
	case Other:
		return &a.other
	}
	a.mu.RLock()
	defer a.mu.RUnlock()
	return a.tenants[tenant]
}

// Tenants returns how many have counters of their own.
func (a *App) Tenants() int {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return len(a.tenants)
}
