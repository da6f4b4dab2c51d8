package sampling

import (
	"math"
	"math/bits"
	"time"

	"github.com/sublet/sublet/internal/telemetry/counter"
	"github.com/sublet/sublet/internal/telemetry/stats"
)

const (
	// samplesPerSecond is the most that one namespace gives.
	samplesPerSecond = 512
	halfWindow       = 30 * time.Second
	paceFade         = 2 * time.Second
	pastFade         = 15 * time.Minute
)

// A track is what is kept of every namespace: of one tenant, of the keys of an app
// that are no tenant's, or of an app as a whole.
type track struct {
	login    string
	counters *counter.Set // nil for an app as a whole
	app      *app

	totals               counter.Totals // as of the last sweep
	pastHits, pastMisses float32
	clients              int64
	memory, keys         int64
	uncounted            bool
	woke                 int64   // when it last ceased to be idle, in Unix milliseconds
	window               *window // nil while it is idle
	detail               *detail // nil unless it is among the few that have one

	detector     *detector
	hits, misses uint64 // that the detector has been given
	listed       bool   // among the watcher's stirred
	stampedes    stats.Stampedes
}

// A window holds the half minute that is under way, and the one before.
type window struct {
	halves [2]half
	pace   float32
	costly float32 // since the last sweep
}

type half struct {
	counts  counter.Counts
	latency stats.Histogram
	seconds float32
}

func (t *track) wake() *window {
	if t.window == nil {
		t.window = new(window)
	}
	return t.window
}

func fade(elapsed, over time.Duration) float32 {
	return float32(math.Exp(-elapsed.Seconds() / over.Seconds()))
}

// A step is the time between two sweeps, with what follows from it.
type step struct {
	second                  int64 // the one that has just ended
	at                      int64 // in Unix milliseconds
	counted                 int64 // likewise: up to when the keys of the app at hand have been counted
	seconds                 float32
	keepPace, keepPast, hot float32
}

func newStep(wall time.Time, elapsed time.Duration) step {
	return step{wall.Unix() - 1, wall.UnixMilli(), 0, float32(elapsed.Seconds()), fade(elapsed, paceFade), fade(elapsed, pastFade), fade(elapsed, sketchFade)}
}

// advance takes the namespace's totals as they are now.
func (t *track) advance(totals *counter.Totals, s *step) {
	t.pastHits, t.pastMisses = t.pastHits*s.keepPast, t.pastMisses*s.keepPast
	var counts counter.Counts
	if *totals != t.totals {
		counts, t.totals = totals.Since(&t.totals), *totals
		t.wake()
	}
	if w := t.window; w != nil {
		if w.halves[0].seconds+w.halves[1].seconds == 0 {
			t.woke = s.at
		}
		counts[counter.Costly], w.costly = w.costly, 0
		t.pastHits, t.pastMisses = t.pastHits+counts[counter.Hits], t.pastMisses+counts[counter.Misses]
		if !w.advance(&counts, s) {
			t.window = nil
		}
		if t.counters != nil {
			if want := uint32(bits.Len(uint(counts[counter.Commands] / s.seconds / samplesPerSecond))); t.counters.Thinning.Load() != want {
				t.counters.Thinning.Store(want)
			}
		}
	}
	if t.counters != nil {
		t.uncounted = s.counted < t.woke
	}
	if t.detail != nil {
		size := stats.Figures{Memory: t.memory, Keys: t.keys, Uncounted: t.uncounted}
		t.detail.advance(&counts, size.KnownMemory(), s)
	}
}

// advance reports whether anything has happened in the window.
func (w *window) advance(counts *counter.Counts, s *step) bool {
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
	w.halves = [2]half{1: *now}
	return w.halves[1].counts != counter.Counts{}
}

// read fills in the namespace's figures as of the last sweep.
func (t *track) read(f *stats.Figures) {
	*f = stats.Figures{
		Totals: t.totals, PastHits: t.pastHits, PastMisses: t.pastMisses,
		Clients: t.clients, Memory: t.memory, Keys: t.keys, Uncounted: t.uncounted, Stampedes: t.stampedes,
	}
	if w := t.window; w != nil {
		f.Pace, f.Recent, f.Latency = w.pace, w.halves[0].counts, w.halves[0].latency
		f.Recent.Add(&w.halves[1].counts, 1)
		f.Latency.Add(&w.halves[1].latency, 1)
		f.Rates.Add(&f.Recent, 1/max(w.halves[0].seconds+w.halves[1].seconds, 1))
	}
}
