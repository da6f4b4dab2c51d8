package main

import (
	"fmt"
	"io"
	"runtime"
	"slices"
	"text/tabwriter"

	"github.com/sublet/sublet/bench/internal/stat"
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

func report(out io.Writer, server string, p plan, all []contender, r results) error {
	fmt.Fprintf(out, "The cache library on %s, with %d cores and %d-byte strings. Medians of %d rounds.\n", server, runtime.GOMAXPROCS(0), valueBytes, p.rounds)
	fmt.Fprintf(out, "Loads and latency: %d readers on %d clients each read one key every %v. Its TTL is %v, and a load takes %v to %v.\n",
		hotReaders, hotClients, readEvery, hotTTL, shortestLoad, longestLoad)
	fmt.Fprintf(out, "An early refresh counts as an expiry, so compare loads/s too. Hits: %d readers on one client, over %d keys.\n\n", hitReaders, hitKeys)

	p99 := func(s sample) float64 { return s.p99 }
	hitRate := func(s sample) float64 { return s.hitRate }
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "\tcold loads\tloads/expiry\tloads/s\tp50 ms\tp99 ms\tmax ms\thits/s")
	for _, c := range all {
		fmt.Fprint(w, c.name)
		for _, f := range []figure{
			func(s sample) float64 { return s.coldLoads },
			func(s sample) float64 { return s.loadsPerExpiry },
			func(s sample) float64 { return s.loadsPerSecond },
			func(s sample) float64 { return s.p50 },
			p99,
			func(s sample) float64 { return s.worst },
		} {
			if c.hitsOnly {
				fmt.Fprint(w, "\t-")
			} else {
				fmt.Fprintf(w, "\t%.2f", stat.Median(r.series(c.name, f)))
			}
		}
		fmt.Fprintf(w, "\t%.0f\n", stat.Median(r.series(c.name, hitRate)))
	}

	fmt.Fprintln(w, "\nratio, round by round\tmedian\trange\ttarget")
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

func (t target) report(w io.Writer, r results) {
	ratios := r.series(t.ours, t.figure)
	for round, theirs := range r.series(t.rival, t.figure) {
		ratios[round] /= theirs
	}
	ratio, verdict := stat.Median(ratios), "MISSED"
	if (t.side == atMost && ratio <= t.bound) || (t.side == atLeast && ratio >= t.bound) {
		verdict = "met"
	}
	fmt.Fprintf(w, "%s: %s / %s\t%.3fx\t%.3f-%.3f\t%s %gx: %s\n",
		t.name, t.ours, t.rival, ratio, slices.Min(ratios), slices.Max(ratios), t.side, t.bound, verdict)
}
