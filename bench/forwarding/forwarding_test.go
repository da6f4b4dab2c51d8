package forwarding

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sublet/sublet/bench/internal/rig"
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

func rowNamed(name string) row {
	w := rows()[slices.Index(RowNames(), name)]
	w.keys = min(w.keys, 1000)
	return w
}

func TestEveryLoadRunsOnRedis(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	via := startRoute(*r, direct, setting{})
	c := r.Dial(via.Endpoint)
	for _, name := range RowNames() {
		c.Do("FLUSHALL")
		w := rowNamed(name)
		w.size = 10
		got := newContender(r, w, via).measure(r, w, w.requestsIn(time.Second, 1000))
		if got.perSecond <= 0 || got.backendCommands <= 0 {
			t.Errorf("%s gave %+v", name, got)
		}
	}
}

func TestOnlyServedRequestsAreMeasured(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct{ row, fault, cause string }{
		{"get", "FLUSHALL", "800 misses"},
		{"latency", "FLUSHALL", "800 misses"},
		{"evalsha-p16", "SCRIPT FLUSH", "NOSCRIPT"},
		{"set", "CONFIG SET maxmemory 1", "OOM"},
		{"multi", "CONFIG SET maxmemory 1", "OOM"},
	} {
		fails(t, tc.cause, func(r *rig.Rig) {
			w, via := rowNamed(tc.row), startRoute(*r, direct, setting{})
			c := newContender(r, w, via)
			r.Dial(via.Endpoint).Do(strings.Fields(tc.fault)...)
			c.measure(r, w, 800)
		})
	}
	fails(t, "only 0 changes", func(r *rig.Rig) {
		w, impostor := rowNamed("set"), route{Endpoint: r.StartRedis(), backend: startBackend(r, setting{})}
		newContender(r, w, impostor).measure(r, w, 800)
	})
}

func TestRatiosCompareWithinARound(t *testing.T) {
	r := result{samples: map[string][]sample{
		twemproxy: {{perSecond: 100}, {perSecond: 10}, {perSecond: 40}, {perSecond: 20}},
		gateway:   {{perSecond: 100}, {perSecond: 40}, {perSecond: 80}, {perSecond: 60}},
	}}
	for target, want := range map[float64]string{0: "2.50", 2.5: "2.50 (2.5)", 3: "**2.50** (3)"} {
		if got := r.multiple(twemproxy, target); got != want {
			t.Errorf("the median of 1, 4, 2 and 3 came out as %s, want %s", got, want)
		}
	}
}

func TestOnlyScriptsThatDidTheirWorkAreMeasured(t *testing.T) {
	r := newRig(t)
	via, load := startRoute(*r, direct, setting{}), scriptLoads(100)[0]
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
