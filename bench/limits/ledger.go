package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/sublet/sublet/bench/internal/stat"
)

// A population is keys that are there before the gateway starts, dealt evenly to tenants of prod.billing.
type population struct{ keys, tenants int }

// fill writes keys whose names, as a tenant sees them, take 16 bytes.
func (p population) fill(direct *client) {
	const batch = 100
	direct.load(p.keys/batch, func(n int) []string {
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

// ledger shows sizes net of a gateway on an empty backend. Each row has ten times the keys of the one above, so
// growth is in line if the figures for each key, or each tenant, stay level.
func ledger(ctx context.Context, o options, table io.Writer) error {
	byKeys := []population{{100_000, 1}, {1_000_000, 1}}
	byTenants := []population{{10_000, 1000}, {100_000, 10_000}}
	if o.large {
		byKeys, byTenants = append(byKeys, population{10_000_000, 1}), append(byTenants, population{1_000_000, 100_000})
	}
	var empty footprint
	if err := withRig(ctx, o, func(r *rig) { empty = build(r, population{}) }); err != nil {
		return err
	}
	fmt.Fprintln(table, "Ledger\tBuilt in\tTime for each\tLive heap for each\tWith garbage\tRSS for each\tTarget 100 B a key")
	for _, p := range append(byKeys, byTenants...) {
		var f footprint
		if err := withRig(ctx, o, func(r *rig) { f = build(r, p) }); err != nil {
			return fmt.Errorf("%+v: %w", p, err)
		}
		title, n := fmt.Sprintf("%d keys", p.keys), float64(p.keys)
		target := stat.Verdict((f.live-empty.live)/n <= 100)
		if p.tenants > 1 {
			title, n, target = fmt.Sprintf("%d tenants of %d keys", p.tenants, p.keys/p.tenants), float64(p.tenants), ""
		}
		fmt.Fprintf(table, "%s\t%.2f s\t%.1f µs\t%.0f B\t%.0f B\t%.0f B\t%s\n", title, f.build.Seconds(), 1e6*(f.build-empty.build).Seconds()/n,
			(f.live-empty.live)/n, (f.heap-empty.heap)/n, (f.rss-empty.rss)/n, target)
	}
	return nil
}

// build starts a gateway twice. The first has the default settings. The second collects garbage so often that its
// heap is at most about 5% more than what is live.
func build(r *rig, p population) (f footprint) {
	backend := r.startRedis()
	p.fill(r.dial(backend))
	run := func(env string) (time.Duration, figures) {
		start := time.Now()
		g := r.startGateway(backend, roomyLimits, env)
		defer g.kill()
		g.awaitLedger()
		took := time.Since(start)
		app := r.dial(endpoint{g.addr, "prod.billing", g.secret})
		r.await("every key to be counted", func() bool { return int(app.info()["sublet_keys"]) == p.keys })
		return took, g.metrics()
	}
	const heap = "go_memstats_heap_alloc_bytes"
	took, usual := run("GOGC=100")
	_, tight := run("GOGC=5")
	return footprint{build: took, live: tight[heap], heap: usual[heap], rss: usual["process_resident_memory_bytes"]}
}
