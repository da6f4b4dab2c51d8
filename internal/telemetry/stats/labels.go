package stats

import (
	"cmp"
	"slices"
	"time"

	"github.com/sublet/sublet/internal/telemetry/counter"
)

const (
	// MaxLabels is how many of an app's tenants have series of their own at a time.
	MaxLabels = 1000
	// A label that passes to another tenant makes new series, which Prometheus must store. So
	// MaxLabels may pass at once, and then one in each handOverEvery.
	handOverEvery = time.Hour / MaxLabels
	// A tenant takes the label of one that is as well as itself only if it has busierBy times its commands, and
	// busierAtLeast more a second. Otherwise two that are alike would take turns.
	busierBy, busierAtLeast = 2, 1
)

// labels say which series each of an app's tenants counts in. No series ever falls, nor does
// their sum, and no count rises in a second series when a tenant changes from one to another.
type labels struct {
	byTenant map[string]*label
	vacant   []*label      // of forgotten tenants, the oldest first; some may have come back
	budget   time.Duration // by the sampler's clock, when the hand-overs so far will have been earned

	// other is what counter.Other has shown of tenants that are no longer in it.
	other tally
	// retired is what was shown under labels that have passed on. It would count as an increase in any
	// series that exists, so each change starts another, by its generation.
	retired    tally
	generation int
}

// A label's series show its tenant's tally, plus what it has carried over.
type label struct {
	tenant  string
	ns      *namespaceState // nil while the tenant is forgotten
	carried tally           // from before it was last forgotten
	skipped tally           // what it had counted in counter.Other before it got the label
	shown   tally           // in the last Export
	queued  bool            // in labels.vacant
	since   time.Duration   // when the tenant was last used, if it is forgotten
}

func (l *label) show(own tally) tally {
	own.add(&l.carried)
	own.subtract(&l.skipped)
	return own
}

// leave takes the last tally of a tenant that has been forgotten.
func (all *labels) leave(ns *namespaceState, last *tally) {
	l := all.byTenant[ns.counters.Name.Tenant]
	if l == nil {
		all.other.add(last)
		return
	}
	l.carried.add(last)
	l.ns, l.since = nil, ns.lastUsed
	if !l.queued {
		l.queued = true
		all.vacant = append(all.vacant, l)
	}
}

// A claim is how much a tenant needs a label.
type claim struct {
	ns   *namespaceState
	rank rank
	rate float32 // of commands
}

type rank int

const (
	rankFading rank = iota // about to be forgotten
	rankWell
	rankTroubled
	rankListed // in the config; the app's own keys too
)

func (c claim) compare(other claim) int {
	return cmp.Or(cmp.Compare(c.rank, other.rank), cmp.Compare(c.rate, other.rate))
}

func (c claim) beats(holder claim) bool {
	if c.rank == holder.rank || c.rank == rankWell {
		return c.rank >= holder.rank && c.rate > busierBy*holder.rate+busierAtLeast
	}
	return c.rank > holder.rank
}

// assign gives labels to the strongest claims: free ones, then those of forgotten tenants, and then those of the weakest holders.
func (all *labels) assign(claims []claim, tallyOf func(*namespaceState) tally, now time.Duration) {
	var holders, others []claim
	for _, c := range claims {
		if tenant := c.ns.counters.Name.Tenant; all.byTenant[tenant] != nil {
			holders = append(holders, c)
		} else if tenant != counter.Other && (c.rank > rankFading || !c.ns.exported) {
			others = append(others, c)
		}
	}
	slices.SortStableFunc(holders, claim.compare)
	slices.SortStableFunc(others, func(a, b claim) int { return b.compare(a) })
	for _, c := range others {
		if len(all.byTenant) > MaxLabels { // The app's own keys have one too.
			if !all.mayHandOver(c.rank, now) {
				return
			}
			l := all.takeVacant(c.rank, now)
			if l == nil && len(holders) > 0 && c.beats(holders[0]) {
				l = all.byTenant[holders[0].ns.counters.Name.Tenant]
				holders = holders[1:]
			}
			if l == nil {
				return
			}
			all.retire(l, tallyOf, now)
		}
		all.give(c.ns, tallyOf(c.ns))
	}
}

// mayHandOver keeps a reserve, so that tenants who come and go cannot leave none for one in trouble.
func (all *labels) mayHandOver(r rank, now time.Duration) bool {
	burst := MaxLabels * handOverEvery
	if r >= rankTroubled {
		burst += burst / 4
	}
	return all.budget < now+burst
}

// takeVacant returns the label of the tenant that was forgotten first, if it may pass on, or nil.
func (all *labels) takeVacant(r rank, now time.Duration) *label {
	for len(all.vacant) > 0 && all.vacant[0].ns != nil {
		all.vacant[0].queued = false
		all.vacant = all.vacant[1:]
	}
	if len(all.vacant) == 0 || (r < rankTroubled && now-all.vacant[0].since < forgetMany) {
		return nil
	}
	l := all.vacant[0]
	all.vacant = all.vacant[1:]
	return l
}

// retire ends a label's series. A tenant that is still there counts in counter.Other from the last Export on.
func (all *labels) retire(l *label, tallyOf func(*namespaceState) tally, now time.Duration) {
	if l.ns == nil {
		all.retired.add(new(l.show(tally{})))
	} else {
		own := tallyOf(l.ns)
		all.retired.add(&l.shown)
		all.other.add(new(l.show(own)))
		all.other.subtract(&l.shown)
		all.other.subtract(&own) // Each Export adds it again.
	}
	all.budget = max(all.budget, now) + handOverEvery
	all.generation++
	delete(all.byTenant, l.tenant)
}

func (all *labels) give(ns *namespaceState, own tally) {
	l := &label{tenant: ns.counters.Name.Tenant, ns: ns}
	if ns.exported {
		l.skipped = own
		all.other.add(&own)
	}
	all.byTenant[l.tenant] = l
}
