// Package routing decides which server a namespace's command goes to. It sends nothing,
// and knows nothing of sessions, limits or why a namespace lives where it does.
package routing

import (
	"maps"
	"slices"

	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/rewrite"
	"github.com/sublet/sublet/internal/redis/hashslot"
)

// A Backend is where some of a namespace's keys are said to live.
type Backend struct {
	Pools    *upstream.PoolSet
	Cluster  bool
	Layout   keyspace.Layout
	Spelling keyspace.Spelling
	// Stopped is the refusal, if the keys there must not be used.
	Stopped string
}

// A Location is a backend, with the names that a namespace's keys have there.
type Location struct {
	Backend

	Space keyspace.Space
	Keys  *rewrite.Scope
	// Channels differs from Keys where those are spread: all who use a channel must meet on one node.
	Channels *rewrite.Scope
	// Slot is that of the namespace's own keys, or else of its channels.
	Slot int
}

func newLocation(name keyspace.Name, b Backend) *Location {
	l := &Location{Backend: b, Space: name.In(b.Layout, b.Spelling)}
	l.Keys = rewrite.NewScope(l.Space)
	l.Channels = l.Keys
	if l.Spread() {
		l.Channels = rewrite.NewScope(name.In(keyspace.Pinned, b.Spelling))
	}
	if b.Cluster {
		l.Slot = hashslot.Of(l.Space.Tag())
	}
	return l
}

// Spread reports whether each key lies in the slot of its own name.
func (l *Location) Spread() bool { return l.Cluster && l.Layout == keyspace.Plain }

// Route returns the route to the namespace's own slot.
func (l *Location) Route(traits upstream.Traits) upstream.Route {
	return upstream.Route{Pools: l.Pools, Slot: l.Slot, Traits: traits}
}

// RouteToKey returns the route to a stored key.
func (l *Location) RouteToKey(stored string, traits upstream.Traits) upstream.Route {
	route := l.Route(traits)
	if l.Cluster {
		route.Slot = hashslot.Of(stored)
	}
	return route
}

// SlotOf returns the slot of a tenant's keys, or for nil of the namespace's own.
func (l *Location) SlotOf(tenant []byte) int {
	if tenant != nil && l.Layout == keyspace.PinnedTenants {
		return hashslot.Of(tenant)
	}
	return l.Slot
}

// A Table holds a namespace's locations. The zero value is ready for Update.
type Table struct {
	Home *Location
	// All has Home first. The slice is never modified.
	All []*Location
	// Tenanted means that the names of its keys say which tenant's they are.
	Tenanted bool

	away    map[string]*Location // by tenant, for those that live elsewhere
	scratch []byte
}

// A TenantAt says where one tenant of an app lives.
type TenantAt struct {
	Tenant string
	Backend
}

// Update sets where a namespace lives, and reports whether any of its keys are elsewhere now.
// A Location that has not changed stays the same value.
func (t *Table) Update(name keyspace.Name, home Backend, tenants []TenantAt) (moved bool) {
	before := *t
	t.All, t.away = nil, nil
	locate := func(b Backend) *Location {
		same := func(l *Location) bool { return l.Backend == b }
		if i := slices.IndexFunc(t.All, same); i >= 0 {
			return t.All[i]
		}
		if i := slices.IndexFunc(before.All, same); i >= 0 {
			t.All = append(t.All, before.All[i])
		} else {
			t.All = append(t.All, newLocation(name, b))
		}
		return t.All[len(t.All)-1]
	}
	t.Home = locate(home)
	for _, at := range tenants {
		if l := locate(at.Backend); l != t.Home {
			if t.away == nil {
				t.away = map[string]*Location{}
			}
			t.away[at.Tenant] = l
		}
	}
	return t.Home != before.Home || !maps.Equal(t.away, before.away)
}

// Away returns the tenants that do not live at Home.
func (t *Table) Away() []string { return slices.Collect(maps.Keys(t.away)) }

// Cut returns whose a name is, if the namespace has tenants and it is one's, and the name as its owner sees it.
func (t *Table) Cut(name []byte) (tenant, rest []byte) {
	if !t.Tenanted {
		return nil, name
	}
	tenant, rest, _ = t.Home.Spelling.Cut(name)
	return tenant, rest
}

// TenantOf returns the tenant that Cut does.
func (t *Table) TenantOf(name []byte) []byte {
	tenant, _ := t.Cut(name)
	return tenant
}

// For returns where a tenant's keys live, or for nil the namespace's own.
func (t *Table) For(tenant []byte) *Location {
	if l := t.away[string(tenant)]; l != nil {
		return l
	}
	return t.Home
}

// Find returns the database and bare name of a key stored at a location, if it is the
// namespace's. The copy that a tenant's move has left behind is not.
func (t *Table) Find(at *Location, stored []byte) (db int, key []byte, ok bool) {
	_, db, _, ok = keyspace.Split(stored)
	if ok {
		key, ok = at.Keys.In(db).Strip(stored)
	}
	return db, key, ok && (t.away == nil || t.For(t.TenantOf(key)) == at)
}

// FindAnywhere is Find for a key that any of the namespace's backends may have named.
func (t *Table) FindAnywhere(stored []byte) (db int, key []byte, ok bool) {
	for _, at := range t.All {
		db, key, ok = t.Find(at, stored)
		if ok {
			break
		}
	}
	return db, key, ok
}

// A Server is one primary at one of a namespace's locations.
type Server struct {
	At   *Location
	Pool *upstream.Pool
}

// Servers returns those that have the namespace's keys, or with all, every primary of its backends.
func (t *Table) Servers(all bool) (servers []Server) {
	for _, at := range t.All {
		switch {
		case at.Stopped != "":
		case all || at.Space.Wide():
			for _, pool := range at.Pools.All() {
				servers = append(servers, Server{at, pool})
			}
		default:
			servers = append(servers, Server{at, at.Pools.PoolOf(at.Slot)})
		}
	}
	return servers
}

// Pools returns the pool of each server.
func Pools(servers []Server) []*upstream.Pool {
	pools := make([]*upstream.Pool, len(servers))
	for i, server := range servers {
		pools[i] = server.Pool
	}
	return pools
}
