package gateway

import (
	"maps"
	"slices"

	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/limits/admission"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/lua"
	"github.com/sublet/sublet/internal/namespace/rewrite"
	"github.com/sublet/sublet/internal/redis/hashslot"
)

// A site is one worker's way to one backend.
type site struct {
	*upstream.PoolSet

	books []*admission.Controller // for each node
	only  *admission.Controller   // unless it is a Cluster
	// reshaped is set while the view that changed its shape is being applied.
	reshaped bool

	scripts  *lua.Places
	observed *upstream.ServerInfo // what scripts was last told
}

func (t *site) cluster() bool { return t.Shape().Cluster }

func (t *site) book(slot int) *admission.Controller {
	if t.only != nil {
		return t.only
	}
	return t.books[t.IndexOf(slot)]
}

func (t *site) bookOf(pool *upstream.Pool) *admission.Controller {
	return t.books[pool.Index()]
}

// A place is a backend on which some of a namespace's keys live, and their names there.
type place struct {
	*site

	space keyspace.Space
	scope *rewrite.Scope
	// channels differs from scope where keys are spread: all who use a channel must meet on one node.
	channels *rewrite.Scope
	slot     int    // of the namespace's own keys, or else its channels
	stopped  string // the refusal, if it must not be used
}

func (p *place) spread() bool { return p.cluster() && p.space.Layout == keyspace.Plain }

// aimAt returns the aim at the namespace's own slot.
func (p *place) aimAt(traits upstream.Traits) upstream.Route {
	return upstream.Route{Pools: p.PoolSet, Slot: p.slot, Traits: traits}
}

// aimAtKey returns the aim at a stored key.
func (p *place) aimAtKey(stored string, traits upstream.Traits) upstream.Route {
	aim := p.aimAt(traits)
	if p.cluster() {
		aim.Slot = hashslot.Of(stored)
	}
	return aim
}

// slotOf returns the slot of a tenant's keys, or for nil of the namespace's own.
func (p *place) slotOf(tenant []byte) int {
	if tenant != nil && p.space.Layout == keyspace.PinnedTenants {
		return hashslot.Of(tenant)
	}
	return p.slot
}

// whereabouts is where a namespace's keys live.
type whereabouts struct {
	home *place
	// away has the places of an app login's tenants that live elsewhere.
	away   map[string]*place
	places []*place // home first
	// direct is the pool of the one server that has all its keys for good, if there is one.
	// Without it, sessions use spans.
	direct *upstream.Pool
	paused bool
	moves  int
}

// locate finds the namespace's places, and reports whether they have changed.
func (ns *namespace) locate() (moved bool) {
	v, before := ns.w.view, ns.whereabouts
	app := v.apps[ns.name.AppName()]
	ns.whereabouts = whereabouts{paused: v.paused(ns.name), moves: app.moves}
	ns.home = ns.placeOf(ns.name, before.places)
	for _, tenant := range app.apart {
		if !ns.tenanted {
			break
		}
		if p := ns.placeOf(keyspace.Name{Env: ns.name.Env, App: ns.name.App, Tenant: tenant}, before.places); p != ns.home {
			if ns.away == nil {
				ns.away = map[string]*place{}
			}
			ns.away[tenant] = p
		}
	}
	if ns.away == nil && !ns.home.Shape().Shifting {
		ns.direct = ns.home.All()[0]
	}
	return ns.home != before.home || ns.direct != before.direct || !maps.Equal(ns.away, before.away)
}

// placeOf adds the place of the namespace or one of its tenants to its places. One
// that has not changed stays the same value.
func (ns *namespace) placeOf(name keyspace.Name, known []*place) *place {
	b, err := ns.w.view.home(name)
	at := &place{site: ns.w.sites[b]}
	at.space = ns.name.In(ns.policy.Layout(at.cluster()))
	if err != nil {
		at.stopped = "ERR the namespace is stopped: " + err.Error()
	}
	same := func(p *place) bool {
		return p.site == at.site && p.space == at.space && p.stopped == at.stopped && (p.channels != p.scope) == at.spread()
	}
	if i := slices.IndexFunc(ns.places, same); i >= 0 {
		return ns.places[i]
	}
	if i := slices.IndexFunc(known, same); i >= 0 {
		at = known[i]
	} else {
		at.scope = rewrite.NewScope(at.space)
		at.channels = at.scope
		if at.spread() {
			at.channels = rewrite.NewScope(ns.name.In(keyspace.Pinned))
		}
		if at.cluster() {
			at.slot = hashslot.Of(at.space.Tag())
		}
	}
	ns.places = append(ns.places, at)
	return at
}

// tenantOf returns whose a name is, if the namespace has tenants and it is one's.
func (ns *namespace) tenantOf(name []byte) []byte {
	if !ns.tenanted {
		return nil
	}
	tenant, _, _ := keyspace.CutTenant(name)
	return tenant
}

// placeFor returns where a tenant's keys live, or for nil the namespace's own.
func (ns *namespace) placeFor(tenant []byte) *place {
	if p := ns.away[string(tenant)]; p != nil {
		return p
	}
	return ns.home
}

// find returns the database and bare name of a key stored at a place, if it is the
// namespace's. The copy that a tenant's move has left behind is not.
func (ns *namespace) find(at *place, stored []byte) (db int, key []byte, ok bool) {
	_, db, _, ok = keyspace.Split(stored)
	if ok {
		key, ok = at.scope[db].Strip(stored)
	}
	return db, key, ok && (ns.away == nil || ns.placeFor(ns.tenantOf(key)) == at)
}

// findAnywhere is find for a key that any of the namespace's backends may have named.
func (ns *namespace) findAnywhere(stored []byte) (db int, key []byte, ok bool) {
	for _, at := range ns.places {
		db, key, ok = ns.find(at, stored)
		if ok {
			break
		}
	}
	return db, key, ok
}

// A stop is one server at one of a namespace's places.
type stop struct {
	at   *place
	pool *upstream.Pool
}

// reach returns the servers that have the namespace's keys, or with all, every
// primary of its backends.
func (ns *namespace) reach(all bool) (stops []stop) {
	for _, at := range ns.places {
		switch {
		case at.stopped != "":
		case all || at.space.Wide():
			for _, pool := range at.All() {
				stops = append(stops, stop{at, pool})
			}
		default:
			stops = append(stops, stop{at, at.PoolOf(at.slot)})
		}
	}
	return stops
}
