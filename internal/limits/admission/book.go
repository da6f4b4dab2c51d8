package admission

import (
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/telemetry/counter"
)

// A Controller is one gateway's accounts with one backend. It is safe for concurrent use.
//
// Writes are admitted on credit. The gateway reports what it has written, the
// leader measures the backend and grants the room that is left, and a write
// waits whenever the bytes not yet measured would not fit this gateway's share of
// that room: at the backend, at the app, or at the namespace itself. Until a grant
// says more, a namespace has the room that its last known usage leaves.
type Controller struct {
	// Reads tells the leader which keys this gateway's clients have read.
	Reads Reads
	// Replies tells how large the reply to a read may be.
	Replies Replies

	meters *counter.Registry
	gated  atomic.Bool
	epoch  atomic.Int64
	front  atomic.Bool
	others atomic.Pointer[[]*Controller]
	kick   chan struct{}

	mu       sync.Mutex
	apps     map[keyspace.Name]*appAccount
	version  int
	backend  credit
	granted  BackendGrant
	lastUsed int64 // the backend's memory, when it was last looked at
	down     bool
	gateways int64
	exposure string
	dirty    []*Account
	reported int // how many of dirty the last report covered
	waiters  map[Waiter]struct{}
	held     int64 // what the waiters have been admitted, and have not sent
	hints    map[string]struct{}
}

// A Waiter is told when a write that had to wait should try again.
type Waiter interface{ Retry() }

type appAccount struct {
	credit

	config                        App
	boundsMemory, boundsTenantOps bool
	ceiling, sharedCeiling        int64 // see AppGrant
	borrowed                      int64 // from the backend's reserve, since the last grant
	bytes                         int64
	keys                          int64
	counted                       time.Time // up to when bytes and keys are whole
	pace                          pace
	clients                       int
	moves                         atomic.Int64
	gates                         map[string]*Account
}

// A Account is the account of a tenant, or of an app's keys that belong to no tenant.
type Account struct {
	credit

	book     *Controller
	app      *appAccount
	name     keyspace.Name
	counters *counter.Set
	limits   settings.Limits
	pace     pace
	clients  int
	listed   bool // in Book.dirty
	omitted  bool // by the whole grant that is being applied, so far
	idle     int  // sweeps without use

	overhead overhead

	last   AccountGrant
	shown  struct{ Bytes, Keys int64 } // its part of the totals
	want   Want
	fullAt int64 // its usage when it was first refused
	// refused is set by a refusal for a fair share, until that is reported.
	refused bool
	runs    runs
}

// NewController returns a book that puts no bound on memory until Expect.
func NewController(meters *counter.Registry) *Controller {
	return &Controller{
		meters: meters, kick: make(chan struct{}, 1), gateways: 1,
		apps: map[keyspace.Name]*appAccount{}, waiters: map[Waiter]struct{}{}, hints: map[string]struct{}{},
	}
}

// Configure sets the apps that use the backend.
func (b *Controller) Configure(apps map[keyspace.Name]App) {
	b.mu.Lock()
	defer b.mu.Unlock()
	changed := false
	for name, a := range b.apps {
		if _, kept := apps[name]; !kept {
			for _, g := range a.gates {
				g.show(AccountGrant{})
			}
			b.meters.App(name).DropServer(b)
			delete(b.apps, name)
			changed = true
		}
	}
	for name, config := range apps {
		a := b.apps[name]
		if a == nil {
			a = &appAccount{gates: map[string]*Account{}}
			b.apps[name] = a
		} else if reflect.DeepEqual(a.config, config) {
			b.showCounted(name, a) // The book may have become a front.
			continue
		}
		if config.Pool() != a.config.Pool() {
			a.capped, a.room = config.Pool() > 0, b.part(config.Pool()-a.bytes)
			a.reserve, a.ceiling, a.sharedCeiling = 0, 0, 0
		}
		a.config, a.boundsMemory, changed = config, config.BoundsMemory(), true
		a.boundsTenantOps = config.Tenanted && config.AnyTenant(func(l settings.Limits) bool { return l.Ops > 0 })
		a.pace.setLimit(config.Limits.Ops)
		for _, g := range a.gates {
			g.configure()
		}
		b.showCounted(name, a)
	}
	if changed {
		b.version++
		b.changed()
		b.nudge()
	}
}

// Config returns the apps, and a number that changes whenever they do.
func (b *Controller) Config() (map[string]App, int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	apps := map[string]App{}
	for name, a := range b.apps {
		apps[name.String()] = a.config
	}
	return apps, b.version
}

// Version returns the number that Config would.
func (b *Controller) Version() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.version
}

func (g *Account) configure() {
	limits := g.app.config.Of(g.name.Tenant)
	changed := limits.Memory != g.limits.Memory || limits.Eviction != g.limits.Eviction
	g.limits = limits
	if changed {
		g.last.Limit, g.last.Stuck = 0, false
		g.assumeRoom()
	}
	g.pace.setLimit(limits.Ops)
	g.show(g.last)
}

// assumeRoom gives the gate the room that its last known usage leaves.
func (g *Account) assumeRoom() {
	g.capped, g.room = g.limits.Memory > 0, g.book.part(g.limits.Memory-g.last.Bytes)
}

