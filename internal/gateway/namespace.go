package gateway

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"slices"
	"strconv"
	"time"

	"github.com/sublet/sublet/internal/gateway/timeshare"

	"github.com/sublet/sublet/internal/cacheentry"
	"github.com/sublet/sublet/internal/gateway/routing"
	"github.com/sublet/sublet/internal/gateway/scheduler"
	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/limits/admission"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/lua"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/telemetry/counter"
)

const errStopped = "ERR the namespace is stopped: "

// A namespace is what one thread's sessions of one login have in common.
type namespace struct {
	thread      *ioThread
	name        keyspace.Name
	isOperator  bool
	tag         lua.Tag
	appCounters *counter.App
	counters    *counter.Set
	sessions    int
	tallies     recentTallies

	timeOwner  timeshare.Owner
	queue      *scheduler.Queue
	scanSteps  scheduler.Steps
	subscribes subscribeOrder
	readers    readers
	lengths    stringLengths
	matching   matchBudget
	// tooManyUntil is set when it was found to have more keys than can go along with a script.
	tooManyUntil time.Duration
	// What the backend keeps for its sessions: see memoryUse and tracking.
	backendState int
	prefixBytes  int64

	// A new snapshot replaces the rest.
	policy  *settings.Policy
	rules   settings.Rules
	limits  *admission.Controller // for ops and connections
	account *admission.Account
	paced   bool
	terms   map[termsKey]*lua.Terms // made when first needed
	// disabledMore means that the snapshot has disabled a tenant.
	disabledMore bool

	locations routing.Table
	sites     map[*routing.Location]*site
	shards    []*shard                  // by the server's index, plus its backend's offset
	offsets   map[*upstream.PoolSet]int // of the backends other than its home
	// direct is the pool of the one server that has all its keys for good, if there is one.
	// Without it, sessions use multi-connections.
	direct *upstream.Pool
	paused bool
	moves  int
}

// A shard is what a namespace's commands need of one server.
type shard struct {
	node   *upstream.Node
	limits *admission.Controller // for its memory
	sizes  *admission.AppReplies
	load   *scheduler.ShardLoad
	rooms  replyRooms
	clock  cacheentry.ServerClock
}

// join returns the namespace of a login that the thread's snapshot admits, or else
// why it has no room for another client.
func (t *ioThread) join(name keyspace.Name, isOperator bool) (ns *namespace, refusal string) {
	if fault := t.snapshot.directory.Policy(name).Assignments().Fault(); fault != nil && fault.Lost && name.Tenant != "" && !isOperator {
		return nil, errStopped + fault.Reason
	}
	ns = t.namespacesOf(isOperator)[name]
	if ns == nil {
		ns = t.newNamespace(name, isOperator)
	}
	if most, whose := ns.account.Connect(false); most > 0 {
		ns.counters.TurnedAway.Add(1)
		t.dropIfUnused(ns)
		return nil, fmt.Sprintf("ERR max number of clients reached: %s may have %d on this gateway", whose, most)
	}
	t.namespacesOf(isOperator)[name] = ns
	ns.sessions++
	ns.counters.Connections.Add(1)
	ns.counters.Clients.Add(1)
	ns.counters.Stir()
	return ns, ""
}

func (t *ioThread) newNamespace(name keyspace.Name, isOperator bool) *namespace {
	registry := t.gateway.counters
	if isOperator {
		registry = new(counter.Registry)
	}
	ns := &namespace{thread: t, name: name, isOperator: isOperator, tag: lua.TagOf(name), appCounters: registry.App(name)}
	ns.counters = ns.appCounters.Hold(name.Tenant)
	ns.timeOwner.App = maphash.String(t.gateway.seed, name.AppName().String())
	if name.Tenant != "" {
		ns.timeOwner.Tenant = maphash.String(t.gateway.seed, name.Tenant)
	}
	ns.queue = t.scheduler.NewQueue(name, func() time.Duration { return ns.locations.Home.Pools.Info().RoundTrip })
	ns.bind()
	return ns
}

func (t *ioThread) namespacesOf(isOperator bool) map[keyspace.Name]*namespace {
	if isOperator {
		return t.operated
	}
	return t.namespaces
}

func (t *ioThread) leave(ns *namespace) {
	if ns == nil {
		return
	}
	ns.account.Disconnect()
	ns.counters.Clients.Add(-1)
	ns.counters.Stir()
	ns.sessions--
	t.dropIfUnused(ns)
}

func (t *ioThread) dropIfUnused(ns *namespace) {
	if ns.sessions == 0 {
		ns.counters.Release()
		delete(t.namespacesOf(ns.isOperator), ns.name)
	}
}

// bind brings the namespace in line with the thread's snapshot, and reports whether its keys are elsewhere now.
func (ns *namespace) bind() (moved bool) {
	snap := ns.thread.snapshot
	ns.policy = snap.directory.Policy(ns.name)
	disabled := ns.rules.Disabled
	ns.rules = ns.policy.Rules(ns.name)
	ns.locations.Tenanted = ns.rules.Pooled
	backend, _ := snap.home(ns.name.AppName())
	ns.limits, ns.terms = backend.front, nil
	if ns.isOperator {
		ns.policy, ns.rules = ns.policy.Lifted(), settings.Rules{}
		ns.limits = admission.NewController(new(counter.Registry))
	}
	ns.disabledMore = hasMore(ns.rules.Disabled, disabled)
	if account := ns.limits.Account(ns.name); account != ns.account {
		for range ns.sessions {
			ns.account.Disconnect()
			account.Connect(true)
		}
		ns.account = account
	}
	ns.paced = ns.account.Paced()
	return ns.locate()
}

