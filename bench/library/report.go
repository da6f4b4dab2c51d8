package main

import (
	"fmt"
	"runtime"
	"slices"
	"strings"

	"github.com/sublet/sublet/bench/internal/stat"
	"github.com/sublet/sublet/bench/internal/table"
)

// A sample is one round of one contender.
type sample struct {
	coldLoads, loadsPerExpiry, loadsPerSecond float64
	p50, p99, worst                           float64 // in milliseconds
	hitRate                                   float64
}

// results holds each contender's samples, by round.
type results map[string][]sample

type figure func(sample) float64

func (r results) series(name string, f figure) (values []float64) {
	for _, s := range r[name] {
		values = append(values, f(s))
	}
	return values
}

func report(w table.Table, p plan, all []contender, r results) error {
	w.Row("The cache library with %d cores and %d-byte strings. Medians of %d rounds.", runtime.GOMAXPROCS(0), valueBytes, p.rounds)
	w.Row("Loads and latency: %d readers on %d clients each read one key every %v. Its TTL is %v, and a load takes %v to %v.",
		hotReaders, hotClients, readEvery, hotTTL, shortestLoad, longestLoad)
	w.Row("An early refresh counts as an expiry, so compare loads/s too. Hits: %d readers on one client, over %d keys.", hitReaders, hitKeys)

	p99 := func(s sample) float64 { return s.p99 }
	hitRate := func(s sample) float64 { return s.hitRate }
	w.Heading("\tcold loads\tloads/expiry\tloads/s\tp50 ms\tp99 ms\tmax ms\thits/s")
	for _, c := range all {
		row := []string{c.name}
		for _, f := range []figure{
			func(s sample) float64 { return s.coldLoads },
			func(s sample) float64 { return s.loadsPerExpiry },
			func(s sample) float64 { return s.loadsPerSecond },
			func(s sample) float64 { return s.p50 },
			p99,
			func(s sample) float64 { return s.worst },
		} {
			if c.hitsOnly {
				row = append(row, "-")
			} else {
				row = append(row, fmt.Sprintf("%.2f", stat.Median(r.series(c.name, f))))
			}
		}
		w.Row("%s\t%.0f", strings.Join(row, "\t"), stat.Median(r.series(c.name, hitRate)))
	}

	w.Heading("ratio, round by round\tmedian\trange\ttarget")
	for _, t := range []target{
		{"p99", subletName, asideName, p99, atMost, 0.1},
		{"p99", subletLocalName, asideName, p99, atMost, 0.1},
		{"remote hits", subletName, goRedisName, hitRate, atLeast, 1.5},
		{"local hits", subletLocalName, asideName, hitRate, atLeast, 1.5},
	} {
		t.report(w, r)
	}
	return w.Flush()
}

const atMost, atLeast = "at most", "at least"

// A target bounds the ratio of a figure of ours to a rival's.
type target struct {
	name, ours, rival string
	figure            figure
	side              string
	bound             float64
}

func (t target) report(w table.Table, r results) {
	ratios := stat.Ratios(r.series(t.ours, t.figure), r.series(t.rival, t.figure))
	ratio := stat.Median(ratios)
	verdict := stat.Verdict((t.side == atMost && ratio <= t.bound) || (t.side == atLeast && ratio >= t.bound))
	w.Row("%s: %s / %s\t%.3fx\t%.3f-%.3f\t%s %gx: %s",
		t.name, t.ours, t.rival, ratio, slices.Min(ratios), slices.Max(ratios), t.side, t.bound, verdict)
}
