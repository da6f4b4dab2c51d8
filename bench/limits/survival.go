package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/sublet/sublet/bench/internal/stat"
)

const quietKeys = 9500 // 10 MB

// A setting is where a flood runs.
type setting int

const (
	guarded   setting = iota // through the gateway, with no limit set, to a Redis of 64 MB
	boundless                // likewise, to a Redis with no maxmemory
	unguarded                // straight to a Redis of 64 MB
)

type outcome struct {
	tally
	kept int
}

// survival shows the fewest quiet keys that any round kept, and the median of the rounds' own ratios of write rates.
func survival(ctx context.Context, o options, table io.Writer) error {
	fmt.Fprintf(table, "A quiet tenant's %d keys (10 MB) beside a flood, in 64 MB with allkeys-lru and no limit set\n", quietKeys)
	fmt.Fprintln(table, "Flood\tKept on Redis\tKept by sublet\tTarget all\tWrites/s\tWith no maxmemory\tRatio\tIts range\tTarget 0.5x\tFailed\tLongest wait")
	for _, f := range floods() {
		if !slices.Contains(o.floods, f.name) {
			continue
		}
		turns := []setting{unguarded}
		for round := range o.rounds {
			turns = append(turns, setting(round%2), setting(1-round%2))
		}
		outcomes := map[setting][]outcome{}
		for _, s := range turns {
			if err := withRig(ctx, o, func(r *rig) { outcomes[s] = append(outcomes[s], survive(r, f, s)) }); err != nil {
				return fmt.Errorf("%s: %w", f.title, err)
			}
		}
		printSurvival(table, f, outcomes)
	}
	return nil
}

func printSurvival(table io.Writer, f flood, outcomes map[setting][]outcome) {
	var rates, baselines, ratios []float64
	kept, failed, wait := quietKeys, 0, time.Duration(0)
	for round, got := range outcomes[guarded] {
		baseline := outcomes[boundless][round].perSecond
		rates, baselines, ratios = append(rates, got.perSecond), append(baselines, baseline), append(ratios, got.perSecond/baseline)
		kept, failed, wait = min(kept, got.kept), failed+f.writes-got.written, max(wait, got.longestWait)
	}
	fmt.Fprintf(table, "%s\t%d\t%d\t%s\t%.0f\t%.0f\t%.2fx\t%.2f-%.2f\t%s\t%.1f%%\t%s\n", f.title, outcomes[unguarded][0].kept,
		kept, stat.Verdict(kept == quietKeys), stat.Median(rates), stat.Median(baselines), stat.Median(ratios), slices.Min(ratios), slices.Max(ratios),
		stat.Verdict(stat.Median(ratios) >= 0.5), 100*float64(failed)/float64(f.writes*len(rates)), wait.Round(time.Millisecond))
}

func survive(r *rig, f flood, s setting) outcome {
	maxmemory := "64mb"
	if s == boundless {
		maxmemory = "0"
	}
	backend := r.startRedis("--maxmemory", maxmemory, "--maxmemory-policy", "allkeys-lru")
	at, atThird := func(int, string) endpoint { return backend }, func(int) {}
	if s != unguarded {
		at, atThird = startGateways(r, f, backend)
	}

	quiet, value := r.dial(at(0, "prod.billing.quiet")), strings.Repeat("v", 1000)
	quiet.load(quietKeys, func(i int) []string { return []string{"SET", key("quiet", i), value} })
	clients := make([]*client, f.clients)
	for i := range clients {
		login := "prod.billing.noisy"
		if f.manyTenants {
			login = key("prod.shop.t", i)
		}
		clients[i] = r.dial(at(i, login))
	}
	t := f.pour(clients, atThird)
	if s == boundless && t.written < f.writes {
		r.cancel(fmt.Errorf("only %d of %d writes succeeded with no maxmemory", t.written, f.writes))
	}
	exists := []string{"EXISTS"}
	for i := range quietKeys {
		exists = append(exists, key("quiet", i))
	}
	return outcome{t, quiet.do(exists...).Int()}
}

// startGateways returns where each client connects, and what happens to the leader as the flood goes on.
func startGateways(r *rig, f flood, backend endpoint) (at func(i int, login string) endpoint, atThird func(int)) {
	leader := r.startGateway(backend, noLimits)
	leader.awaitLog("leading memory accounting")
	serving := []*gateway{leader}
	if f.twoGateways {
		serving = append(serving, r.startGateway(backend, noLimits))
	}
	if f.mishap != none {
		serving = serving[1:]
	}
	at = func(i int, login string) endpoint { return serving[i%len(serving)].tenant(login) }
	return at, func(third int) {
		switch pause, resume := pauseSignals(); {
		case f.mishap == killed:
			leader.kill()
		case f.mishap == paused && third == 1:
			leader.signal(pause)
		case f.mishap == paused:
			leader.signal(resume)
		}
	}
}
