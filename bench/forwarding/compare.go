package forwarding

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sublet/sublet/bench/internal/rig"
	"github.com/sublet/sublet/bench/internal/stat"
)

// The routes that are compared, in the order of a result's lists.
const (
	direct = iota
	twemproxy
	gateway
	baseline
)

// Routes returns how many routes take turns. Rounds that are a multiple of it give each route every turn equally often.
func Routes(o rig.Options) int {
	if o.Baseline == "" {
		return gateway + 1
	}
	return baseline + 1
}

// A result is what the rounds of one workload showed.
type result struct {
	workload

	routes  []route
	figures [baseline + 1][]float64 // one for each round
	// cpu is each proxy's microseconds for one request. It is taken over the process's whole life, so start-up and
	// garbage collection between rounds count against it.
	cpu [baseline + 1]float64
}

// ratios gives a route's figure in each round as a multiple of another's in the same round.
func (r result) ratios(via, against int) []float64 {
	return stat.Ratios(r.figures[via], r.figures[against])
}

// Compare sets the gateway against twemproxy, Redis itself, and any baseline.
func Compare(r *rig.Rig) {
	r.Table.Row("%s\n%s", r.Version(r.Nutcracker, "--version"), r.Version(r.Benchmark, "--version"))
	if r.Baseline != "" {
		r.Table.Row("Baseline: %s", r.Version(r.Baseline, "version"))
	}
	var results []result
	for _, w := range workloads() {
		if !slices.Contains(r.Workloads, w.name) {
			continue
		}
		for _, w.command = range r.Commands {
			r.Run(w.String(), func(r *rig.Rig) { results = append(results, runRounds(r, w)) })
		}
	}
	printResults(r.Table, results)
}

// runRounds measures one workload, on servers of its own.
func runRounds(r *rig.Rig, w workload) result {
	backend := r.StartRedis()
	res := result{workload: w, routes: []route{directRoute(backend), startTwemproxy(r, backend), startGateway(r, backend)}}
	if r.Baseline != "" {
		res.routes = append(res.routes, startBaseline(*r, w))
	}

	// redis-benchmark runs for a number of requests, not for a time. The warm-up shows how many will fill a turn.
	batch := w.clients * w.pipeline
	warmUp := max(5_000, 200*batch)
	requests := make([]int, len(res.routes))
	for i, via := range res.routes {
		w.fill(r.Dial(via.Endpoint))
		perSecond := measure(r, via, w, warmUp).perSecond
		requests[i] = batch * max(1, int(perSecond*r.Time.Seconds())/batch)
	}

	for round := range r.Rounds {
		var turns []string
		for _, i := range rig.Turns(round, len(res.routes)) {
			figure := measure(r, res.routes[i], w, requests[i]).figure
			res.figures[i] = append(res.figures[i], figure)
			turns = append(turns, res.routes[i].name+" "+w.format(figure))
		}
		fmt.Fprintf(r.Progress, "%s, round %d:  %s\n", w, round+1, strings.Join(turns, "  "))
	}
	for i, via := range res.routes {
		if via.proxy != nil {
			res.cpu[i] = lifetimeCPU(via.proxy) / float64(warmUp+r.Rounds*requests[i])
		}
	}
	return res
}
