package stats

import (
	"strconv"
	"time"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/telemetry/counter"
)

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
	Latency, Lags         Histogram
	Stale                 bool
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
	r.Lags.Add(&f.Lags, 1)
	r.Stale = r.Stale || ns.finding != nil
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
	a.labels.assign(agg.claims(a, name, e.Troubled), agg.tally, agg.ticked)
	other, others, unlabelled := &Reading{Tenant: counter.Other}, tally{}, false
	var f Snapshot
	for _, ns := range a.namespaces {
		ns.read(&f)
		own := agg.tally(ns)
		if l := a.labels.byTenant[ns.counters.Name.Tenant]; l != nil {
			l.shown = l.show(own)
			r := newReading(l.tenant, l.shown)
			r.addState(ns, &f, counted)
			e.Labelled = append(e.Labelled, r)
		} else {
			others.add(&own)
			other.addState(ns, &f, counted)
			unlabelled = true
		}
		ns.exported = true
	}
	others.add(&a.labels.other)
	if unlabelled || others != (tally{}) {
		other.Totals, other.Stampedes.Count = others.totals, others.stampedes
		e.Labelled = append(e.Labelled, other)
	}
	e.Labelled = a.labels.appendForgotten(e.Labelled)
	return e
}

// claims returns one for each of an app's namespaces, and counts their troubles by reason.
func (agg *Aggregator) claims(a *appState, name keyspace.Name, troubled map[string]int) []claim {
	config := agg.limits[name]
	usual := config.Of(counter.Other)
	claims := make([]claim, len(a.namespaces))
	var f Snapshot
	for i, ns := range a.namespaces {
		ns.read(&f)
		c, tenant, limits := claim{ns: ns, rate: f.Rates[counter.Commands]}, ns.counters.Name.Tenant, &usual
		if config.SetApart(tenant) || tenant == "" {
			limits = new(config.Of(tenant))
		}
		if ns.counters.Held() || agg.ticked-ns.lastUsed <= halfWindow {
			c.rank = rankWell
		}
		for _, s := range agg.symptoms {
			if s.Shows(&f, limits) {
				troubled[s.Reason]++
				c.rank = rankTroubled
			}
		}
		if _, listed := config.Overrides[tenant]; listed || tenant == "" {
			c.rank = rankListed
		}
		claims[i] = c
	}
	return claims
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
