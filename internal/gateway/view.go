package gateway

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/limits/admission"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/peers/placement"
)

// A view is all that the workers act on: the Config, the backends' shapes, and
// where namespaces live. It is never modified.
type view struct {
	directory    *settings.Directory
	backends     map[string]*backend
	loginTimeout time.Duration
	reloads      int

	states    map[*backend]*backendView
	placement *placement.View
	apps      map[keyspace.Name]*appView
}

// A backendView is a backend at one time.
type backendView struct {
	shape      *upstream.Shape
	generation int
	books      []*admission.Controller
}

// An appView is what placement says of an app's tenants.
type appView struct {
	apart  []string // those that may be on another backend, in order
	paused bool     // the app or any tenant
	moves  int      // rises with each
}

// A host is the gateway as its placement watcher sees it.
type host struct{ *Gateway }

func (g host) Follow() { g.refresh(nil) }

func (g host) Rests(name keyspace.Name) bool {
	var busy atomic.Bool
	g.onEach(func(w *ioThread) {
		if !w.rests(name) {
			busy.Store(true)
		}
	})
	return !busy.Load()
}

func (g host) Agrees(name keyspace.Name, r placement.Record) bool {
	v, app := g.view.Load(), name.AppName()
	policy := v.directory.Policy(app)
	if policy == nil {
		return true
	}
	var staying []string
	for _, tenant := range v.apps[app].apart {
		if name == app && policy.Tenanted() && v.placement.Own(keyspace.Name{Env: app.Env, App: app.App, Tenant: tenant}, v.directory.Configured) != "" {
			staying = append(staying, tenant)
		}
	}
	layout := v.placement.Layouts[r.To][app]
	return strings.Join(staying, " ") == r.Staying && (layout == "" || layout == policy.Layout(true).String())
}

func (g host) Placed(app keyspace.Name, backends []string) (tenants []keyspace.Name) {
	directory := g.view.Load().directory
	if policy := directory.Policy(app); policy != nil {
		for _, tenant := range policy.Elsewhere() {
			if name := (keyspace.Name{Env: app.Env, App: app.App, Tenant: tenant}); slices.Contains(backends, directory.Configured(name)) {
				tenants = append(tenants, name)
			}
		}
	}
	return tenants
}

// refresh gives the workers a new view, and waits until they have it. change may
// replace the parts that come from the Config.
func (g *Gateway) refresh(change func(*view)) {
	g.viewMu.Lock()
	defer g.viewMu.Unlock()
	if g.life.Err() != nil {
		return
	}
	old := g.view.Load()
	next := &view{
		directory: old.directory, backends: old.backends, loginTimeout: old.loginTimeout, reloads: old.reloads,
		states: map[*backend]*backendView{}, apps: map[keyspace.Name]*appView{},
	}
	if change != nil {
		change(next)
	}
	for _, b := range next.backends {
		next.states[b] = &backendView{shape: b.Shape(), generation: b.post.Generation()}
	}
	next.placement = g.watcher.View() // After the generations, so that it is as new as they.
	next.survey()
	for b, state := range next.states {
		state.books = b.keep(g, state.shape, next.limitsOn(b))
	}
	g.view.Store(next)
	g.onEach(func(w *ioThread) { w.apply(next) })
}

func (v *view) survey() {
	for _, app := range v.directory.Apps() {
		v.apps[app] = &appView{apart: v.directory.Policy(app).Elsewhere()}
	}
	for _, name := range slices.Concat(slices.Collect(maps.Keys(v.placement.Moves)), slices.Collect(maps.Keys(v.placement.Disputed))) {
		a, r := v.apps[name.AppName()], v.placement.Moves[name]
		if a == nil {
			continue
		}
		if name.Tenant != "" {
			a.apart = append(a.apart, name.Tenant)
		}
		a.paused, a.moves = a.paused || v.pauses(name), a.moves+r.Number
		if r.Number > 0 && r.State != placement.Moved {
			a.moves--
		}
	}
	for _, a := range v.apps {
		slices.Sort(a.apart)
		a.apart = slices.Compact(a.apart)
	}
}

func (v *view) pauses(name keyspace.Name) bool {
	return v.placement.Moves[name].State == placement.Paused && v.placement.Disputed[name] == nil
}