// part returns this book's part of some room that all gateways and shards may use at once.
func (b *Controller) part(room int64) int64 { return max(room, 0) / b.gateways / b.Shards() }

// Account returns the gate of a login, whose app must be configured.
func (b *Controller) Account(name keyspace.Name) *Account {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.gate(b.apps[name.AppName()], name)
}

func (b *Controller) gate(a *appAccount, name keyspace.Name) *Account {
	if a == nil { // A reload has just removed the app, and is about to drop its clients.
		a = &appAccount{gates: map[string]*Account{}}
	}
	g := a.gates[name.Tenant]
	if g == nil {
		g = &Account{book: b, app: a, name: name, counters: b.meters.App(name).Tenant([]byte(name.Tenant))}
		g.configure()
		a.gates[name.Tenant] = g
	}
	g.idle = 0
	return g
}

// AccountOf is Gate and then Tenant, in one step.
func (b *Controller) AccountOf(name keyspace.Name, tenant []byte) *Account {
	b.mu.Lock()
	defer b.mu.Unlock()
	a := b.apps[name.AppName()]
	if len(tenant) > 0 {
		if a != nil && a.gates[string(tenant)] != nil {
			return b.gate(a, a.gates[string(tenant)].name)
		}
		name.Tenant = string(tenant)
	}
	return b.gate(a, name)
}

// Tenant returns the gate of another tenant of g's app, or g for none.
func (g *Account) Tenant(tenant []byte) *Account {
	if len(tenant) == 0 {
		return g
	}
	g.book.mu.Lock()
	defer g.book.mu.Unlock()
	if found := g.app.gates[string(tenant)]; found != nil {
		found.idle = 0
		return found
	}
	name := g.name
	name.Tenant = string(tenant)
	return g.book.gate(g.app, name)
}

// Sweep forgets the gates that hold nothing and have not been used since the last sweep.
func (b *Controller) Sweep() {
	b.Replies.sweep()
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, a := range b.apps {
		for tenant, g := range a.gates {
			g.idle++
			empty := g.used() == 0 && g.last.Keys == 0 && g.overhead.total() == 0
			if g.idle > 1 && g.clients == 0 && empty && !g.listed && g.pace.next.Before(time.Now()) {
				delete(a.gates, tenant)
			}
		}
	}
}

// Connect counts a client of the gate's login. If that would pass a limit on
// connections, it returns the limit and whose it is.
func (g *Account) Connect(force bool) (limit int, whose keyspace.Name) {
	g.book.mu.Lock()
	defer g.book.mu.Unlock()
	limit = g.limits.Connections
	if limit > 0 && g.clients >= limit && !force {
		return limit, g.name
	}
	limit = g.app.config.Limits.Connections
	if limit > 0 && g.app.clients >= limit && !force {
		return limit, g.name.AppName()
	}
	g.clients++
	g.app.clients++
	return 0, g.name
}

// Disconnect undoes Connect.
func (g *Account) Disconnect() {
	g.book.mu.Lock()
	defer g.book.mu.Unlock()
	g.clients--
	g.app.clients--
}

// A Usage is what a login may be told of its own memory.
type Usage struct {
	Bytes, Keys int64
	Limit       int64             // 0 where only the backend's holds
	Eviction    settings.Eviction // empty likewise
}

// Usage returns the gate's usage. That of an app includes its tenants'.
func (g *Account) Usage() Usage {
	g.book.mu.Lock()
	defer g.book.mu.Unlock()
	u := Usage{Bytes: g.shown.Bytes, Keys: g.shown.Keys, Limit: g.limits.Memory, Eviction: g.limits.Eviction}
	if g.name.Tenant == "" {
		u.Bytes, u.Keys = g.app.bytes, g.app.keys
	}
	if pool := g.app.config.Pool(); pool > 0 && (u.Limit == 0 || pool < u.Limit) {
		u.Limit = pool
	}
	return u
}

// showCounted tells the meters how recent an app's totals are, if any of its keys live here.
func (b *Controller) showCounted(name keyspace.Name, a *appAccount) {
	if b.Front() || (a.config.Absent && len(a.config.Except) == 0) {
		b.meters.App(name).DropServer(b)
	} else {
		b.meters.App(name).SetCounted(b, a.counted)
	}
}

// show makes a grant the gate's last, and brings the totals in line.
func (g *Account) show(grant AccountGrant) {
	before := g.shown
	switch {
	case !g.app.config.Lives(g.name.Tenant):
		g.shown.Bytes, g.shown.Keys = 0, 0
	case grant.Partial:
		g.shown.Bytes, g.shown.Keys = max(before.Bytes, grant.Bytes), max(before.Keys, grant.Keys)
	default:
		g.shown.Bytes, g.shown.Keys = grant.Bytes, grant.Keys
	}
	bytes, keys := g.shown.Bytes-before.Bytes, g.shown.Keys-before.Keys
	g.app.bytes, g.app.keys = g.app.bytes+bytes, g.app.keys+keys
	g.counters.Memory.Add(bytes)
	g.counters.Keys.Add(keys)
	g.last = grant
}
