package stats

import (
	"slices"
	"time"

	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/shrink"
	"github.com/sublet/sublet/internal/telemetry/counter"
)

// A tenant that has no client, no keys and no trouble is forgotten once it has been idle for a while.
const (
	forgetAfter = 2 * time.Minute
	// forgetMany is for when over manyLoose of an app's tenants have no client and no keys.
	forgetMany = 2 * halfWindow
	manyLoose  = 10_000
	// keepDoubtful is for one that may yet turn out to have keys or a trouble.
	keepDoubtful = pastFade
	// forgetCrowded is for when room must be made for new tenants.
	forgetCrowded = 1500 * time.Millisecond
	// releaseFrom is how many namespaces are worth a collection of garbage, once most have gone.
	releaseFrom = 2048
)

// A tally is what only ever rises.
type tally struct {
	totals    counter.Totals
	stampedes uint64
}

func (t *tally) add(other *tally) {
	t.totals.Add(&other.totals)
	t.stampedes += other.stampedes
}

// subtract may wrap around, in a sum that is only shown with as much added.
func (t *tally) subtract(other *tally) {
	for i, n := range other.totals {
		t.totals[i] -= n
	}
	t.stampedes -= other.stampedes
}

func (agg *Aggregator) tally(ns *namespaceState) tally {
	return tally{agg.table.Read(ns.counters), ns.stampedes.Count}
}

// patience returns for how long a tenant may be idle, if there is room.
func (ns *namespaceState) patience(loose int) time.Duration {
	switch {
	case ns.uncounted || ns.pastMisses >= enoughToJudge/2:
		return keepDoubtful
	case loose > manyLoose:
		return forgetMany
	}
	return forgetAfter
}

// forgetIdle follows a sweep that has read the counters.
func (agg *Aggregator) forgetIdle() {
	agg.namespaces = shrink.Map(agg.namespaces, &agg.peak)
	peak := agg.peak
	for _, a := range agg.apps {
		agg.forgetIdleOf(a)
	}
	agg.detailed = slices.DeleteFunc(agg.detailed, func(ns *namespaceState) bool { return ns.detail == nil })
	agg.active = shrink.Slice(agg.active)
	agg.namespaces = shrink.Map(agg.namespaces, &agg.peak)
	agg.garbage = agg.garbage || (agg.peak < peak && peak >= releaseFrom)
}

// forgetIdleOf lets the tenants that are not held fill half of the room that the others leave. Past that, the oldest go early.
func (agg *Aggregator) forgetIdleOf(a *appState) {
	loose := len(a.namespaces) - a.held
	excess := loose - (counter.MaxTenants-a.held)/2
	a.namespaces = slices.DeleteFunc(a.namespaces, func(ns *namespaceState) bool {
		idle := agg.swept - ns.lastUsed
		if idle < forgetCrowded || (excess <= 0 && idle < ns.patience(loose)) {
			return false
		}
		if ns.counters.Held() || agg.troubled(ns) || !a.counters.Forget(ns.counters) {
			return false
		}
		agg.forget(ns)
		excess--
		return true
	})
	a.namespaces = shrink.Slice(a.namespaces)
}

// troubled is for a namespace with no keys, to which no limit can matter.
func (agg *Aggregator) troubled(ns *namespaceState) bool {
	if ns.window == nil && !ns.active && ns.finding == nil {
		return false
	}
	ns.read(&agg.snapshot)
	return ns.active || agg.symptoms.Severity(&agg.snapshot, &settings.Limits{}) > 0
}

// forget leaves a tenant's counts to its app.
func (agg *Aggregator) forget(ns *namespaceState) {
	last := agg.tally(ns)
	ns.app.forgotten.add(&last)
	ns.app.labels.leave(ns, &last)
	ns.detail = nil
	delete(agg.namespaces, ns.counters)
}
