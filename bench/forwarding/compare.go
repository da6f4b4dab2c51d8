package forwarding

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/sublet/sublet/bench/internal/rig"
)

// A result is what the rounds of one row showed.
type result struct {
	row

	// samples has one for each round, by the route's name.
	samples map[string][]sample
}

// Compare sets the gateway against Redis itself and the other routes, in each row that -rows matches.
// A row that fails is left out of the table, and fails the run at its end.
func Compare(r *rig.Rig) {
	// Like redis-benchmark, the loads made here get one thread. Idle ones would spin on the servers' cores.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))

	r.Table.Row("%s", r.Version(r.Benchmark, "--version"))
	if slices.Contains(r.Routes, twemproxy) {
		r.Table.Row("%s", r.Version(r.Nutcracker, "--version"))
	}
	if r.Baseline != "" {
		r.Table.Row("Baseline: %s", r.Version(r.Baseline, "version"))
	}
	var results []result
	var failures []error
	for _, w := range rows() {
		if !r.Rows.MatchString(w.name) {
			continue
		}
		// Far more than it takes: only a server that hangs gets this far.
		ctx, cancel := context.WithTimeout(r.Context(), 2*time.Minute+50*time.Duration(r.Rounds)*r.Time)
		var res result
		err := r.Try(ctx, func(r *rig.Rig) { res = runRounds(r, w) })
		cancel()
		r.Must(r.Context().Err())
		if err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", w.name, err))
			continue
		}
		results = append(results, res)
	}
	printResults(r.Table, results)
	r.Must(errors.Join(failures...))
}

// runRounds measures one row, on servers of its own.
func runRounds(r *rig.Rig, w row) result {
	var contenders []contender
	for _, name := range RouteNames() {
		if !w.takes(name, r.Options) {
			continue
		}
		via := startRoute(*r, name, w.setting)
		contenders = append(contenders, newContender(r, w, via))
		if name != alone {
			startSecondApp(r, via)
		}
	}
	rates := make([]float64, len(contenders))
	for i, c := range contenders {
		rates[i] = c.warmUp(r, w)
	}

	res := result{row: w, samples: map[string][]sample{}}
	for round := range r.Rounds {
		turns := make([]string, len(contenders))
		for _, i := range rig.Turns(round, len(contenders)) {
			c := contenders[i]
			s := c.measure(r, w, w.requestsIn(r.Time, rates[i]))
			rates[i] = s.perSecond
			res.samples[c.name] = append(res.samples[c.name], s)
			turns[i] = c.name + " " + formatRate(s.perSecond)
		}
		fmt.Fprintf(r.Progress, "%s, round %d:  %s\n", w.name, round+1, strings.Join(turns, "  "))
	}
	return res
}
