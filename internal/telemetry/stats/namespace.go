package stats

import (
	"math"
	"math/bits"
	"time"

	"github.com/sublet/sublet/internal/telemetry/counter"
	"github.com/sublet/sublet/internal/telemetry/stale"
)

const (
	// samplesPerSecond is the most that one namespace gives.
	samplesPerSecond = 512
	halfWindow       = 30 * time.Second
	paceFade         = 2 * time.Second
	pastFade         = 15 * time.Minute
)

// A namespaceState is what is kept of every namespace: of one tenant, of the keys of an app
// that are no tenant's, or of an app as a whole.
type namespaceState struct {
	unmet string // only of a whole app

	login    string
	counters *counter.Set // nil for an app as a whole
	app      *appState

	totals                 counter.Totals // as of the last sweep
	pastHits, pastMisses   float32
	clients                int64
	memory, keys           int64
	sweptMemory, sweptKeys int64 // as advance last saw them
	uncounted              bool
	woke                   int64         // when it last ceased to be idle, in Unix milliseconds
	lastUsed               time.Duration // by the sampler's clock
	exported               bool          // an Export has had it
	window                 *window       // nil while it is idle
	detail                 *detail       // nil unless it is among the few that have one

	detector     *detector
	hits, misses uint64 // that the detector has been given
	active       bool   // in Aggregator.active
	stampedes    Stampedes

	shapes  stale.Shapes
	finding *stale.Finding // nil unless it is stale
}

// A window holds the half minute that is under way, and the one before.
type window struct {
	halves [2]windowHalf
	pace   float32
}

type windowHalf struct {
	counts  counter.Counts
	latency Histogram
	lags    *Histogram // nil without events; see lagScale
	seconds float32

	grown    int64 // bytes, which may be negative
	mostKeys int64
}

func (ns *namespaceState) wake() *window {
	if ns.window == nil {
		ns.window = new(window)
	}
	return ns.window
}

func fade(elapsed, over time.Duration) float32 {
	return float32(math.Exp(-elapsed.Seconds() / over.Seconds()))
}

// A sweepStep is the time between two sweeps, with what follows from it.
type sweepStep struct {
	second                         int64 // the one that has just ended
	at                             int64 // in Unix milliseconds
	counted                        int64 // likewise: up to when the keys of the app at hand have been counted
	seconds                        float32
	keepPace, keepPast, keepSketch float32
}

func newSweepStep(wall time.Time, elapsed time.Duration) sweepStep {
	return sweepStep{wall.Unix() - 1, wall.UnixMilli(), 0, float32(elapsed.Seconds()), fade(elapsed, paceFade), fade(elapsed, pastFade), fade(elapsed, sketchFade)}
}

// advance takes the namespace's totals as they are now.
func (ns *namespaceState) advance(totals *counter.Totals, s *sweepStep) {
	ns.pastHits, ns.pastMisses = ns.pastHits*s.keepPast, ns.pastMisses*s.keepPast
	var counts counter.Counts
	if *totals != ns.totals {
		counts = totals.Since(&ns.totals)
		ns.totals = *totals
		ns.wake()
	}
	if w := ns.window; w != nil {
		if w.halves[0].seconds+w.halves[1].seconds == 0 {
			ns.woke = s.at
		}
		w.halves[0].grown += ns.memory - ns.sweptMemory
		w.halves[0].mostKeys = max(w.halves[0].mostKeys, ns.keys, ns.sweptKeys)
		ns.pastHits, ns.pastMisses = ns.pastHits+counts[counter.Hits], ns.pastMisses+counts[counter.Misses]
		if !w.advance(&counts, s) {
			ns.window = nil
		}
		if ns.counters != nil {
			if want := uint32(bits.Len(uint(counts[counter.Commands] / s.seconds / samplesPerSecond))); ns.counters.Thinning.Load() != want {
				ns.counters.Thinning.Store(want)
			}
		}
	}
	ns.sweptMemory, ns.sweptKeys = ns.memory, ns.keys
	if ns.counters != nil {
		ns.uncounted = s.counted < ns.woke
	}
	if ns.detail != nil {
		size := Snapshot{Memory: ns.memory, Keys: ns.keys, Uncounted: ns.uncounted}
		ns.detail.advance(&counts, size.KnownMemory(), s)
	}
}

// advance reports whether anything has happened in the window.
func (w *window) advance(counts *counter.Counts, s *sweepStep) bool {
	now, keep := &w.halves[0], s.keepPace
	if now.seconds+w.halves[1].seconds == 0 {
		keep = 0
	}
	w.pace = w.pace*keep + counts[counter.Commands]/s.seconds*(1-keep)
	if w.pace < 0.01 {
		w.pace = 0
	}
	now.counts.Add(counts, 1)
	now.seconds += s.seconds
	if now.seconds < float32(halfWindow.Seconds()) {
		return true
	}
	w.halves = [2]windowHalf{1: *now}
	return w.halves[1].counts != counter.Counts{}
}

// read fills in the namespace's snapshot as of the last sweep.
func (ns *namespaceState) read(f *Snapshot) {
	*f = Snapshot{
		Totals: ns.totals, PastHits: ns.pastHits, PastMisses: ns.pastMisses,
		Clients: ns.clients, Memory: ns.memory, Keys: ns.keys, Uncounted: ns.uncounted, Stampedes: ns.stampedes, Unmet: ns.unmet,
	}
	if ns.finding != nil {
		f.Stale = *ns.finding
	}
	if w := ns.window; w != nil {
		for i := range w.halves {
			if lags := w.halves[i].lags; lags != nil {
				f.Lags.Add(lags, 1)
			}
		}
		f.Pace, f.Recent, f.Latency = w.pace, w.halves[0].counts, w.halves[0].latency
		f.Recent.Add(&w.halves[1].counts, 1)
		f.Latency.Add(&w.halves[1].latency, 1)
		f.Grown = w.halves[0].grown + w.halves[1].grown
		f.FewerKeys = max(w.halves[0].mostKeys, w.halves[1].mostKeys, ns.keys) - ns.keys
		seconds := max(w.halves[0].seconds+w.halves[1].seconds, 1)
		f.Rates.Add(&f.Recent, 1/seconds)
		f.TimeShare = f.Recent[counter.BackendTime] / 1e6 / max(seconds, ns.app.leastSeconds)
	}
}