// locate finds where the namespace's keys live, and reports whether that has changed.
func (ns *namespace) locate() (moved bool) {
	t := ns.thread
	app, sites := t.snapshot.apps[ns.name.AppName()], map[*upstream.PoolSet]*site{}
	backendOf := func(name keyspace.Name) routing.Backend {
		home, err := t.snapshot.home(name)
		at := t.sites[home]
		sites[at.PoolSet] = at
		b := routing.Backend{Pools: at.PoolSet, Cluster: at.Shape().Cluster, Layout: t.snapshot.layout(name.AppName(), home), Spelling: ns.policy.Spelling()}
		if err != nil {
			b.Stopped = errStopped + err.Error()
		} else if fault := ns.policy.Assignments().Fault(); fault != nil && !ns.isOperator && !slices.Contains(fault.Except, home.Name()) {
			b.Stopped = errStopped + fault.Reason
		}
		return b
	}
	var tenants []routing.TenantAt
	if ns.locations.Tenanted {
		for _, tenant := range app.apart {
			tenants = append(tenants, routing.TenantAt{Tenant: tenant, Backend: backendOf(keyspace.Name{Env: ns.name.Env, App: ns.name.App, Tenant: tenant})})
		}
	}
	moved = ns.locations.Update(ns.name, backendOf(ns.name), tenants)
	ns.sites, ns.shards, ns.offsets = map[*routing.Location]*site{}, nil, nil
	servers := len(ns.locations.Home.Pools.All())
	for _, at := range ns.locations.All {
		ns.sites[at] = sites[at.Pools]
		if at.Pools != ns.locations.Home.Pools && ns.offsets[at.Pools] == 0 {
			if ns.offsets == nil {
				ns.offsets = map[*upstream.PoolSet]int{}
			}
			ns.offsets[at.Pools] = servers
			servers += len(at.Pools.All())
		}
	}
	ns.paused, ns.moves = t.snapshot.paused(ns.name), app.moves
	before := ns.direct
	ns.direct = nil
	if pools := ns.locations.Home.Pools; len(ns.locations.All) == 1 && !pools.Shape().Shifting {
		ns.direct = pools.All()[0]
	}
	return moved || ns.direct != before
}

// homeShard returns the shard of the namespace's own slot.
func (ns *namespace) homeShard() *shard {
	if ns.direct != nil && len(ns.shards) > 0 {
		return ns.shards[0]
	}
	return ns.shardOf(ns.locations.Home, ns.locations.Home.Slot)
}

// homeAccount returns the login's account there.
func (ns *namespace) homeAccount() *admission.Account { return ns.homeShard().limits.Account(ns.name) }

func (ns *namespace) shardOf(at *routing.Location, slot int) *shard {
	server := at.Pools.IndexOf(slot)
	index := ns.offsets[at.Pools] + server
	for index >= len(ns.shards) {
		ns.shards = append(ns.shards, nil)
	}
	if ns.shards[index] == nil {
		limits := ns.limits
		if !ns.isOperator {
			limits = ns.sites[at].limitsOf(server)
		}
		ns.shards[index] = &shard{
			node:   at.Pools.All()[server].Node(),
			limits: limits, sizes: limits.Replies.App(ns.name.AppName()), load: ns.queue.Shard(index), rooms: ns.sites[at].roomsOf(server),
		}
	}
	return ns.shards[index]
}

// loadOf returns what the namespace has in flight to the server of a route.
func (ns *namespace) loadOf(route upstream.Route) *scheduler.ShardLoad {
	switch {
	case ns.direct != nil:
		return ns.queue.Shard(0)
	case route.Pool != nil:
		return ns.queue.Shard(ns.offsets[route.Pools] + route.Pool.Index())
	}
	return ns.queue.Shard(ns.offsets[route.Pools] + route.Pools.IndexOf(route.Slot))
}

// usage returns the login's memory, with the backend's limit and policy where it has none.
func (ns *namespace) usage() admission.Usage {
	home := ns.locations.Home
	usage := ns.sites[home].limitsOfSlot(home.Slot).Account(ns.name).Usage()
	if ns.direct == nil {
		usage.Bytes, usage.Keys = 0, 0
		for _, server := range ns.locations.Servers(true) {
			part := ns.sites[server.At].limitsOf(server.Pool.Index()).Account(ns.name).Usage()
			usage.Bytes += part.Bytes
			usage.Keys += part.Keys
		}
	}
	backend := home.Pools.Info().Fields
	if usage.Limit == 0 {
		usage.Limit, _ = strconv.ParseInt(backend["maxmemory"], 10, 64)
	}
	usage.Eviction = cmp.Or(usage.Eviction, settings.Eviction(backend["maxmemory_policy"]), settings.NoEviction)
	return usage
}