// paused reports whether a login's commands must wait. An app's may name any tenant.
func (v *view) paused(name keyspace.Name) bool {
	if name.Tenant == "" {
		return v.apps[name].paused
	}
	return v.pauses(name) || (v.pauses(name.AppName()) && v.placement.Own(name, v.directory.Configured) == "")
}

// home returns the backend of a namespace whose app is in the directory. If the
// namespace must not be served, it also says why.
func (v *view) home(name keyspace.Name) (*backend, error) {
	app, policy := name.AppName(), v.directory.Policy(name)
	if !policy.Tenanted() {
		name = app
	}
	where := v.placement.Home(name, v.directory.Configured)
	b, dispute := v.backends[where], v.placement.Dispute(name)
	if dispute == nil && v.placement.Own(name, v.directory.Configured) == "" {
		dispute = v.placement.Dispute(app)
	}
	if b == nil {
		return v.backends[policy.Backend()], fmt.Errorf("%s has moved to the backend %s, which this gateway's config lacks", name, where)
	}
	wanted := policy.Layout(true).String()
	if stored := v.placement.Layouts[where][app]; dispute == nil && stored != "" && stored != wanted {
		return b, &placement.LayoutError{App: app, Stored: stored, Wanted: wanted}
	}
	return b, dispute
}

// homes returns the backends of a namespace and of any tenants in it.
func (v *view) homes(name keyspace.Name) []*backend {
	app := v.apps[name.AppName()]
	if app == nil {
		return nil
	}
	own, _ := v.home(name)
	homes := []*backend{own}
	if name.Tenant != "" {
		return homes
	}
	for _, tenant := range app.apart {
		if b, _ := v.home(keyspace.Name{Env: name.Env, App: name.App, Tenant: tenant}); !slices.Contains(homes, b) {
			homes = append(homes, b)
		}
	}
	return homes
}

// limitsOn returns the limits of the apps that have keys on a backend. Those of a
// namespace that is arriving, or has left, are counted and never evicted.
func (v *view) limitsOn(b *backend) map[keyspace.Name]admission.App {
	apps, cluster := map[keyspace.Name]admission.App{}, v.states[b].shape.Cluster
	for app, state := range v.apps {
		lives := func(name keyspace.Name) (here, involved bool) {
			home, _ := v.home(name)
			r := v.placement.Moves[name]
			return home == b, home == b || v.backends[r.From] == b || v.backends[r.To] == b
		}
		limits := admission.App{AppLimits: v.directory.Policy(app).Limits()}
		here, present := lives(app)
		limits.Absent, limits.Layout = !here, v.directory.Policy(app).Layout(cluster)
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

// AwaitProbes waits until every backend has answered or failed to.
func (g *Gateway) AwaitProbes(ctx context.Context) {
	for _, b := range g.view.Load().backends {
		b.await(ctx)
	}
}

// Ready says which backends cannot serve, and why.
func (g *Gateway) Ready() error {
	var errs []error
	for _, b := range g.view.Load().backends {
		errs = append(errs, b.ready())
	}
	return errors.Join(errs...)
}

// ReadyFor says why a namespace cannot be served, if it cannot.
func (g *Gateway) ReadyFor(name keyspace.Name) error {
	v := g.view.Load()
	if v.directory.Policy(name) == nil {
		return nil
	}
	b, err := v.home(name)
	return errors.Join(err, b.ready())
}

// Home returns the name of the backend on which a namespace lives now.
func (g *Gateway) Home(name keyspace.Name) string {
	v := g.view.Load()
	return v.placement.Home(name, v.directory.Configured)
}

// HasMoves reports whether a namespace's app, or any tenant of that, has ever begun a move. It
// reads the records where the namespace lives, since a mover copies before gateways know of it.
func (g *Gateway) HasMoves(ctx context.Context, name keyspace.Name) (bool, error) {
	for _, b := range g.view.Load().homes(name) {
		bounded, cancel := context.WithTimeout(ctx, 3*b.Timeout()) // After a reload, the post may be gone.
		err := b.post.Vouch(bounded)
		cancel()
		if err != nil {
			return false, fmt.Errorf("look for moves of %s: %w", name, err)
		}
	}
	for moved := range g.watcher.View().Moves {
		if moved.AppName() == name.AppName() {
			return true, nil
		}
	}
	return false, nil
}
