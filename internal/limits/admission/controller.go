package admission

import (
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/shrink"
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

	registry *counter.Registry
	limited  atomic.Bool
	epoch    atomic.Int64
	front    atomic.Bool
	naming   atomic.Bool
	others   atomic.Pointer[[]*Controller]
	kick     chan struct{}

	mu       sync.Mutex
	apps     map[keyspace.Name]*appAccount
	version  int
	backend  credit
	granted  BackendGrant
	lastUsed int64 // the backend's memory, when it was last looked at
	down     bool
	resting  bool // see Rest
	gateways int64
	exposure string
	dirty    []*Account
	pacing   []*Account // whose share of ops may need setting
	reported int        // how many of dirty the last report covered
	waiters  map[Waiter]struct{}
	held     int64 // what the waiters have been admitted, and have not sent
	hints    map[string]struct{}
	names    []byte // see Names

	reassigned []keyspace.Name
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
	accounts                      map[string]*Account
	peak                          shrink.Peak // of accounts
}

// NewController returns a controller that puts no bound on memory until Expect.
func NewController(registry *counter.Registry) *Controller {
	return &Controller{
		registry: registry, kick: make(chan struct{}, 1), gateways: 1,
		apps: map[keyspace.Name]*appAccount{}, waiters: map[Waiter]struct{}{}, hints: map[string]struct{}{},
	}
}

// Configure sets the apps that use the backend.
func (ctl *Controller) Configure(apps map[keyspace.Name]App) {
	ctl.mu.Lock()
	defer ctl.mu.Unlock()
	changed := false
	for name, a := range ctl.apps {
		if _, kept := apps[name]; !kept {
			for _, acct := range a.accounts {
				acct.show(AccountGrant{})
			}
			ctl.registry.App(name).DropServer(ctl)
			delete(ctl.apps, name)
			changed = true
		}
	}
	for name, config := range apps {
		a := ctl.apps[name]
		if a == nil {
			a = &appAccount{accounts: map[string]*Account{}}
			ctl.apps[name] = a
		} else if reflect.DeepEqual(a.config, config) {
			ctl.showCounted(name, a) // The controller may have become a front.
			continue
		}
		if config.Pool() != a.config.Pool() {
			a.capped, a.room = config.Pool() > 0, ctl.part(config.Pool()-a.bytes)
			a.reserve, a.ceiling, a.sharedCeiling = 0, 0, 0
		}
		a.config = config
		a.boundsMemory = config.BoundsMemory()
		changed = true
		a.boundsTenantOps = config.Tenanted && config.AnyTenant(func(l settings.Limits) bool { return l.Ops > 0 })
		a.pace.setLimit(config.Limits.Ops)
		for _, acct := range a.accounts {
			acct.configure()
		}
		ctl.showCounted(name, a)
	}
	if changed {
		ctl.version++
		ctl.changed()
		ctl.nudge()
	}
}

// Config returns the apps, and a number that changes whenever they do.
func (ctl *Controller) Config() (map[string]App, int) {
	ctl.mu.Lock()
	defer ctl.mu.Unlock()
	apps := map[string]App{}
	for name, a := range ctl.apps {
		apps[name.String()] = a.config
	}
	return apps, ctl.version
}

// Version returns the number that Config would.
func (ctl *Controller) Version() int {
	ctl.mu.Lock()
	defer ctl.mu.Unlock()
	return ctl.version
}

// part returns this controller's part of some room that all gateways and shards may use at once.
func (ctl *Controller) part(room int64) int64 { return max(room, 0) / ctl.gateways / ctl.Shards() }

// Account returns the account of a login, whose app must be configured.
func (ctl *Controller) Account(name keyspace.Name) *Account {
	ctl.mu.Lock()
	defer ctl.mu.Unlock()
	return ctl.account(ctl.apps[name.AppName()], name)
}

func (ctl *Controller) account(a *appAccount, name keyspace.Name) *Account {
	if a == nil { // A reload has just removed the app, and is about to drop its clients.
		a = &appAccount{accounts: map[string]*Account{}}
	}
	acct := a.accounts[name.Tenant]
	if acct == nil {
		acct = &Account{controller: ctl, app: a, name: name}
		acct.configure()
		a.accounts[name.Tenant] = acct
	}
	acct.idle = 0
	return acct
}

// AccountOf is Account and then Tenant, in one step.
func (ctl *Controller) AccountOf(name keyspace.Name, tenant []byte) *Account {
	ctl.mu.Lock()
	defer ctl.mu.Unlock()
	a := ctl.apps[name.AppName()]
	if len(tenant) > 0 {
		if a != nil && a.accounts[string(tenant)] != nil {
			return ctl.account(a, a.accounts[string(tenant)].name)
		}
		name.Tenant = string(tenant)
	}
	return ctl.account(a, name)
}

// Sweep forgets the accounts that hold nothing and have not been used since the last sweep.
func (ctl *Controller) Sweep() {
	ctl.Replies.sweep()
	ctl.mu.Lock()
	defer ctl.mu.Unlock()
	now := time.Now()
	ctl.dirty, ctl.pacing = shrink.Slice(ctl.dirty), shrink.Slice(ctl.pacing)
	for _, a := range ctl.apps {
		a.accounts = shrink.Map(a.accounts, &a.peak)
		for tenant, acct := range a.accounts {
			acct.idle++
			acct.leaveOther()
			empty := acct.counters == nil && acct.used() == 0 && acct.last.Keys == 0 && acct.overhead.total() == 0
			if acct.idle > 1 && acct.clients == 0 && empty && !acct.listed && !acct.pacing && acct.pace.next.Before(now) {
				delete(a.accounts, tenant)
			}
		}
	}
}

// showCounted tells the counters how recent an app's totals are, if any of its keys live here.
func (ctl *Controller) showCounted(name keyspace.Name, a *appAccount) {
	if ctl.Front() || (a.config.Absent && len(a.config.Except) == 0) {
		ctl.registry.App(name).DropServer(ctl)
	} else {
		ctl.registry.App(name).SetCounted(ctl, a.counted)
	}
}
