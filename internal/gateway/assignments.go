package gateway

import (
	"slices"

	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/peers/placement"
)

// Holders returns the backends that an app or any of its tenants lives on, or that the app is moving to. Its own is first.
func (g *Gateway) Holders(app keyspace.Name) (holders []*upstream.Backend) {
	snap := g.snapshot.Load()
	homes := snap.homes(app)
	if move := snap.placement.Moves[app]; homes != nil && move.State != placement.Stayed {
		homes = append(homes, snap.backends[move.To])
	}
	for _, b := range homes {
		if b != nil && !slices.Contains(holders, b.Backend) {
			holders = append(holders, b.Backend)
		}
	}
	return holders
}

// Reassign acts on a change of an app's settings.Assignments. By the time it returns, the
// clients of the tenants that it suspends have been dropped.
func (g *Gateway) Reassign(app keyspace.Name, change settings.Reassignment) {
	if change.Broad {
		g.refresh(nil)
	}
	g.snapshotMu.Lock()
	defer g.snapshotMu.Unlock()
	if g.life.Err() != nil {
		return
	}
	for b, state := range g.snapshot.Load().states {
		b.front.Reassign(app, change.Limited)
		for _, limits := range state.limits {
			if limits != b.front {
				limits.Reassign(app, change.Limited)
			}
		}
	}
	if change.Suspended != nil || change.Resumed {
		g.onEach(func(t *ioThread) { t.suspend(app, change.Suspended) })
	}
	g.slowLogs.Forget(app, change.Suspended) // They may be about to be erased, and their ids given to others.
}

// suspend shuts out some of an app's tenants. Others may have been resumed.
func (t *ioThread) suspend(app keyspace.Name, tenants []string) {
	pool, affected := t.namespaces[app], map[*namespace]bool{}
	if pool != nil {
		pool.terms = nil
	}
	for _, tenant := range tenants {
		if ns := t.namespaces[keyspace.Name{Env: app.Env, App: app.App, Tenant: tenant}]; ns != nil {
			affected[ns] = true
		}
	}
	if len(affected) == 0 && (pool == nil || len(tenants) == 0) {
		return
	}
	t.each(func(s *session) {
		switch {
		case affected[s.ns]:
			s.drop("its tenant has been suspended")
		case pool == nil || s.ns != pool:
		case !s.pubsub.allowed() || !s.tracking.allowed():
			s.drop("it holds a subscription or tracks a prefix of a tenant that has been suspended")
		default:
			s.shutOutDisabled()
		}
	})
}
