package limits

import (
	"slices"
	"strings"
	"time"

	"github.com/sublet/sublet/bench/internal/rig"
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

// Survival shows the fewest quiet keys that any round kept, and the median of the rounds' own ratios of write rates.
func Survival(r *rig.Rig) {
	r.Table.Heading("A quiet tenant's %d keys (10 MB) beside a flood, in 64 MB with allkeys-lru and no limit set", quietKeys)
	r.Table.Row("Flood\tKept on Redis\tKept by sublet\tTarget all\tWrites/s\tWith no maxmemory\tRatio\tIts range\tTarget 0.5x\tFailed\tLongest wait")
	for _, f := range floods() {
		if !slices.Contains(r.Floods, f.name) {
			continue
		}
		turns := []setting{unguarded}
		for round := range r.Rounds {
			turns = append(turns, setting(round%2), setting(1-round%2))
		}
		outcomes := map[setting][]outcome{}
		for _, s := range turns {
			r.Run(f.title, func(r *rig.Rig) { outcomes[s] = append(outcomes[s], survive(r, f, s)) })
		}
		printSurvival(r, f, outcomes)
	}
}

func printSurvival(r *rig.Rig, f flood, outcomes map[setting][]outcome) {
	var rates, baselines, ratios []float64
	kept, failed, wait := quietKeys, 0, time.Duration(0)
	for round, got := range outcomes[guarded] {
		baseline := outcomes[boundless][round].perSecond
		rates = append(rates, got.perSecond)
		baselines = append(baselines, baseline)
		ratios = append(ratios, got.perSecond/baseline)
		kept = min(kept, got.kept)
		failed += f.writes - got.written
		wait = max(wait, got.longestWait)
	}
	r.Table.Row("%s\t%d\t%d\t%s\t%.0f\t%.0f\t%.2fx\t%.2f-%.2f\t%s\t%.1f%%\t%s", f.title, outcomes[unguarded][0].kept,
		kept, stat.Verdict(kept == quietKeys), stat.Median(rates), stat.Median(baselines), stat.Median(ratios), slices.Min(ratios), slices.Max(ratios),
		stat.Verdict(stat.Median(ratios) >= 0.5), 100*float64(failed)/float64(f.writes*len(rates)), wait.Round(time.Millisecond))
}

func survive(r *rig.Rig, f flood, s setting) outcome {
	maxmemory := "64mb"
	if s == boundless {
		maxmemory = "0"
	}
	backend := r.StartRedis("--maxmemory", maxmemory, "--maxmemory-policy", "allkeys-lru")
	at, atThird := func(int, string) rig.Endpoint { return backend }, func(int) {}
	if s != unguarded {
		at, atThird = startGateways(r, f, backend)
	}

	quiet, value := r.Dial(at(0, "prod.billing.quiet")), strings.Repeat("v", 1000)
	quiet.Load(quietKeys, func(i int) []string { return []string{"SET", key("quiet", i), value} })
	clients := make([]*rig.Conn, f.clients)
	for i := range clients {
		login := "prod.billing.noisy"
		if f.manyTenants {
			login = key("prod.shop.t", i)
		}
		clients[i] = r.Dial(at(i, login))
	}
	t := f.pour(clients, atThird)
	if s == boundless && t.written < f.writes {
		r.Fatalf("only %d of %d writes succeeded with no maxmemory", t.written, f.writes)
	}
	exists := []string{"EXISTS"}
	for i := range quietKeys {
		exists = append(exists, key("quiet", i))
	}
	return outcome{t, quiet.Do(exists...).Int()}
}

// startGateways returns where each client connects, and what happens to the leader as the flood goes on.
func startGateways(r *rig.Rig, f flood, backend rig.Endpoint) (at func(i int, login string) rig.Endpoint, atThird func(int)) {
	leader := startGateway(r, backend, noLimits)
	leader.AwaitLog("leading memory accounting")
	serving := []*gateway{leader}
	if f.twoGateways {
		serving = append(serving, startGateway(r, backend, noLimits))
	}
	if f.mishap != none {
		serving = serving[1:]
	}
	at = func(i int, login string) rig.Endpoint { return serving[i%len(serving)].tenant(login) }
	return at, func(third int) {
		switch {
		case f.mishap == killed:
			leader.Kill()
		case f.mishap == paused && third == 1:
			leader.Freeze()
		case f.mishap == paused:
			leader.Thaw()
		}
	}
}
