// Package stats turns one process's counters and samples into rates, latencies,
// histories, hot keys, stampedes and troubles, in forms that add up across processes.
// It does no I/O, and knows of no other process.
package stats

import (
	"context"
	"hash/maphash"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sublet/sublet/internal/namespace/settings"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/retry"
	"github.com/sublet/sublet/internal/shrink"
	"github.com/sublet/sublet/internal/telemetry/counter"
	"github.com/sublet/sublet/internal/telemetry/stale"
	"github.com/sublet/sublet/internal/telemetry/units"
)

const (
	// tick is how often samples are taken in, and so how finely a recovery is timed.
	tick = 100 * time.Millisecond
	// maxMissing bounds the names of missing commands that are kept for an app.
	maxMissing = 32
)

// An Aggregator follows the namespaces of one process. It is safe for concurrent use.
type Aggregator struct {
	counters *counter.Registry
	sampler  *counter.Sampler
	table    counter.Table
	seed     maphash.Seed
	symptoms Symptoms

	mu         sync.Mutex
	limits     map[keyspace.Name]settings.AppLimits
	apps       map[keyspace.Name]*appState
	namespaces map[*counter.Set]*namespaceState
	peak       shrink.Peak       // of namespaces
	reads      stale.Reads       // of the apps that have events
	stale      []*namespaceState // that have a finding
	garbage    bool              // many have been forgotten
	snapshot   Snapshot          // space to reuse
	detailed   []*namespaceState
	active     []*namespaceState // whose detectors are looked at in each tick

	// By the sampler's clock: the last tick, the end of the last second, up to when the namespaces have
	// been swept, when their counters were last read, and when any was last stirred.
	ticked, ended, swept, lastRead, stirred time.Duration
	endedAt                                 time.Time
	second                                  int64 // that is under way
}

// An appState is its namespaces, and what is kept only for apps.
type appState struct {
	whole        namespaceState
	counters     *counter.App
	namespaces   []*namespaceState // its own keys' first
	held         int               // how many of those had clients or keys, at the last sweep
	forgotten    tally             // of the tenants that are no longer there
	leastSeconds float32           // that a TimeShare is of: half a window, once the process is that old
	labels       labels
	latency      Latencies
	missing      map[string]*MissingCommand
	unmatched    unmatched
	invalidates  bool
}

// Latencies are an app's since the process started, by BucketOf.
type Latencies struct {
	Counts  [Buckets]uint64
	Seconds float64
}

// A MissingCommand is a command that clients have sent, and the backend does not have.
type MissingCommand struct {
	Login   string    `json:"login"`
	Command string    `json:"command"`
	Calls   uint64    `json:"calls"`
	Last    time.Time `json:"last"`
}

// NewAggregator starts the sampling of the commands that counters count.
func NewAggregator(counters *counter.Registry) *Aggregator {
	return &Aggregator{
		counters: counters, sampler: counters.StartSampling(), table: counter.NewTable(), seed: maphash.MakeSeed(), symptoms: AllSymptoms(),
		apps: map[keyspace.Name]*appState{}, namespaces: map[*counter.Set]*namespaceState{}, second: time.Now().Unix(),
	}
}

// Configure names the apps that are in force. Any others are left out of lists.
func (agg *Aggregator) Configure(limits map[keyspace.Name]settings.AppLimits) {
	agg.mu.Lock()
	defer agg.mu.Unlock()
	agg.limits = limits
	for name, config := range limits {
		agg.app(name).invalidates = config.Invalidates
		clear(agg.app(name).unmatched) // The new config may match them.
	}
}

// SetUnmet says what the config asks for each app, and a backend does not give.
func (agg *Aggregator) SetUnmet(unmet map[keyspace.Name]string) {
	agg.mu.Lock()
	defer agg.mu.Unlock()
	for name := range agg.limits {
		agg.app(name).whole.unmet = unmet[name]
	}
}

// Run keeps the statistics up to date until ctx ends.
func (agg *Aggregator) Run(ctx context.Context) {
	timer := time.NewTimer(tick)
	defer timer.Stop()
	for arrived := (<-chan struct{})(nil); ; {
		select {
		case <-ctx.Done():
			return
		case <-arrived:
			agg.endRest(agg.sampler.Now())
			arrived = nil
			timer.Reset(min(tick, retry.UntilNext(time.Second)))
			continue
		case <-timer.C:
		}
		arrived = nil
		busy, garbage := agg.tick(time.Now(), agg.sampler.Now())
		if busy {
			timer.Reset(retry.UntilNext(tick))
		} else {
			arrived = agg.sampler.Arrived()
			timer.Reset(retry.UntilNext(time.Second))
		}
		if garbage { // An idle process would keep it for many minutes.
			go debug.FreeOSMemory()
		}
	}
}

// endRest starts a tick, after a time that needed none.
func (agg *Aggregator) endRest(now time.Duration) {
	agg.mu.Lock()
	defer agg.mu.Unlock()
	agg.ticked = now
}

