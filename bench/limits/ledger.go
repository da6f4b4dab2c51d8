package limits

import (
	"fmt"
	"time"

	"github.com/sublet/sublet/bench/internal/rig"
	"github.com/sublet/sublet/bench/internal/stat"
)

// A population is keys that are there before the gateway starts, dealt evenly to tenants of prod.billing.
type population struct{ keys, tenants int }

// fill writes keys whose names, as a tenant sees them, take 16 bytes.
func (p population) fill(direct *rig.Conn) {
	const batch = 100
	direct.Load(p.keys/batch, func(n int) []string {
		args := []string{"MSET"}
		for i := n * batch; i < (n+1)*batch; i++ {
			args = append(args, fmt.Sprintf("prod:billing:t:t%d:session:%08d", i%p.tenants, i), "value")
		}
		return args
	})
}

// A footprint is what a gateway takes once its ledger is built. Sizes are in bytes.
type footprint struct {
	build           time.Duration // from the start of the process
	live, heap, rss float64
}

// Ledger shows sizes net of a gateway on an empty backend. Each row has ten times the keys of the one above, so
// growth is in line if the figures for each key, or each tenant, stay level.
func Ledger(r *rig.Rig) {
	byKeys := []population{{100_000, 1}, {1_000_000, 1}}
	byTenants := []population{{10_000, 1000}, {100_000, 10_000}}
	if r.Large {
		byKeys, byTenants = append(byKeys, population{10_000_000, 1}), append(byTenants, population{1_000_000, 100_000})
	}
	var empty footprint
	r.Run("no keys", func(r *rig.Rig) { empty = build(r, population{}) })
	r.Table.Heading("Ledger\tBuilt in\tTime for each\tLive heap for each\tWith garbage\tRSS for each\tTarget 100 B a key")
	for _, p := range append(byKeys, byTenants...) {
		var f footprint
		r.Run(fmt.Sprintf("%+v", p), func(r *rig.Rig) { f = build(r, p) })
		title, n := fmt.Sprintf("%d keys", p.keys), float64(p.keys)
		target := stat.Verdict((f.live-empty.live)/n <= 100)
		if p.tenants > 1 {
			title, n, target = fmt.Sprintf("%d tenants of %d keys", p.tenants, p.keys/p.tenants), float64(p.tenants), ""
		}
		r.Table.Row("%s\t%.2f s\t%.1f µs\t%.0f B\t%.0f B\t%.0f B\t%s", title, f.build.Seconds(), 1e6*(f.build-empty.build).Seconds()/n,
			(f.live-empty.live)/n, (f.heap-empty.heap)/n, (f.rss-empty.rss)/n, target)
	}
}

// build starts a gateway twice. The first has the default settings. The second collects garbage so often that its
// heap is at most about 5% more than what is live.
func build(r *rig.Rig, p population) (f footprint) {
	backend := r.StartRedis()
	p.fill(r.Dial(backend))
	run := func(env string) (time.Duration, map[string]float64) {
		start := time.Now()
		g := startGateway(r, backend, roomyLimits, env)
		defer g.Kill()
		g.awaitLedger()
		took := time.Since(start)
		app := r.Dial(rig.Endpoint{Addr: g.Addr, User: "prod.billing", Password: g.secret})
		r.Await("every key to be counted", func() bool { return int(app.Info()["sublet_keys"]) == p.keys })
		return took, g.metrics()
	}
	const heap = "go_memstats_heap_alloc_bytes"
	took, usual := run("GOGC=100")
	_, tight := run("GOGC=5")
	return footprint{build: took, live: tight[heap], heap: usual[heap], rss: usual["process_resident_memory_bytes"]}
}
