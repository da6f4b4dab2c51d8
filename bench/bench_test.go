package main

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/sublet/sublet/bench/internal/stat"
	"github.com/sublet/sublet/test/harness/redistest"
)

func TestOnlyServedRequestsAreMeasured(t *testing.T) {
	for _, s := range scenarios() {
		t.Run(s.name, func(t *testing.T) {
			start := func() *server {
				return &server{endpoint: endpoint{addr: redistest.Start(t, redistest.Default(t)).Addr}}
			}
			r := &rig{programs: programs{benchmark: installed("redis-benchmark", "valkey-benchmark")}}
			r.servers[direct], r.servers[gateway] = start(), start()
			s.keys = 10
			fails := func(via route, command, cause string) {
				t.Helper()
				got, err := r.measure(t.Context(), via, workload{s, command}, 800)
				if err == nil || !strings.Contains(err.Error(), cause) {
					t.Errorf("%s by %s gave %v, %v; want an error with %q", command, via, got, err, cause)
				}
			}

			fails(direct, "get", "only 0 of 800")  // Every read misses.
			fails(gateway, "set", "only 0 of 800") // Something other than the backend answers.

			if err := r.servers[direct].fill(t.Context(), s); err != nil {
				t.Fatal(err)
			}
			if got, err := r.measure(t.Context(), direct, workload{s, "get"}, 800); err != nil || got.figure <= 0 {
				t.Errorf("reading filled keys gave %v, %v", got, err)
			}

			redistest.Dial(t, r.servers[direct].addr).Want("CONFIG SET maxmemory 1", "+OK")
			fails(direct, "set", "OOM")
		})
	}
}

func TestEveryRouteGetsEveryTurn(t *testing.T) {
	var seen [routes][routes]bool
	for round := range int(routes) {
		for turn, via := range order(round) {
			seen[via][turn] = true
		}
	}
	for via, turns := range seen {
		if slices.Contains(turns[:], false) {
			t.Errorf("%s had the turns %v", route(via), turns)
		}
	}
}

func TestRatiosCompareWithinARound(t *testing.T) {
	var r result
	r.figures[twemproxy] = []float64{100, 10, 40, 20}
	r.figures[gateway] = []float64{100, 40, 80, 60}
	if got := stat.Median(r.ratios(gateway)); got != 2.5 {
		t.Errorf("the median of 1, 4, 2 and 3 came out as %v", got)
	}
}

func TestOnlyScriptsThatDidTheirWorkAreMeasured(t *testing.T) {
	r := &rig{}
	r.servers[direct] = &server{endpoint: endpoint{addr: redistest.Start(t, redistest.Default(t)).Addr}}
	load := scriptLoads(options{programs: programs{benchmark: installed("redis-benchmark", "valkey-benchmark")}, jobs: 100})[0]
	if got, err := r.measureScript(t.Context(), direct, load); err != nil || got.script <= 0 {
		t.Errorf("reading filled keys gave %v, %v", got, err)
	}

	prepare := load.prepare
	load.prepare = func(ctx context.Context, at endpoint) (func() error, error) {
		defer redistest.Dial(t, at.addr).Want("FLUSHALL", "+OK") // Every read misses.
		return prepare(ctx, at)
	}
	if got, err := r.measureScript(t.Context(), direct, load); err == nil || !strings.Contains(err.Error(), "only 0 of 1000") {
		t.Errorf("reading missing keys gave %v, %v", got, err)
	}
}
