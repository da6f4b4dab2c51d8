package stats

import (
	"strconv"
	"time"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/telemetry/counter"
)

const (
	// MaxLabels is how many of an app's tenants have series of their own at a time.
	MaxLabels = 1000
	// A label that passes to another tenant makes new series, which Prometheus must store. So
	// MaxLabels may pass at once, and then one in each handOverEvery.
	handOverEvery = time.Hour / MaxLabels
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
	queued  bool            // in labels.vacant
	since   time.Duration   // when the tenant was last used, if it is forgotten
}

func (l *label) show(own tally) tally {
	own.add(&l.carried)
	for i := range own.totals {
		own.totals[i] -= l.skipped.totals[i]
	}
	own.stampedes -= l.skipped.stampedes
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

// makeRoom reports whether another tenant can have a label. It may retire one of a forgotten tenant.
func (all *labels) makeRoom(now time.Duration) bool {
	if len(all.byTenant) <= MaxLabels { // The app's own keys have one too.
		return true
	}
	for len(all.vacant) > 0 && all.vacant[0].ns != nil {
		all.vacant[0].queued = false
		all.vacant = all.vacant[1:]
	}
	if len(all.vacant) == 0 || now-all.vacant[0].since < forgetMany || all.budget >= now+MaxLabels*handOverEvery {
		return false
	}
	l := all.vacant[0]
	all.vacant = all.vacant[1:]
	all.budget = max(all.budget, now) + handOverEvery
	all.retired.add(new(l.show(tally{})))
	all.generation++
	delete(all.byTenant, l.tenant)
	return true
}

// of returns a namespace's label, which it is given if it is in use and there is room, or nil.
func (all *labels) of(ns *namespaceState, own *tally, now time.Duration) *label {
	tenant := ns.counters.Name.Tenant
	l := all.byTenant[tenant]
	if l != nil || tenant == counter.Other {
		return l
	}
	fading := !ns.counters.Held() && now-ns.lastUsed > halfWindow
	if (fading && ns.exported) || !all.makeRoom(now) {
		return nil
	}
	l = &label{tenant: tenant, ns: ns}
	if ns.exported {
		l.skipped = *own
		all.other.add(own)
	}
	all.byTenant[tenant] = l
	return l
}

// An Export is what Prometheus needs of an app.
type Export struct {
	Latencies Latencies
	// Labelled has a reading for each value of the label for the tenant.
	Labelled []*Reading
	Tenants  int
	// Troubled counts tenants by the reason of their trouble. An app without tenants counts as one.
	Troubled map[string]int
}

// A Reading is what one value of the label for the tenant stands for.
type Reading struct {
	Tenant                string
	Totals                counter.Totals
	Clients, Memory, Keys int64
	Uncounted             bool // as in Snapshot
	Latency               Histogram
	Stampedes             Stampedes
}

func newReading(tenant string, t tally) *Reading {
	return &Reading{Tenant: tenant, Totals: t.totals, Stampedes: Stampedes{Count: t.stampedes}}
}

// addState adds all but the tally.
func (r *Reading) addState(ns *namespaceState, f *Snapshot, counted time.Time) {
	r.Clients += ns.counters.Clients.Load()
	r.Memory += ns.counters.Memory.Load()
	r.Keys += ns.counters.Keys.Load()
	r.Uncounted = r.Uncounted || counted.UnixMilli() < ns.woke
	r.Latency.Add(&f.Latency, 1)
	r.Stampedes.Add(&Stampedes{Ongoing: f.Stampedes.Ongoing, Last: f.Stampedes.Last})
}

// Export returns an app's figures, with its counters as they are now.
func (agg *Aggregator) Export(name keyspace.Name) Export {
	agg.lockCaughtUp()
	defer agg.mu.Unlock()
	a := agg.app(name)
	agg.takeNew(a)
	e := Export{Latencies: a.latency, Tenants: a.counters.Tenants(), Troubled: map[string]int{}}
	counted, _ := a.counters.Counted()
	config := agg.limits[name]
	usual := config.Of(counter.Other)
	other, others, unlabelled := &Reading{Tenant: counter.Other}, tally{}, false
	var f Snapshot
	for _, ns := range a.namespaces {
		ns.read(&f)
		own := agg.tally(ns)
		if l := a.labels.of(ns, &own, agg.ticked); l != nil {
			r := newReading(l.tenant, l.show(own))
			r.addState(ns, &f, counted)
			e.Labelled = append(e.Labelled, r)
		} else {
			others.add(&own)
			other.addState(ns, &f, counted)
			unlabelled = true
		}
		ns.exported = true
		limits := &usual
		if config.SetApart(ns.counters.Name.Tenant) || ns == a.namespaces[0] {
			limits = new(config.Of(ns.counters.Name.Tenant))
		}
		for _, s := range agg.symptoms {
			if s.Shows(&f, limits) {
				e.Troubled[s.Reason]++
			}
		}
	}
	others.add(&a.labels.other)
	if unlabelled || others != (tally{}) {
		other.Totals, other.Stampedes.Count = others.totals, others.stampedes
		e.Labelled = append(e.Labelled, other)
	}
	e.Labelled = a.labels.appendForgotten(e.Labelled)
	return e
}

func (all *labels) appendForgotten(readings []*Reading) []*Reading {
	for _, l := range all.vacant {
		if l.ns == nil {
			readings = append(readings, newReading(l.tenant, l.show(tally{})))
		}
	}
	if all.generation > 0 {
		readings = append(readings, newReading("(forgotten "+strconv.Itoa(all.generation)+")", all.retired))
	}
	return readings
}
