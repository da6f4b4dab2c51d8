package quota

import (
	"math"
	"time"
)

// marks are the levels of memory that several namespaces share.
type marks struct {
	// Above soft, those who hold more than their fair share give way. Some cannot,
	// as they have nothing to evict, so above firm all must. Writes wait at hard.
	soft, firm, hard int64
}

// poolMarks are for an app's limit, which its tenants share.
func poolMarks(limit int64) marks { return marks{limit - limit/16, limit, limit + limit/16} }

// backendMarks leave room below maxmemory for what no estimate foresees, such as
// a hash table that doubles.
func backendMarks(maxmemory int64) marks {
	gap := min(maxmemory*15/100, 256<<20+maxmemory*3/100)
	return marks{maxmemory - gap, maxmemory - gap*7/10, maxmemory - gap*4/10}
}

// room returns how much may be written before the next round. More lets writes go
// on while a round runs. But if some writers cannot give way it is little near
// soft, so that they leave room for the others.
func (m marks) room(used int64, allEvict bool) int64 {
	ahead := (m.hard - m.soft) / 4
	if allEvict {
		ahead *= 3
	}
	return max(min(m.hard-used, max(m.soft-used, 0)+ahead), 0)
}

const unbounded = math.MaxInt64

// A claim is what one app or tenant holds or wants, and the part that it cannot give up.
type claim struct{ size, floor int64 }

// level returns the highest level such that the claims, each cut down to it, fit
// in capacity. Whoever holds less than that keeps all, and leaves the rest to the others.
func level(claims []claim, capacity int64, floors bool) int64 {
	fits := func(level int64) bool {
		var total int64
		for _, c := range claims {
			held := min(c.size, level)
			if floors {
				held = max(held, c.floor)
			}
			total += held
		}
		return total <= capacity
	}
	if fits(unbounded) {
		return unbounded
	}
	low, high := int64(0), int64(0)
	for _, c := range claims {
		high = max(high, c.size)
	}
	for high-low > max(high>>12, 1) {
		if middle := (low + high) / 2; fits(middle) {
			low = middle
		} else {
			high = middle
		}
	}
	return low
}

// foreign estimates the backend's memory that is no app's keys. Buffers come and
// go, and must evict nothing, so it is the least seen over the last moments.
type foreign struct {
	least [2]int64
	since time.Time
}

const foreignWindow = 250 * time.Millisecond

func (f *foreign) observe(now time.Time, bytes int64) int64 {
	switch {
	case f.since.IsZero():
		f.least, f.since = [2]int64{0, bytes}, now
	case now.Sub(f.since) > foreignWindow:
		f.least, f.since = [2]int64{f.least[1], bytes}, now
	default:
		f.least[1] = min(f.least[1], bytes)
	}
	return min(f.least[0], f.least[1])
}

// share sets each app's ceiling: the most that any one of its accounts may hold.
// Shares go among apps first, and then among each app's tenants.
func (l *leader) share(foreign int64) {
	soft, firm := int64(unbounded), int64(unbounded)
	if m := backendMarks(l.maxmemory); l.maxmemory > 0 && l.allTracked() {
		l.claims = l.claims[:0]
		for _, a := range l.apps {
			l.claims = append(l.claims, claim{a.bytes + a.wanted, a.stuck})
		}
		soft, firm = level(l.claims, m.soft-foreign, false), level(l.claims, m.firm-foreign, true)
		if soft != unbounded { // An app that is over its share must leave some of the rest to the others.
			firm = min(firm, soft+(m.firm-m.soft)/2)
		}
	}
	for _, a := range l.apps {
		ceiling := l.ceiling(a, soft, firm, false)
		if m := poolMarks(a.pool); a.pool > 0 {
			ceiling = min(ceiling, l.ceiling(a, m.soft, m.firm, true))
		}
		if ceiling == unbounded {
			ceiling = 0
		}
		a.changed, a.ceiling = a.changed || ceiling != a.ceiling, ceiling
	}
}

// ceiling returns the level at which an app's accounts fit some marks, or unbounded.
// With everywhere, those on a Cluster's other nodes must fit too.
func (l *leader) ceiling(a *app, soft, firm int64, everywhere bool) int64 {
	total := a.bytes + a.wanted
	if everywhere {
		total += a.elsewhere
	}
	if a.coverage != tracked || total <= min(soft, firm) {
		return unbounded
	}
	l.claims = l.claims[:0]
	for _, acct := range a.list {
		l.claims = append(l.claims, claim{acct.bytes + acct.want, acct.stuckBytes})
	}
	if everywhere {
		l.book.Elsewhere(a.name, func(_ string, bytes int64, stuck bool) {
			if l.claims = append(l.claims, claim{size: bytes}); stuck {
				l.claims[len(l.claims)-1].floor = bytes
			}
		})
	}
	return max(min(level(l.claims, soft, false), level(l.claims, firm, true)), 1)
}

func (l *leader) allTracked() bool {
	for _, a := range l.apps {
		if a.coverage != tracked {
			return false
		}
	}
	return true
}
