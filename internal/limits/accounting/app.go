package accounting

import (
	"cmp"
	"reflect"
	"slices"
	"time"

	"github.com/sublet/sublet/internal/limits/admission"
	"github.com/sublet/sublet/internal/limits/share"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/shrink"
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
	configs  []admission.App // each gateway's that has the app
	coverage coverage
	allEvict bool  // any of its keys may be evicted
	pool     int64 // the memory that its tenants share, or 0

	accounts  map[string]*account
	peak      shrink.Peak // of accounts
	list      []*account
	totals    // of its accounts
	sizes     sizeClasses
	elsewhere int64 // on a Cluster's other nodes
	spread    bool  // each namespace is on all of those

	// What it may hold of its pool and of the backend.
	inPool    share.Ceilings
	allotment share.Allotment
	dividedAt int64 // what it held once it had been cut to those

	nextSizes sizeClasses // of the census under way
	surveyed  bool        // the census has been through once
	countedAt time.Time   // when its last whole pass began
	granted   admission.AppGrant
	changed   bool
	whole     bool // the next grant must list all its accounts
}

// bounded reports whether the app or any of its tenants has a memory limit.
func (a *app) bounded() bool {
	return slices.ContainsFunc(a.configs, func(config admission.App) bool { return config.BoundsMemory() })
}

// absent reports whether none of the app's keys live on this backend.
func (a *app) absent() bool {
	return !slices.ContainsFunc(a.configs, func(config admission.App) bool { return !config.Absent || len(config.Except) > 0 })
}

// starts returns texts of which one starts each of the app's keys.
func (a *app) starts() []string {
	space := a.configs[0].Space(a.name)
	return append(space.Starts(), space.OtherDatabases()...)
}

// configure brings the apps in line with all gateways' configs.
func (l *leader) configure() error {
	configs := l.gatherConfigs()
	l.divideAt = time.Time{}
	for _, a := range l.apps {
		switch all := configs[a.name.String()]; {
		case all != nil && (all[0].Layout != a.configs[0].Layout || all[0].Spelling != a.configs[0].Spelling):
			return errStartOver
		case all == nil || all[0].Tenanted != a.configs[0].Tenanted:
			l.dropApp(a)
		}
	}
	for login, all := range configs {
		name, err := keyspace.Parse(login)
		if err != nil {
			continue
		}
		stems := name.Stems()
		if l.apps[stems[0]] == nil {
			a := &app{name: name, accounts: map[string]*account{}}
			l.apps[stems[0]], l.pinned[stems[1]] = a, a
		}
		l.configureApp(l.apps[stems[0]], all)
	}
	return nil
}

// gatherConfigs returns the gateways' configs by app, this one's first.
func (l *leader) gatherConfigs() map[string][]admission.App {
	own, version := l.controller.Config()
	l.versions = map[string]int{l.name: version}
	configs := map[string][]admission.App{}
	add := func(apps map[string]admission.App) {
		for login, config := range apps {
			all := configs[login]
			config.Assignments = own[login].Assignments
			if len(all) == 0 || !reflect.DeepEqual(all[0], config) {
				configs[login] = append(all, config)
			}
		}
	}
	add(own)
	for name, p := range l.peers {
		l.versions[name] = p.State.version
		add(p.State.config)
	}
	return configs
}

// dropApp takes an app out of the ledger, and leaves the others as they are. Its keys are outside keys from now on.
func (l *leader) dropApp(a *app) {
	l.ledger.each(func(i id, e *entry) {
		if l.accounts[e.account].app == a {
			l.forget(i)
		}
	})
	for _, acct := range a.list {
		l.vacate(acct)
	}
	l.changed = slices.DeleteFunc(l.changed, func(acct *account) bool { return acct.app == a })
	stems := a.name.Stems()
	delete(l.apps, stems[0])
	delete(l.pinned, stems[1])
	l.census = newCensus()
	l.outside = outside{}
	l.resetSweep()
}

func (l *leader) configureApp(a *app, configs []admission.App) {
	a.configs, a.whole = configs, true
	a.spread = l.node.Clustered() && configs[0].Layout == keyspace.Plain
	a.pool = 0
	for _, config := range configs {
		if config.Pool() == 0 {
			a.pool = 0
			break
		}
		a.pool = max(a.pool, config.Pool())
	}
	a.allEvict = l.canEvict && !slices.ContainsFunc(configs, func(config admission.App) bool {
		return cmp.Or(config.Limits.Eviction, settings.EvictionLike(l.info.Policy)) != settings.AllKeys || config.Absent || config.Except != nil ||
			config.Any(func(own settings.Limits) bool {
				return len(own.Keep) > 0 || (own.Eviction != "" && own.Eviction != settings.AllKeys)
			})
	})
	requeue := false
	for _, acct := range a.list {
		requeue = l.renewLimits(acct) || requeue
		for gateway := range acct.overheads {
			if _, lives := l.versions[gateway]; !lives {
				delete(acct.overheads, gateway)
			}
		}
		l.note(acct)
	}
	if requeue && a.coverage != counted {
		l.requeueApps(func(other *app) bool { return other == a })
	}
}

