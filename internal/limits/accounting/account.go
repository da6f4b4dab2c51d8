package accounting

import (
	"time"

	"github.com/sublet/sublet/internal/limits/share"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/shrink"
)

// totals are what an account adds to its app's figures.
type totals struct {
	held    share.Claim // measured: its keys and its overhead
	claim   share.Claim // with what it is believed to hold beyond that
	pending int64       // at most so much has yet to be measured
}

func (t *totals) add(other totals, sign int64) {
	t.held = t.held.Add(share.Claim{Size: sign * other.held.Size, Fixed: sign * other.held.Fixed})
	t.claim = t.claim.Add(share.Claim{Size: sign * other.claim.Size, Fixed: sign * other.claim.Fixed})
	t.pending += sign * other.pending
}

// An account is a tenant's keys, or those of an app that belong to no tenant.
type account struct {
	app    *app
	name   keyspace.Name
	prefix keyspace.Prefix // of database 0
	index  uint32          // in leader.accounts
	place  int             // in app.list
	limits settings.Limits
	whole  int64 // its limit on memory, of which limits has this node's part

	queue       queue
	bytes, keys int64
	fixed       int64               // the part of bytes that may not be evicted
	entries     int                 // in the ledger
	overheads   map[string]overhead // by gateway
	totals

	// dirty are the keys that wait to be measured, and inDoubt is what they took before.
	dirty   []id
	inDoubt int64
	churn   churn
	// unsure are the large collections that have changed since they were last sampled deeply.
	unsure    map[id]struct{}
	urgent    bool // one of them has changed much
	settledAt time.Time
	// unsettled is what has been written to any of those. Of that, unexplained is how much the backend has grown.
	unsettled, unexplained int64
	suspicion
	unnamed unnamed
	sample  sample // while its app is being built

	// From one round to the next.
	changed  bool
	growth   growth
	vanished int
	want     want
	refused  bool
	runCost  int64
}

// An overhead is one gateway's figures of an account's memory that is not keys.
type overhead struct{ held, stored int64 }

// overhead returns what the account is charged beyond its keys. Under a small limit that leaves it room for keys.
func (a *account) overhead() int64 {
	var held, stored int64
	for _, o := range a.overheads {
		held += o.held
		stored = max(stored, o.stored)
	}
	if a.whole > 0 {
		return min(held+stored, a.whole/4)
	}
	return held + stored
}

// stuck reports whether the account has nothing that may be evicted.
func (a *account) stuck() bool {
	switch {
	case a.app.coverage == counted:
		return false
	case a.limits.Eviction == settings.NoEviction:
		return true
	}
	return a.app.coverage == tracked && a.fixed == a.bytes
}

// sum returns the account's totals.
func (a *account) sum(scanned float64) totals {
	overhead := a.overhead()
	t := totals{held: share.Claim{Size: a.bytes + overhead, Fixed: a.fixed + overhead}}
	t.pending = a.unsettled + a.suspected + a.unnamed.bytes
	t.claim = t.held
	t.claim.Size += a.unseen(scanned) + a.unexplained + a.suspected + a.unnamed.bytes
	if a.limits.Eviction == settings.NoEviction {
		t.claim.Fixed = t.claim.Size
	}
	return t
}

// unseen returns how much the account holds at least, beyond what a ledger that is being built has yet.
func (a *account) unseen(scanned float64) int64 {
	if a.app.coverage != building {
		return 0
	}
	return a.sample.toCome(scanned)
}

func (l *leader) account(a *app, tenant []byte) *account {
	if acct := a.accounts[string(tenant)]; acct != nil {
		return acct
	}
	acct := &account{app: a, name: a.name, index: uint32(len(l.accounts)), place: len(a.list)}
	acct.name.Tenant = string(tenant)
	acct.prefix = a.configs[0].Space(acct.name).Prefix(0)
	acct.limits = l.limitsOf(acct)
	if last := len(l.vacant) - 1; last >= 0 {
		acct.index, l.vacant = l.vacant[last], l.vacant[:last]
		l.accounts[acct.index] = acct
	} else {
		l.accounts = append(l.accounts, acct)
	}
	a.accounts[acct.name.Tenant] = acct
	a.list = append(a.list, acct)
	return acct
}

// closeIfEmpty forgets an account that holds nothing.
func (l *leader) closeIfEmpty(acct *account) {
	if acct.keys > 0 || acct.entries > 0 || len(acct.overheads) > 0 || acct.unnamed.writes() > 0 {
		return
	}
	a, last := acct.app, len(acct.app.list)-1
	a.add(acct.totals, -1)
	a.list[acct.place], a.list[last].place = a.list[last], acct.place
	a.list[last], a.list = nil, a.list[:last]
	a.list = shrink.Slice(a.list)
	a.accounts = shrink.Map(a.accounts, &a.peak)
	delete(a.accounts, acct.name.Tenant)
	l.vacate(acct)
}

func (l *leader) vacate(acct *account) {
	l.accounts[acct.index] = nil
	l.vacant = append(l.vacant, acct.index)
	delete(l.behind, acct)
	delete(l.suspects, acct)
	delete(l.sweep.writers, acct)
}

// note brings an account's totals up to date, and has the next grant carry it.
func (l *leader) note(acct *account) {
	acct.app.add(acct.totals, -1)
	acct.totals = acct.sum(l.build.scanned)
	acct.app.add(acct.totals, 1)
	if !acct.changed {
		acct.changed = true
		l.changed = append(l.changed, acct)
	}
}

// held returns the memory of all apps.
func (l *leader) held() (bytes int64) {
	for _, a := range l.apps {
		bytes += a.held.Size
	}
	return bytes
}
