package admission

import (
	"slices"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/settings"
)

// Shard makes the book that of one node of a Cluster, among all the nodes' books.
func (b *Controller) Shard(all []*Controller) {
	others := slices.DeleteFunc(slices.Clone(all), func(other *Controller) bool { return other == b })
	b.others.Store(&others)
}

// Shards returns how many books share a limit with this one, itself included.
func (b *Controller) Shards() int64 { return int64(1 + len(b.siblings())) }

func (b *Controller) siblings() []*Controller {
	if others := b.others.Load(); others != nil {
		return *others
	}
	return nil
}

// Retire ends the book of a node that is no longer a primary. Its waiting writes try again, elsewhere.
func (b *Controller) Retire() {
	b.Configure(nil)
	b.Down()
}

// ConfigureFront is Configure for a book that counts only ops and connections.
func (b *Controller) ConfigureFront(apps map[keyspace.Name]App) {
	front := map[keyspace.Name]App{}
	rates := func(l settings.Limits) settings.Limits {
		return settings.Limits{Ops: l.Ops, Connections: l.Connections}
	}
	for name, a := range apps {
		f := settings.AppLimits{Limits: rates(a.Limits), Tenanted: a.Tenanted, Tenants: rates(a.Tenants), Overrides: map[string]settings.Limits{}}
		for tenant, own := range a.Overrides {
			f.Overrides[tenant] = rates(own)
		}
		front[name] = App{AppLimits: f}
	}
	b.front.Store(true)
	b.Configure(front)
}

// Front reports whether the book counts only ops and connections.
func (b *Controller) Front() bool { return b.front.Load() }

// BytesElsewhere returns what an app holds on the Cluster's other nodes.
func (b *Controller) BytesElsewhere(app keyspace.Name) (bytes int64) {
	for _, other := range b.siblings() {
		other.mu.Lock()
		if a := other.apps[app]; a != nil {
			bytes += a.bytes
		}
		other.mu.Unlock()
	}
	return bytes
}

// Elsewhere visits what each of an app's namespaces holds on each other node.
func (b *Controller) Elsewhere(app keyspace.Name, visit func(tenant string, bytes int64, stuck bool)) {
	for _, other := range b.siblings() {
		other.mu.Lock()
		if a := other.apps[app]; a != nil {
			for tenant, g := range a.gates {
				visit(tenant, g.shown.Bytes, g.last.Stuck)
			}
		}
		other.mu.Unlock()
	}
}
