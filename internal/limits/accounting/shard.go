package accounting

import (
	"errors"
	"slices"
	"time"

	"github.com/sublet/sublet/internal/limits/share"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/redis/hashslot"
)

// On a Cluster each primary has a leader and a ledger of its own. A limit that
// spans them, as an app's does its tenants, is kept by what each leader sees of the
// others' grants.

// recheckAfter is how long a node's slots must have stayed the same before its ledger is checked.
const recheckAfter = time.Second

var errNoSlots = errors.New("the node has no slots yet")

// localTag returns what puts a record on a node.
func localTag(node Node) (string, error) {
	if !node.Clustered() {
		return "", nil
	}
	slot := node.Slot()
	if slot < 0 {
		return "", errNoSlots
	}
	return ":" + hashslot.Tag(slot), nil
}

// followSlots has all keys looked at again once slots have come or gone: a key that
// is still being imported cannot be measured, and one that has left may do so unannounced.
func (l *leader) followSlots() {
	if ranges := l.node.Ranges(); ranges != l.ranges {
		l.ranges, l.recheckAt = ranges, time.Now().Add(recheckAfter)
	}
	if l.recheckAt.IsZero() || time.Now().Before(l.recheckAt) {
		return
	}
	l.recheckAt = time.Time{}
	l.recheck.left = l.ledger.top
	if len(l.followed) > 0 {
		l.startBuild()
	}
}

// spans reports whether a limit of the app's is shared with other nodes.
func (a *app) spans() bool { return a.pool > 0 || (a.spread && a.configs[0].BoundsMemory()) }

// othersChanged reports whether the other nodes hold more or less of such an app than in the last round.
func (l *leader) othersChanged() bool {
	for _, a := range l.apps {
		if l.controller.Shards() > 1 && a.spans() && l.controller.BytesElsewhere(a.name) != a.elsewhere {
			return true
		}
	}
	return false
}

// weighOthers takes in what the other nodes hold.
func (l *leader) weighOthers() {
	shards := l.controller.Shards()
	for _, a := range l.apps {
		if shards == 1 || !a.spans() {
			continue
		}
		elsewhere := l.controller.BytesElsewhere(a.name)
		a.changed = a.changed || elsewhere != a.elsewhere
		a.elsewhere = elsewhere
		if !a.spread {
			continue
		}
		held := map[string]int64{}
		l.controller.Elsewhere(a.name, func(tenant string, bytes int64, _ bool) { held[tenant] += bytes })
		for _, acct := range a.list {
			if part := partOf(acct.whole, acct.held.Size, held[acct.name.Tenant], shards, acct.limits.Eviction); part != acct.limits.Memory {
				acct.limits.Memory = part
				l.note(acct)
			}
		}
	}
}

// addElsewhere adds to an app's claims those on the other nodes.
func (l *leader) addElsewhere(a *app, claims *share.App) {
	if a.elsewhere == 0 || claims.Total().Size+a.elsewhere <= share.PoolMarks(a.pool).Soft {
		return
	}
	each := slices.Clone(claims.Each())
	l.controller.Elsewhere(a.name, func(tenant string, bytes int64, stuck bool) {
		claim := share.Claim{Size: bytes}
		if stuck {
			claim.Fixed = bytes
		}
		if tenant == "" {
			claims.Own = claims.Own.Add(claim)
			return
		}
		claims.Tenants = claims.Tenants.Add(claim)
		each = append(each, claim)
	})
	claims.Each = func() []share.Claim { return each }
}

// partOf returns one node's part of a spread namespace's limit. Each node may fill
// only its share of the room that is left, since all may at once. Where keys can be
// evicted, each may also have an equal part, for which the others then give way.
func partOf(whole, here, elsewhere, shards int64, eviction settings.Eviction) int64 {
	if whole == 0 {
		return 0
	}
	part := whole - elsewhere
	if room := part - here; room > 0 {
		part = here + (room+shards-1)/shards
	}
	if eviction != settings.NoEviction {
		part = max(part, whole/shards)
	}
	return max(part, 2)
}