// renewLimits reports whether other keys of the account may be evicted under its limits as they are now.
func (l *leader) renewLimits(acct *account) (requeue bool) {
	before := acct.limits
	acct.limits = l.limitsOf(acct)
	return before.Eviction != acct.limits.Eviction || !slices.Equal(before.Keep, acct.limits.Keep)
}

// reassign is configure for a few tenants.
func (l *leader) reassign(tenants []keyspace.Name) {
	requeue := map[*account]bool{}
	for _, name := range tenants {
		a := l.apps[name.AppName().Stems()[0]]
		if a == nil || a.accounts[name.Tenant] == nil {
			continue
		}
		acct := a.accounts[name.Tenant]
		if l.renewLimits(acct) && acct.entries > 0 {
			requeue[acct] = true
		}
		l.note(acct)
		l.unfinished = true
	}
	if len(requeue) > 0 {
		l.requeue(func(acct *account) bool { return requeue[acct] })
	}
}

// requeueApps queues again, in the order of their use, those keys of some apps that may be evicted.
func (l *leader) requeueApps(which func(*app) bool) {
	l.requeue(func(acct *account) bool { return which(acct.app) })
}

func (l *leader) requeue(which func(*account) bool) {
	for i := range l.ledger.byStamp(func(e *entry) bool { return which(l.accounts[e.account]) }) {
		l.ledger.unqueue(&l.accounts[l.ledger.at(i).account].queue, i)
		l.classify(i)
	}
}

func (l *leader) limitsOf(acct *account) (limits settings.Limits) {
	// Gateways hear of a move at slightly different times.
	configs := slices.DeleteFunc(slices.Clone(acct.app.configs), func(config admission.App) bool { return !config.Lives(acct.name.Tenant) })
	if len(configs) == 0 {
		configs = acct.app.configs
	}
	for i, config := range configs {
		own := config.Of(acct.name.Tenant)
		own.Eviction = cmp.Or(own.Eviction, settings.EvictionLike(l.info.Policy))
		if i > 0 {
			own = safest(limits, own)
		}
		limits = own
		if first := &acct.app.configs[0]; config.Tenanted != first.Tenanted || config.Spelling != first.Spelling { // They do not even agree on whose a key is.
			limits.Eviction = settings.NoEviction
		}
	}
	// A leader whose own config lacks the app cannot know a tenant's plan.
	first := &acct.app.configs[0]
	unknown := first.Assignments == nil && first.Assigned != nil && acct.name.Tenant != ""
	if !l.canEvict || unknown {
		limits.Eviction = settings.NoEviction
	}
	acct.whole = limits.Memory
	return limits
}

// owner returns the app of a stored key, and its tenant, database and name there.
func (l *leader) owner(stored []byte) (a *app, tenant []byte, db int, key []byte) {
	stem, db, rest, ok := keyspace.Split(stored)
	a = cmp.Or(l.apps[string(stem)], l.pinned[string(stem)])
	if !ok || a == nil {
		return nil, nil, 0, nil
	}
	tenant, key, ok = a.configs[0].Layout.Cut(a.configs[0].Spelling, stem, rest, a.configs[0].Tenanted)
	if !ok {
		return nil, nil, 0, nil
	}
	return a, tenant, db, key
}

// safest joins two gateways' views of one namespace's memory, so that no key is
// evicted unless both allow it. Both must have an Eviction.
func safest(a, b settings.Limits) settings.Limits {
	rank := []settings.Eviction{settings.AllKeys, settings.Volatile, settings.NoEviction}
	joined := settings.Limits{
		Memory:   max(a.Memory, b.Memory),
		Eviction: rank[max(slices.Index(rank, a.Eviction), slices.Index(rank, b.Eviction))],
		Keep:     slices.Concat(a.Keep, b.Keep),
	}
	if min(a.Memory, b.Memory) == 0 && joined.Eviction != settings.NoEviction {
		joined.Memory = 0
	}
	return joined
}
