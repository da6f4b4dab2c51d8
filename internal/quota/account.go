package quota

import (
	"cmp"
	"reflect"
	"slices"
	"time"

	"github.com/sublet/sublet/internal/keyspace"
	"github.com/sublet/sublet/internal/limit"
)

// A coverage says how the leader knows an app's usage.
type coverage uint8

const (
	counted  coverage = iota // by the census, now and then
	building                 // its keys are being entered in the ledger
	tracked                  // by the ledger, key by key
)

// An app is the leader's view of one app.
type app struct {
	name     keyspace.Name
	configs  []limit.App // each gateway's that has the app
	coverage coverage
	allEvict bool  // any of its keys may be evicted
	pool     int64 // the memory that its tenants share, or 0

	accounts  map[string]*account
	list      []*account
	bytes     int64
	elsewhere int64 // on a Cluster's other nodes
	spread    bool  // each namespace is on all of those
	stuck     int64 // the part of bytes that may not be evicted
	unsettled int64
	wanted    int64
	ceiling   int64
	building  map[string]int64 // what each tenant has written while the ledger is built

	surveyed  bool      // the census has been through once
	countedAt time.Time // when its last whole pass began
	changed   bool
	whole     bool // the next grant must list all its accounts
}

// An account is a tenant's keys, or those of an app that belong to no tenant.
type account struct {
	app    *app
	name   keyspace.Name
	prefix keyspace.Prefix // of database 0
	index  uint32          // in leader.accounts
	place  int             // in app.list
	limits limit.Limits
	whole  int64 // its limit on memory, of which limits has this node's part

	queue       queue
	bytes, keys int64
	entries     int   // in the ledger
	stuckBytes  int64 // its part of app.stuck

	// Large keys are measured exactly only now and then. Until all have been,
	// what was written counts as unsettled, and nothing of the account is evicted.
	unsure    map[id]struct{}
	unsettled int64
	ran       bool // commands of unknown cost among them
	urgent    bool
	settledAt time.Time

	// From one round to the next.
	changed           bool
	growth            growth
	vanished          int
	want, largestWant int64
	tooBig, runCost   int64
}

func (a *account) stuck() bool {
	return a.app.coverage == tracked && (a.limits.Eviction == limit.NoEviction || a.queue.head == 0)
}

// configure brings the apps in line with all gateways' configs.
func (l *leader) configure() error {
	own, version := l.book.Config()
	l.versions = map[string]int{l.name: version}
	configs := map[string][]limit.App{}
	add := func(apps map[string]limit.App) {
		for login, config := range apps {
			all := configs[login]
			if len(all) == 0 || !reflect.DeepEqual(all[0], config) {
				configs[login] = append(all, config)
			}
		}
	}
	add(own)
	for name, p := range l.peers {
		l.versions[name] = p.version
		add(p.config)
	}
	for _, a := range l.apps {
		if all := configs[a.name.String()]; all == nil || all[0].Tenanted != a.configs[0].Tenanted || all[0].Layout != a.configs[0].Layout {
			return errStartOver
		}
	}
	for login, all := range configs {
		name, err := keyspace.Parse(login)
		if err != nil {
			continue
		}
		stem := name.Stems()[0]
		if l.apps[stem] == nil {
			l.apps[stem] = &app{name: name, accounts: map[string]*account{}}
			l.pinned[name.Stems()[1]] = l.apps[stem]
		}
		l.configureApp(l.apps[stem], all)
	}
	return nil
}

func (l *leader) configureApp(a *app, configs []limit.App) {
	a.configs, a.pool, a.whole, a.spread = configs, 0, true, l.node.Clustered() && configs[0].Layout == keyspace.Plain
	unlimited := false
	for _, config := range configs {
		a.pool, unlimited = max(a.pool, config.Pool()), unlimited || config.Pool() == 0
	}
	a.allEvict = !slices.ContainsFunc(configs, func(config limit.App) bool {
		return cmp.Or(config.Limits.Eviction, limit.EvictionLike(l.policy)) != limit.AllKeys || config.Absent || config.Except != nil ||
			config.Any(func(own limit.Limits) bool {
				return len(own.Keep) > 0 || (own.Eviction != "" && own.Eviction != limit.AllKeys)
			})
	})
	if unlimited {
		a.pool = 0
	}
	requeue := false
	for _, acct := range a.list {
		before := acct.limits
		acct.limits = l.limitsOf(acct)
		requeue = requeue || before.Eviction != acct.limits.Eviction || !reflect.DeepEqual(before.Keep, acct.limits.Keep)
		l.note(acct)
	}
	if requeue && a.coverage == tracked { // Keys that were set aside may now be evicted.
		l.requeueApps(func(other *app) bool { return other == a })
	}
}

