package stats

import (
	"fmt"
	"strings"
	"time"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/telemetry/stale"
	"github.com/sublet/sublet/internal/telemetry/units"
)

// lagScale makes a Histogram of lags reach from 1 ms to 12 minutes.
const lagScale = 40

func (ns *namespaceState) addLag(lag time.Duration, weight float32) {
	half := &ns.wake().halves[0]
	if half.lags == nil {
		half.lags = new(Histogram)
	}
	half.lags[BucketOf(lag/lagScale)] += weight
}

// LagP99 returns the p99 of some lags in seconds, or 0 if there are none.
func LagP99(lags *Histogram) float64 { return lags.Quantile(0.99) * lagScale }

// Sight answers a worker's probes.
func (agg *Aggregator) Sight(probes []stale.Probe) []stale.Sighting {
	agg.mu.Lock()
	defer agg.mu.Unlock()
	return agg.reads.Answer(probes, agg.sampler.Now(), func(name keyspace.Name) *stale.Shapes {
		a := agg.apps[name.AppName()]
		if a == nil {
			return nil
		}
		if ns := agg.namespaces[a.counters.Known(name.Tenant)]; ns != nil {
			return &ns.shapes
		}
		return nil
	})
}

// SetStale says which namespaces are stale now, in place of those that were.
func (agg *Aggregator) SetStale(findings map[keyspace.Name]stale.Finding) {
	agg.mu.Lock()
	defer agg.mu.Unlock()
	for _, ns := range agg.stale {
		ns.finding = nil
	}
	agg.stale = nil
	for name, finding := range findings {
		a := agg.app(name.AppName())
		of := []*namespaceState{agg.namespace(a.counters.Tenant([]byte(name.Tenant)))}
		if name.Tenant == "" {
			of = append(of, &a.whole)
		}
		for _, ns := range of {
			ns.finding = &finding
		}
		agg.stale = append(agg.stale, of...)
	}
}

// Stale returns up to n of the findings, by login.
func (agg *Aggregator) Stale(n int) map[string]stale.Finding {
	agg.mu.Lock()
	defer agg.mu.Unlock()
	var matches []Match
	all := map[string]*stale.Finding{}
	for _, ns := range agg.stale {
		matches = append(matches, Match{Login: ns.login})
		all[ns.login] = ns.finding
	}
	first := map[string]stale.Finding{}
	for _, m := range Best(matches, n) { // By name, so that each call gives the same.
		first[m.Login] = *all[m.Login]
	}
	return first
}

// DescribeStale puts a finding in words.
func DescribeStale(f *stale.Finding) string {
	var parts []string
	if f.Tried != "" {
		parts = append(parts, fmt.Sprintf("events try %s, but it reads %s", f.Tried, f.Read))
	}
	if f.Waited > 0 {
		parts = append(parts, "its events have waited for "+units.Duration(f.Waited))
	}
	return "stale: " + strings.Join(parts, "; ")
}

// FixStale says what to do about a finding.
func FixStale(f *stale.Finding) string {
	var parts []string
	if f.Tried != "" {
		parts = append(parts, fmt.Sprintf("The rule `%s` keeps deleting nothing. Make its `keys` and `db` those that the app reads, without the tenant's prefix, "+
			"and delete what is stale with `sublet purge LOGIN PATTERN`. If the key that is read holds something else, such as a count, this is a false alarm: "+
			"sublet cannot tell that from a renamed key. It ends once the app reads the rule's own keys, or you add that key to the rule, which then deletes it too.", f.Rule))
	}
	if f.Waited > 0 {
		parts = append(parts, "Check that a worker runs, and that its shard or backend answers: the events are then applied.")
	}
	if f.Cause != "" {
		parts = append(parts, "Cause: "+f.Cause)
	}
	return strings.Join(parts, " ")
}
