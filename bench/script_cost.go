package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"
)

// A cost is what one run of a script takes of Redis, in microseconds.
type cost struct {
	// script is the time inside EVAL and EVALSHA, from INFO commandstats. The targets are for this.
	script float64
	// process is all of Redis's CPU time, from INFO cpu. It adds the parsing of the wrapper's arguments, but also
	// system calls, of which the gateway's batching saves many.
	process float64
}

// A scriptResult holds a cost for each round: plain by the route direct, and wrapped by the route gateway.
type scriptResult struct {
	scriptLoad
	costs [routes][]cost
}

// each gives a figure for each round.
func (r scriptResult) each(figure func(plain, wrapped cost) float64) []float64 {
	figures := make([]float64, len(r.costs[direct]))
	for round := range figures {
		figures[round] = figure(r.costs[direct][round], r.costs[gateway][round])
	}
	return figures
}

// compareScript runs every round of one load, on servers of its own.
func compareScript(ctx context.Context, o options, load scriptLoad, progress io.Writer) (scriptResult, error) {
	// Far more than it takes; only a server that hangs gets this far.
	ctx, cancel := context.WithTimeout(ctx, time.Duration(o.rounds+1)*(time.Minute+time.Duration(o.jobs)*10*time.Millisecond))
	defer cancel()
	res := scriptResult{scriptLoad: load}
	r, err := startRig(ctx, o.programs)
	if err != nil {
		return res, err
	}
	defer r.stop()
	turns := []route{direct, gateway}
	for round := range o.rounds + 1 { // Round 0 warms up.
		for _, via := range turns {
			c, err := r.measureScript(ctx, via, load)
			if err != nil {
				return res, r.explain(fmt.Errorf("%s: %w", via, err))
			}
			if round > 0 {
				res.costs[via] = append(res.costs[via], c)
			}
		}
		if round > 0 {
			printScriptRound(progress, res, round-1)
		}
		slices.Reverse(turns)
	}
	return res, nil
}

// measureScript charges every script that Redis ran to the load's runs, so the few others with which a worker
// starts and stops count too. It fails unless each run did its work.
func (r *rig) measureScript(ctx context.Context, via route, load scriptLoad) (cost, error) {
	backend, err := r.servers[direct].dial(ctx)
	if err != nil {
		return cost{}, err
	}
	defer backend.close()
	if _, err := backend.do("FLUSHALL", "SYNC"); err != nil {
		return cost{}, err
	}
	run, err := load.prepare(ctx, r.servers[via].endpoint)
	if err != nil {
		return cost{}, err
	}
	before, err := backend.stats()
	if err != nil {
		return cost{}, err
	}
	if err := run(); err != nil {
		return cost{}, err
	}
	after, err := backend.stats()
	if err != nil {
		return cost{}, err
	}

	grown := func(pattern string) float64 { return after.sum(pattern) - before.sum(pattern) }
	const scripts = "cmdstat_eval(?:sha)?:"
	runs := float64(load.runs)
	worked := grown("cmdstat_" + load.witness + ":calls=")
	if load.witness == "get" {
		worked = min(worked, grown("keyspace_hits:"))
	}
	if failed := grown(scripts + ".*failed_calls="); failed > 0 || worked < runs {
		return cost{}, fmt.Errorf("only %.0f of %d scripts did their work, and %.0f failed", worked, load.runs, failed)
	}
	return cost{script: grown(scripts+".*,usec=") / runs, process: 1e6 * grown("used_cpu_(?:sys|user):") / runs}, nil
}