func (l *leader) requeueApps(which func(*app) bool) {
	l.ledger.requeueAll(func(index uint32) *queue {
		if acct := l.accounts[index]; which(acct.app) {
			return &acct.queue
		}
		return nil
	})
}

func (l *leader) limitsOf(acct *account) (limits limit.Limits) {
	// Gateways hear of a move at slightly different times.
	configs := slices.DeleteFunc(slices.Clone(acct.app.configs), func(config limit.App) bool { return !config.Lives(acct.name.Tenant) })
	if len(configs) == 0 {
		configs = acct.app.configs
	}
	for i, config := range configs {
		own := config.Of(acct.name.Tenant)
		own.Eviction = cmp.Or(own.Eviction, limit.EvictionLike(l.policy))
		if i > 0 {
			own = limit.Safest(limits, own)
		}
		if limits = own; config.Tenanted != acct.app.configs[0].Tenanted { // They do not even agree on whose a key is.
			limits.Eviction = limit.NoEviction
		}
	}
	acct.whole = limits.Memory
	return limits
}

func (l *leader) account(a *app, tenant []byte) *account {
	if acct := a.accounts[string(tenant)]; acct != nil {
		return acct
	}
	acct := &account{app: a, name: a.name, index: uint32(len(l.accounts)), place: len(a.list)}
	acct.name.Tenant = string(tenant)
	acct.prefix, acct.limits = acct.name.In(a.configs[0].Layout).Prefix(0), l.limitsOf(acct)
	if last := len(l.vacant) - 1; last >= 0 {
		acct.index, l.vacant = l.vacant[last], l.vacant[:last]
		l.accounts[acct.index] = acct
	} else {
		l.accounts = append(l.accounts, acct)
	}
	a.accounts[acct.name.Tenant], a.list = acct, append(a.list, acct)
	return acct
}

// closeIfEmpty forgets an account that holds nothing.
func (l *leader) closeIfEmpty(acct *account) {
	if acct.keys > 0 || acct.entries > 0 {
		return
	}
	a, last := acct.app, len(acct.app.list)-1
	a.unsettled -= acct.unsettled
	a.list[acct.place], a.list[last].place = a.list[last], acct.place
	a.list[last], a.list = nil, a.list[:last]
	delete(a.accounts, acct.name.Tenant)
	l.accounts[acct.index], l.vacant = nil, append(l.vacant, acct.index)
}

// owner returns the app of a stored key, and its tenant, database and name there.
func (l *leader) owner(stored []byte) (a *app, tenant []byte, db int, key []byte) {
	stem, db, rest, ok := keyspace.Split(stored)
	if a = cmp.Or(l.apps[string(stem)], l.pinned[string(stem)]); !ok || a == nil {
		return nil, nil, 0, nil
	}
	if tenant, key, ok = a.configs[0].Layout.Cut(stem, rest, a.configs[0].Tenanted); !ok {
		return nil, nil, 0, nil
	}
	return a, tenant, db, key
}

// note has the next grant carry an account.
func (l *leader) note(acct *account) {
	stuck := int64(0)
	if acct.stuck() {
		stuck = acct.bytes
	}
	acct.app.stuck, acct.stuckBytes = acct.app.stuck+stuck-acct.stuckBytes, stuck
	if !acct.changed {
		acct.changed, l.changed = true, append(l.changed, acct)
	}
}

func (l *leader) add(acct *account, bytes, keys int64) {
	acct.bytes, acct.keys, acct.app.bytes = acct.bytes+bytes, acct.keys+keys, acct.app.bytes+bytes
	l.note(acct)
}
