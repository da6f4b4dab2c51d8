package admission

import (
	"slices"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/settings"
)

// Shard makes the controller that of one node of a Cluster, among all the nodes' controllers.
func (ctl *Controller) Shard(all []*Controller) {
	others := slices.DeleteFunc(slices.Clone(all), func(other *Controller) bool { return other == ctl })
	ctl.others.Store(&others)
}

// Shards returns how many controllers share a limit with this one, itself included.
func (ctl *Controller) Shards() int64 { return int64(1 + len(ctl.siblings())) }

func (ctl *Controller) siblings() []*Controller {
	if others := ctl.others.Load(); others != nil {
		return *others
	}
	return nil
}

// Retire ends the controller of a node that is no longer a primary. Its waiting writes try again, elsewhere.
func (ctl *Controller) Retire() {
	ctl.Configure(nil)
	ctl.Down()
}

// ConfigureFront is Configure for a controller that counts only ops and connections.
func (ctl *Controller) ConfigureFront(apps map[keyspace.Name]App) {
	front := map[keyspace.Name]App{}
	for name, a := range apps {
		f := settings.AppLimits{Limits: rates(a.Limits), Tenanted: a.Tenanted, Tenants: rates(a.Tenants)}
		f.Overrides, f.Plans, f.Planned, f.Assignments = allRates(a.Overrides), allRates(a.Plans), a.Planned, a.Assignments
		for _, kind := range a.Assigned {
			f.Assigned = append(f.Assigned, rates(kind))
		}
		front[name] = App{AppLimits: f, OnlyRates: true}
	}
	ctl.front.Store(true)
	ctl.Configure(front)
}

func rates(l settings.Limits) settings.Limits {
	return settings.Limits{Ops: l.Ops, Connections: l.Connections}
}

func allRates(all map[string]settings.Limits) map[string]settings.Limits {
	only := map[string]settings.Limits{}
	for name, limits := range all {
		only[name] = rates(limits)
	}
	return only
}

// Front reports whether the controller counts only ops and connections.
func (ctl *Controller) Front() bool { return ctl.front.Load() }

// BytesElsewhere returns what an app holds on the Cluster's other nodes.
func (ctl *Controller) BytesElsewhere(app keyspace.Name) (bytes int64) {
	for _, other := range ctl.siblings() {
		other.mu.Lock()
		if a := other.apps[app]; a != nil {
			bytes += a.bytes
		}
		other.mu.Unlock()
	}
	return bytes
}

// Elsewhere visits what each of an app's namespaces holds on each other node.
func (ctl *Controller) Elsewhere(app keyspace.Name, visit func(tenant string, bytes int64, stuck bool)) {
	for _, other := range ctl.siblings() {
		other.mu.Lock()
		if a := other.apps[app]; a != nil {
			for tenant, acct := range a.accounts {
				visit(tenant, acct.shown.Bytes, acct.last.Stuck)
			}
		}
		other.mu.Unlock()
	}
}
