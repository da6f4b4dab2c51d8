package gateway

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sublet/sublet/internal/gateway/readcache"
	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/limits/admission"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/peers/placement"
)

// A snapshot is all that the threads act on: the Config, the backends' shapes, and
// where namespaces live. It is never modified.
type snapshot struct {
	directory    *settings.Directory
	backends     map[string]*backend
	loginTimeout time.Duration
	readCache    readcache.Config
	reloads      int
	holds        Holds

	states    map[*backend]*backendState
	placement *placement.View
	apps      map[keyspace.Name]*appState
}

// A backendState is a backend at one time.
type backendState struct {
	name       string // any of those that the config gives it
	shape      *upstream.Shape
	generation int
	limits     []*admission.Controller
}

// An appState is what placement says of an app's tenants.
type appState struct {
	apart  []string // those that may be on another backend, in order
	paused bool     // the app or any tenant
	moves  int      // rises with each
}

// refresh gives the threads a new snapshot, and waits until they have it. change may
// replace the parts that come from the Config.
func (g *Gateway) refresh(change func(*snapshot)) {
	g.snapshotMu.Lock()
	defer g.snapshotMu.Unlock()
	if g.life.Err() != nil {
		return
	}
	old := g.snapshot.Load()
	next := &snapshot{
		directory: old.directory, backends: old.backends, loginTimeout: old.loginTimeout, readCache: old.readCache, reloads: old.reloads, holds: old.holds,
		states: map[*backend]*backendState{}, apps: map[keyspace.Name]*appState{},
	}
	if change != nil {
		change(next)
	}
	for name, b := range next.backends {
		next.states[b] = &backendState{name: name, shape: b.Shape(), generation: b.poller.Generation()}
	}
	next.placement = g.watcher.View() // After the generations, so that it is as new as they.
	next.findApps()
	for b, state := range next.states {
		state.limits = b.configure(g, state.shape, next.limitsOn(b))
	}
	g.snapshot.Store(next)
	g.onEach(func(t *ioThread) { t.apply(next) })
}

func (snap *snapshot) findApps() {
	for _, app := range snap.directory.Apps() {
		snap.apps[app] = &appState{apart: snap.directory.Policy(app).Elsewhere()}
	}
	for _, name := range slices.Concat(slices.Collect(maps.Keys(snap.placement.Moves)), slices.Collect(maps.Keys(snap.placement.Disputed))) {
		a, r := snap.apps[name.AppName()], snap.placement.Moves[name]
		if a == nil {
			continue
		}
		if name.Tenant != "" {
			a.apart = append(a.apart, name.Tenant)
		}
		a.paused, a.moves = a.paused || snap.pauses(name), a.moves+r.Number
		if r.Number > 0 && r.State != placement.Moved {
			a.moves--
		}
	}
	for _, a := range snap.apps {
		slices.Sort(a.apart)
		a.apart = slices.Compact(a.apart)
	}
}

func (snap *snapshot) pauses(name keyspace.Name) bool {
	return snap.placement.Moves[name].State == placement.Paused && snap.placement.Disputed[name] == nil
}

// paused reports whether a login's commands must wait. An app's may name any tenant.
func (snap *snapshot) paused(name keyspace.Name) bool {
	if slices.Contains(snap.placement.Changing, name.AppName()) {
		return true
	}
	if name.Tenant == "" {
		return snap.apps[name].paused
	}
	return snap.pauses(name) || (snap.pauses(name.AppName()) && snap.placement.Own(name, snap.directory.Configured) == "")
}

// home returns the backend of a namespace whose app is in the directory. If the
// namespace must not be served, it also says why.
func (snap *snapshot) home(name keyspace.Name) (*backend, error) {
	app, policy := name.AppName(), snap.directory.Policy(name)
	if !policy.Tenanted() {
		name = app
	}
	where := snap.placement.Home(name, snap.directory.Configured)
	b, dispute := snap.backends[where], snap.placement.Dispute(name)
	if dispute == nil && snap.placement.Own(name, snap.directory.Configured) == "" {
		dispute = snap.placement.Dispute(app)
	}
	if b == nil {
		return snap.backends[policy.Backend()], fmt.Errorf("%s has moved to the backend %s, which this gateway's config lacks", name, where)
	}
	return b, cmp.Or(dispute, snap.spellingFault(app, where), snap.layoutFault(app, where))
}

// homes returns the backends of a namespace and of any tenants in it.
func (snap *snapshot) homes(name keyspace.Name) []*backend {
	app := snap.apps[name.AppName()]
	if app == nil {
		return nil
	}
	own, _ := snap.home(name)
	homes := []*backend{own}
	if name.Tenant != "" {
		return homes
	}
	for _, tenant := range app.apart {
		if b, _ := snap.home(keyspace.Name{Env: name.Env, App: name.App, Tenant: tenant}); !slices.Contains(homes, b) {
			homes = append(homes, b)
		}
	}
	return homes
}

// limitsOn returns the limits of the apps that have keys on a backend. Those of a
// namespace that is arriving, or has left, are counted and never evicted.
func (snap *snapshot) limitsOn(b *backend) map[keyspace.Name]admission.App {
	apps := map[keyspace.Name]admission.App{}
	for app, state := range snap.apps {
		lives := func(name keyspace.Name) (here, involved bool) {
			home, _ := snap.home(name)
			r := snap.placement.Moves[name]
			return home == b, home == b || snap.backends[r.From] == b || snap.backends[r.To] == b
		}
		limits := admission.App{AppLimits: snap.directory.Policy(app).Limits()}
		here, present := lives(app)
		limits.Absent, limits.Layout = !here, snap.layout(app, b)
		for _, tenant := range state.apart {
			tenantHere, involved := lives(keyspace.Name{Env: app.Env, App: app.App, Tenant: tenant})
			present = present || involved
			if tenantHere != here {
				limits.Except = append(limits.Except, tenant)
			}
		}
		if present {
			apps[app] = limits
		}
	}
	return apps
}