// tick reports whether the next is needed even if no sample comes, and whether many tenants have been forgotten.
func (agg *Aggregator) tick(wall time.Time, now time.Duration) (busy, garbage bool) {
	agg.mu.Lock()
	defer agg.mu.Unlock()
	samples := agg.sampler.Take()
	if len(samples) > 0 {
		agg.catchUp()
	}
	for i := range samples {
		samples[i].Of = samples[i].Of.Current()
		agg.activate(agg.namespace(samples[i].Of))
	}
	for _, ns := range agg.active {
		hits, misses := ns.counters.Hits.Load(), ns.counters.Misses.Load()
		ns.recordStampede(ns.detector.look(agg.ticked, float64(hits-ns.hits), float64(misses-ns.misses)), wall.Add(-now))
		ns.hits, ns.misses = hits, misses
	}
	for i := range samples {
		agg.addSample(&samples[i], wall)
	}
	agg.active = slices.DeleteFunc(agg.active, func(ns *namespaceState) bool {
		ns.recordStampede(ns.detector.judge(agg.ticked, now), wall.Add(-now))
		ns.stampedes.Ongoing = ns.detector.ongoing(now).Seconds()
		if ns.detector.awaited == nil && ns.counters.AwaitsFill.Load() {
			ns.counters.AwaitsFill.Store(false)
		}
		ns.active = ns.detector.busy()
		return !ns.active
	})
	agg.ticked = now
	if wall.Unix() != agg.second {
		agg.endSecond(wall, now)
	}
	garbage, agg.garbage = agg.garbage, false
	return len(samples)+len(agg.active) > 0, garbage
}

func (agg *Aggregator) app(name keyspace.Name) *appState {
	a := agg.apps[name]
	if a == nil {
		a = &appState{counters: agg.counters.App(name), missing: map[string]*MissingCommand{}, unmatched: unmatched{}}
		a.labels.byTenant = map[string]*label{}
		a.whole = namespaceState{login: name.String(), app: a, uncounted: true, detail: &detail{since: agg.second}}
		agg.apps[name] = a
		agg.namespace(a.counters.Known(""))
	}
	return a
}

func (agg *Aggregator) namespace(c *counter.Set) *namespaceState {
	if ns := agg.namespaces[c]; ns != nil {
		return ns
	}
	a := agg.app(c.Name.AppName())
	if agg.namespaces[c] == nil { // A new app comes with a namespace for its own keys.
		ns := &namespaceState{login: c.Name.String(), counters: c, app: a, uncounted: true, woke: (agg.second + 1) * 1000, lastUsed: agg.ticked}
		agg.namespaces[c] = ns
		a.namespaces = append(a.namespaces, ns)
		if l := a.labels.byTenant[c.Name.Tenant]; l != nil {
			l.ns = ns
		}
	}
	return agg.namespaces[c]
}

// takeNew gives a namespace to each tenant that has got counters.
func (agg *Aggregator) takeNew(a *appState) {
	for _, c := range a.counters.TakeNew() {
		agg.namespace(c)
	}
}

func (agg *Aggregator) activate(ns *namespaceState) {
	if ns.detector == nil {
		ns.detector = new(detector)
	}
	if !ns.active {
		ns.active = true
		agg.active = append(agg.active, ns)
	}
}

// recordStampede notes a stampede's end, if there is one. The sampler's clock started at epoch.
func (ns *namespaceState) recordStampede(e *outcome, epoch time.Time) {
	if e != nil {
		ns.stampedes.Count++
		ns.stampedes.Last = &Stampede{
			Began: epoch.Add(e.began).UTC().Round(time.Millisecond), Seconds: e.took.Round(time.Millisecond).Seconds(),
			Recovered: e.recovered, Misses: uint64(e.misses),
		}
	}
}

func (agg *Aggregator) addSample(s *counter.Sample, wall time.Time) {
	ns, weight := agg.namespaces[s.Of], float32(s.Weight)
	whole := &ns.app.whole
	if ns.app.invalidates && s.Key != 0 && (s.Kind == counter.Sent || s.Kind == counter.Missed) {
		agg.reads.Note(s, &ns.shapes)
	}
	switch s.Kind {
	case counter.Invalidated:
		ns.addLag(s.Took, weight)
		whole.addLag(s.Took, weight)
	case counter.Sent, counter.Refused, counter.Failed:
		agg.giveDetail(ns)
		if ns.detail != nil {
			ns.detail.note(s, "", keyspace.Spelling{}, agg.seed)
		}
		whole.detail.note(s, s.Of.Name.Tenant, agg.limits[s.Of.Name.AppName()].Spelling, agg.seed)
	case counter.Answered, counter.Missed:
		if s.Kind == counter.Missed {
			ns.detector.missed(s.Key, s.At-s.Took, weight)
		} else {
			ns.detector.answered(s.At, s.Took, weight)
		}
		bucket := BucketOf(s.Took)
		ns.addLatency(bucket, weight)
		whole.addLatency(bucket, weight)
		ns.app.latency.Counts[bucket] += uint64(s.Weight)
		ns.app.latency.Seconds += s.Took.Seconds() * float64(weight)
	case counter.Filled:
		ns.detector.filled(s.Key, s.At)
	case counter.Lacking:
		ns.app.noteMissing(s, wall)
	case counter.Unmatched:
		ns.app.unmatched.note(s, wall)
	}
}

func (ns *namespaceState) addLatency(bucket int, weight float32) {
	ns.wake().halves[0].latency[bucket] += weight
	if d := ns.detail; d != nil {
		d.point.Latency[bucket] += weight
	}
}

func (a *appState) noteMissing(s *counter.Sample, wall time.Time) {
	name := s.Command
	if name == "" {
		name = strings.ToLower(string(s.Text()))
		// Of the commands that no supported server has, only a module's are not slips.
		module, verb, _ := strings.Cut(name, ".")
		if verb == "" || strings.Trim(verb, "abcdefghijklmnopqrstuvwxyz_") != "" || !slices.Contains([]string{"json", "ft", "ts", "bf", "cf", "cms", "topk", "tdigest", "graph"}, module) {
			return
		}
	}
	if a.missing[name] == nil {
		if len(a.missing) == maxMissing {
			return
		}
		a.missing[name] = &MissingCommand{Login: a.whole.login, Command: units.Escape(name)}
	}
	a.missing[name].Calls++
	a.missing[name].Last = wall.UTC()
}
