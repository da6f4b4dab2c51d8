package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/sublet/sublet/bench/internal/stat"
)

// A result is what the rounds of one workload showed.
type result struct {
	workload
	figures [routes][]float64 // one for each round
	// cpu is each proxy's microseconds for one request. It is taken over the process's whole life, so start-up and
	// garbage collection between rounds count against it.
	cpu [routes]float64
}

// ratios gives a route's figure in each round as a multiple of twemproxy's in the same round.
func (r result) ratios(via route) []float64 {
	return stat.Ratios(r.figures[via], r.figures[twemproxy])
}

// order gives the routes in the order of one round.
func order(round int) (turns [routes]route) {
	for turn := range turns {
		turns[turn] = route(round+turn) % routes
	}
	return turns
}

// compare runs every round of one workload, on servers of its own.
func compare(ctx context.Context, o options, w workload, progress io.Writer) (result, error) {
	// Far more than it takes; only a server that hangs gets this far.
	ctx, cancel := context.WithTimeout(ctx, time.Minute+20*time.Duration(o.rounds)*o.duration)
	defer cancel()
	r, err := startRig(ctx, o.programs)
	if err != nil {
		return result{}, err
	}
	defer r.stop()
	res, sent, err := r.runRounds(ctx, o, w, progress)
	if err != nil {
		return result{}, r.explain(err)
	}
	r.stop()
	for _, proxy := range []route{twemproxy, gateway} {
		res.cpu[proxy] = microseconds(r.servers[proxy].cpuTime()) / float64(sent[proxy])
	}
	return res, nil
}

// runRounds gives the figures of every round, and how many requests went by each route.
func (r *rig) runRounds(ctx context.Context, o options, w workload, progress io.Writer) (res result, sent [routes]int, err error) {
	// redis-benchmark runs for a number of requests, not for a time. The warm-up shows how many will fill a turn.
	batch := w.clients * w.pipeline
	warmUp := max(5_000, 200*batch)
	var requests [routes]int
	for via := range routes {
		if err := r.servers[via].fill(ctx, w.scenario); err != nil {
			return res, sent, fmt.Errorf("%s: %w", via, err)
		}
		s, err := r.measure(ctx, via, w, warmUp)
		if err != nil {
			return res, sent, err
		}
		requests[via] = batch * max(1, int(s.perSecond*o.duration.Seconds())/batch)
		sent[via] = warmUp + o.rounds*requests[via]
	}

	res.workload = w
	for round := range o.rounds {
		for _, via := range order(round) {
			s, err := r.measure(ctx, via, w, requests[via])
			if err != nil {
				return res, sent, err
			}
			res.figures[via] = append(res.figures[via], s.figure)
		}
		printRound(progress, res, round)
	}
	return res, sent, nil
}
