package forwarding

import (
	"fmt"
	"slices"

	"github.com/sublet/sublet/bench/internal/rig"
	"github.com/sublet/sublet/bench/internal/stat"
	"github.com/sublet/sublet/bench/internal/table"
	"github.com/sublet/sublet/test/harness/proctest"
)

// A cost is what one run of a script takes of Redis, in microseconds.
type cost struct {
	// script is the time inside EVAL and EVALSHA, from INFO commandstats. The targets are for this.
	script float64
	// process is all of Redis's CPU time, from INFO cpu. It adds the parsing of the wrapper's arguments, but also
	// system calls, of which the gateway's batching saves many.
	process float64
}

// The two ways to run a script: sent straight to Redis, and through the gateway.
const (
	plain = iota
	wrapped
)

// A scriptResult holds the two parts of a cost, for each way and round.
type scriptResult struct {
	scriptLoad

	script, process [2][]float64
}

// Scripts measures Redis and not the gateway: what the gateway's wrapper adds to a script.
func Scripts(r *rig.Rig) {
	var results []scriptResult
	for _, load := range scriptLoads(r.Jobs) {
		r.Run(load.title, func(r *rig.Rig) { results = append(results, compareScript(r, load)) })
	}
	printScripts(r.Table, results)
}

// compareScript runs every round of one load, on servers of its own.
func compareScript(r *rig.Rig, load scriptLoad) scriptResult {
	b := startBackend(r, setting{})
	routes := []route{plain: directRoute(b), wrapped: startGateway(r, b, setting{}, "")}
	for _, via := range routes {
		measureScript(r, via, load) // to warm up
	}
	res := scriptResult{scriptLoad: load}
	for round := range r.Rounds {
		for _, way := range rig.Turns(round+1, len(routes)) {
			c := measureScript(r, routes[way], load)
			res.script[way] = append(res.script[way], c.script)
			res.process[way] = append(res.process[way], c.process)
		}
		fmt.Fprintf(r.Progress, "%s, round %d:  plain %.2f µs  wrapped %.2f µs\n", load.title, round+1, res.script[plain][round], res.script[wrapped][round])
	}
	return res
}

// measureScript charges every script that Redis ran to the load's runs, so the few others with which a worker
// starts and stops count too. It fails unless each run did its work.
func measureScript(r *rig.Rig, via route, load scriptLoad) cost {
	backend := r.Dial(via.backend.nodes[0])
	defer backend.Close()
	backend.Do("FLUSHALL", "SYNC")
	cmd := load.prepare(r, via.Endpoint)
	before := backend.Info()
	proctest.Output(r, cmd)
	after := backend.Info()

	grown := func(name string) float64 { return after[name] - before[name] }
	scripts := func(field string) float64 { return grown("cmdstat_eval."+field) + grown("cmdstat_evalsha."+field) }
	runs := float64(load.runs)
	worked := grown("cmdstat_" + load.witness + ".calls")
	if load.witness == "get" {
		worked = min(worked, grown("keyspace_hits"))
	}
	if failed := scripts("failed_calls"); failed > 0 || worked < runs {
		r.Fatalf("%s: only %.0f of %d scripts did their work, and %.0f failed", via.name, worked, load.runs, failed)
	}
	return cost{script: scripts("usec") / runs, process: 1e6 * (after.CPUSeconds() - before.CPUSeconds()) / runs}
}

func printScripts(t table.Table, results []scriptResult) {
	t.Heading("Redis's time in a script\tPlain\tWrapped\tAdded\tRatio\tIts range\tTarget")
	for _, r := range results {
		var differences []float64
		for round, micros := range r.script[wrapped] {
			differences = append(differences, micros-r.script[plain][round])
		}
		added, ratios := stat.Median(differences), stat.Ratios(r.script[wrapped], r.script[plain])
		target := fmt.Sprintf("%.2fx: %s", r.maxRatio, stat.Verdict(stat.Median(ratios) <= r.maxRatio))
		if r.maxAdded > 0 {
			target = fmt.Sprintf("%+.0f µs: %s", r.maxAdded, stat.Verdict(added <= r.maxAdded))
		}
		t.Row("%s\t%.2f µs\t%.2f µs\t%+.2f µs\t%.3fx\t%.2f-%.2f\tat most %s", r.title, stat.Median(r.script[plain]), stat.Median(r.script[wrapped]),
			added, stat.Median(ratios), slices.Min(ratios), slices.Max(ratios), target)
	}

	t.Heading("Redis's whole CPU, with I/O\tPlain\tWrapped")
	for _, r := range results {
		t.Row("%s\t%.2f µs\t%.2f µs", r.title, stat.Median(r.process[plain]), stat.Median(r.process[wrapped]))
	}
}
