package forwarding

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/sublet/sublet/bench/internal/rig"
	"github.com/sublet/sublet/bench/internal/stat"
	"github.com/sublet/sublet/test/harness/proctest"
	"github.com/sublet/sublet/test/harness/redistest"
)

func newRig(t proctest.TB) *rig.Rig {
	return &rig.Rig{TB: t, Options: rig.Options{Redis: redistest.Default(t).Path, Benchmark: proctest.Find("redis-benchmark", "valkey-benchmark")}}
}

func fails(t *testing.T, cause string, measure func(*rig.Rig)) {
	t.Helper()
	err := proctest.Run(t.Context(), func(scope proctest.TB) { measure(newRig(scope)) })
	if err == nil || !strings.Contains(err.Error(), cause) {
		t.Errorf("got %v, want an error with %q", err, cause)
	}
}

func TestOnlyServedRequestsAreMeasured(t *testing.T) {
	for _, w := range workloads() {
		t.Run(w.name, func(t *testing.T) {
			r := newRig(t)
			backend := r.StartRedis()
			impostor := route{Endpoint: r.StartRedis(), backend: backend}
			w.keys = 10
			get, set := w, w
			get.command, set.command = "get", "set"

			fails(t, "only 0 of 800", func(r *rig.Rig) { measure(r, directRoute(backend), get, 800) }) // Every read misses.
			fails(t, "only 0 of 800", func(r *rig.Rig) { measure(r, impostor, set, 800) })

			w.fill(r.Dial(backend))
			if got := measure(r, directRoute(backend), get, 800); got.figure <= 0 {
				t.Errorf("reading filled keys gave %v", got)
			}

			r.Dial(backend).Do("CONFIG", "SET", "maxmemory", "1")
			fails(t, "OOM", func(r *rig.Rig) { measure(r, directRoute(backend), set, 800) })
		})
	}
}

func TestEveryRouteGetsEveryTurn(t *testing.T) {
	for _, routes := range []int{Routes(rig.Options{}), Routes(rig.Options{Baseline: "old"})} {
		var seen [baseline + 1][baseline + 1]bool
		for round := range routes {
			for turn, via := range rig.Turns(round, routes) {
				seen[via][turn] = true
			}
		}
		for via, turns := range seen[:routes] {
			if slices.Contains(turns[:routes], false) {
				t.Errorf("route %d of %d had the turns %v", via, routes, turns)
			}
		}
	}
}

func TestRatiosCompareWithinARound(t *testing.T) {
	var r result
	r.figures[twemproxy] = []float64{100, 10, 40, 20}
	r.figures[gateway] = []float64{100, 40, 80, 60}
	if got := stat.Median(r.ratios(gateway, twemproxy)); got != 2.5 {
		t.Errorf("the median of 1, 4, 2 and 3 came out as %v", got)
	}
}

func TestOnlyScriptsThatDidTheirWorkAreMeasured(t *testing.T) {
	r := newRig(t)
	via, load := directRoute(r.StartRedis()), scriptLoads(100)[0]
	if got := measureScript(r, via, load); got.script <= 0 {
		t.Errorf("reading filled keys gave %v", got)
	}

	prepare := load.prepare
	load.prepare = func(r *rig.Rig, at rig.Endpoint) *exec.Cmd {
		defer r.Dial(at).Do("FLUSHALL") // Every read misses.
		return prepare(r, at)
	}
	fails(t, "only 0 of 1000", func(r *rig.Rig) { measureScript(r, via, load) })
}
