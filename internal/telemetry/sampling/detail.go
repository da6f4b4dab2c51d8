package sampling

import (
	"cmp"
	"hash/maphash"
	"math"
	"slices"
	"time"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/telemetry/counter"
	"github.com/sublet/sublet/internal/telemetry/stats"
)

const (
	// maxDetailed is how many tenants have a detail at a time. Every app has one.
	maxDetailed = 500
	// swapsPerSweep is how many of them can give way to others each second.
	swapsPerSweep = 8
	sketchFade    = 15 * time.Second
)

// A detail is a namespace's history, and what its samples have most often shown.
type detail struct {
	point   stats.Point // under way
	history stats.History
	since   int64 // the second from which the history is whole
	asked   int64 // and in which it was last asked for

	keys, commands, refusals sketch
	seconds                  float32 // that the sketches cover, faded as they are
}

func (d *detail) advance(counts *counter.Counts, memory int64, s *step) {
	p := &d.point
	if last := len(d.history) - 1; *counts != (counter.Counts{}) || (last >= 0 && d.history[last].Memory != memory) {
		p.Second, p.Memory = s.second, memory
		p.Rates.Add(counts, 1/s.seconds)
		if last < 0 || d.history[last].Second < s.second { // The clock may have been set back.
			d.history = append(d.history, *p)
		}
	}
	*p = stats.Point{}
	for len(d.history) > 0 && d.history[0].Second <= s.second-stats.HistorySeconds {
		d.history = d.history[1:]
	}
	d.seconds = (d.seconds + s.seconds) * s.hot
	for _, sketch := range []sketch{d.keys, d.commands, d.refusals} {
		sketch.fade(s.hot)
	}
}

// note takes a sample of a command. The keys of tenant, if it is set, are named as its app sees them.
func (d *detail) note(s *counter.Sample, tenant string, seed maphash.Seed) {
	weight := float32(s.Weight)
	if s.Kind == counter.Refused {
		if e := d.refusals.add(maphash.Bytes(seed, s.Text()), weight); e != nil {
			e.name = appendText(e.name, s)
		}
		return
	}
	if e := d.commands.add(maphash.String(seed, s.Command), weight); e != nil {
		e.name = append(e.name, s.Command...)
	}
	if s.Key == 0 {
		return
	}
	if e := d.keys.add(s.Key, weight); e != nil {
		if tenant != "" {
			e.name = append(append(append(e.name, keyspace.TenantMark...), tenant...), ':')
		}
		e.name = appendText(e.name, s)
	}
}

func appendText(name []byte, s *counter.Sample) []byte {
	name = append(name, s.Text()...)
	if len(s.Text()) == counter.MaxText {
		return append(name, "…"...)
	}
	return name
}

// giveDetail gives a tenant a detail if there is room.
func (w *Watcher) giveDetail(t *track) {
	if t.detail == nil && len(w.detailed) < maxDetailed && t.counters != nil && t.counters.Name.Tenant != "" {
		t.detail, w.detailed = &detail{since: w.second}, append(w.detailed, t)
	}
}

// worth says how much a tenant needs a detail: most if someone is looking at it,
// then if it is in trouble, and then by its load.
func (w *Watcher) worth(t *track) float32 {
	if t.detail != nil && w.second-t.detail.asked < stats.HistorySeconds {
		return math.MaxFloat32 / float32(1+max(w.second-t.detail.asked, 0))
	}
	if t.window == nil {
		return 0
	}
	now, before := &t.window.halves[0], &t.window.halves[1]
	recent := now.counts
	recent.Add(&before.counts, 1)
	hurt := recent[counter.Refusals] + recent.Evictions() + recent.Throttles() + max(recent[counter.Misses]-recent[counter.Hits], 0)
	return (recent[counter.Commands] + recent.Bytes()/1024 + 100*(recent[counter.Costly]+hurt)) / max(now.seconds+before.seconds, 1)
}

type claim struct {
	track *track
	worth float32
}

// propose keeps the strongest few claims, in order.
func propose(claims []claim, c claim) []claim {
	if len(claims) == swapsPerSweep && c.worth <= claims[swapsPerSweep-1].worth {
		return claims
	}
	at, _ := slices.BinarySearchFunc(claims, c.worth, func(c claim, worth float32) int { return cmp.Compare(worth, c.worth) })
	claims = slices.Insert(claims, at, c)
	return claims[:min(len(claims), swapsPerSweep)]
}

// settleClaims moves details to the tenants that need them much more than their holders.
func (w *Watcher) settleClaims(claims []claim) {
	w.detailed = slices.DeleteFunc(w.detailed, func(t *track) bool {
		if len(t.detail.history) == 0 && w.worth(t) == 0 {
			t.detail = nil
		}
		return t.detail == nil
	})
	for _, c := range claims {
		if len(w.detailed) == maxDetailed {
			least := slices.MinFunc(w.detailed, func(a, b *track) int { return cmp.Compare(w.worth(a), w.worth(b)) })
			if w.worth(least) >= c.worth/2 {
				return
			}
			least.detail, w.detailed = nil, slices.DeleteFunc(w.detailed, func(t *track) bool { return t == least })
		}
		w.giveDetail(c.track)
	}
}
