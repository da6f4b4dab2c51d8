package report

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/sublet/sublet/internal/telemetry/counter"
	"github.com/sublet/sublet/internal/telemetry/stats"
)

// traffic is one second of a namespace.
type traffic struct {
	commands, bytes, costly float32
	latency                 time.Duration
}

func history(random *rand.Rand, at func(second int) traffic) (h stats.History) {
	for second := range stats.HistorySeconds {
		t, jitter := at(second), 0.7+0.6*random.Float32()
		if t.commands == 0 {
			continue
		}
		p := stats.Point{Second: int64(second), Busy: t.costly * float32(t.latency.Seconds())}
		p.Rates[counter.Commands], p.Rates[counter.BytesOut], p.Rates[counter.Costly] = t.commands*jitter, max(t.bytes, 50*t.commands)*jitter, t.costly*jitter
		p.Latency[stats.BucketOf(time.Duration(float64(t.latency)*(0.6+0.8*random.Float64())))] = t.commands * jitter
		h = append(h, p)
	}
	return h
}

func TestNeighbour(t *testing.T) {
	const quick, slow = 200 * time.Microsecond, 3 * time.Millisecond
	bursts := func(on, off traffic) func(int) traffic {
		return func(second int) traffic {
			if second%60 < 10 {
				return on
			}
			return off
		}
	}
	steady := func(t traffic) func(int) traffic { return bursts(t, t) }
	victim := bursts(traffic{commands: 300, latency: slow}, traffic{commands: 1000, latency: quick})
	for name, test := range map[string]struct {
		own, others func(int) traffic
		evidence    string // empty for no advice
	}{
		"a flood":      {bursts(traffic{commands: 90_000, latency: slow}, traffic{commands: 5000, latency: quick}), victim, "of the backend's commands"},
		"large values": {bursts(traffic{commands: 100, bytes: 1e8, latency: slow}, traffic{commands: 100, latency: quick}), victim, "of the backend's bytes"},
		"slow scripts": {bursts(traffic{commands: 100, costly: 100, latency: 2 * slow}, traffic{}), victim, "time in scripts"},

		"a steady, balanced load":         {steady(traffic{commands: 20_000, latency: slow}), steady(traffic{commands: 20_000, latency: slow}), ""},
		"a steady, lopsided load":         {steady(traffic{commands: 90_000, latency: slow}), steady(traffic{commands: 100, latency: slow}), ""},
		"a flood that hurts nobody":       {bursts(traffic{commands: 90_000, latency: slow}, traffic{}), steady(traffic{commands: 1000, latency: quick}), ""},
		"everyone is busy at once":        {bursts(traffic{commands: 40_000, latency: slow}, traffic{commands: 100, latency: quick}), bursts(traffic{commands: 40_000, latency: slow}, traffic{commands: 100, latency: quick}), ""},
		"a busy victim of something else": {bursts(traffic{commands: 8000, latency: slow}, traffic{commands: 9000, latency: quick}), victim, ""},
		"a victim that runs scripts":      {bursts(traffic{commands: 200, costly: 200, latency: slow}, traffic{commands: 200, costly: 200, latency: quick}), victim, ""},
		"nobody else":                     {bursts(traffic{commands: 90_000, latency: slow}, traffic{commands: 10, latency: quick}), steady(traffic{}), ""},
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(20) {
				random := rand.New(rand.NewPCG(seed, 0))
				own := history(random, test.own)
				a, noisy := adviseOnNoise("prod.reports", "main", own, own.Add(history(random, test.others), 1))
				if noisy != (test.evidence != "") || (noisy && !strings.Contains(a.Evidence[0], test.evidence)) {
					t.Fatalf("seed %d: got %+v", seed, a)
				}
			}
		})
	}
}
