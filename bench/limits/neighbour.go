package limits

import (
	"fmt"
	"slices"
	"time"

	"github.com/sublet/sublet/bench/internal/rig"
	"github.com/sublet/sublet/bench/internal/stat"
	"github.com/sublet/sublet/test/harness/proctest"
)

// A route is how a quiet client and its neighbour reach Redis, with the figures of each round.
type route struct {
	title            string
	quiet, neighbour rig.Endpoint
	p50, p99, flood  []float64
	reads            int
	pause            time.Duration // between the quiet client's reads
}

// Neighbour measures a quiet client's latency beside a flood.
func Neighbour(r *rig.Rig) {
	backend := r.StartRedis()
	g := startGateway(r, backend, noLimits)
	quiet := g.tenant("prod.billing.quiet")
	var routes []*route
	for _, pause := range []time.Duration{time.Millisecond, 10 * time.Millisecond} {
		routes = append(routes,
			&route{title: "Redis directly", quiet: backend, neighbour: backend, pause: pause},
			&route{title: "sublet, from another app", quiet: quiet, neighbour: g.tenant("prod.shop.noisy"), pause: pause},
			&route{title: "sublet, from the same app", quiet: quiet, neighbour: g.tenant("prod.billing.noisy"), pause: pause})
	}
	direct := r.Dial(backend)
	for round := range r.Rounds {
		for _, i := range rig.Turns(round, len(routes)) {
			routes[i].measure(r, direct)
		}
	}
	r.Table.Heading("A quiet client's GET beside a flood of SETs: 50 connections, pipeline 200")
	r.Table.Row("Flood\tQuiet pause\tIts rate\tQuiet reads\tp50\tp99\tRatio\tIts range\tTarget 0.4x")
	for i, via := range routes {
		comparison := "\t\t"
		if first := i - i%3; i > first {
			ratios := stat.Ratios(via.p99, routes[first].p99)
			comparison = fmt.Sprintf("%.2fx\t%.2f-%.2f\t%s", stat.Median(ratios), slices.Min(ratios), slices.Max(ratios), stat.Verdict(stat.Median(ratios) <= 0.4))
		}
		r.Table.Row("%s\t%s\t%.0fk/s\t%d\t%.2f ms\t%.2f ms\t%s", via.title, via.pause, stat.Median(via.flood)/1000, via.reads, stat.Median(via.p50), stat.Median(via.p99), comparison)
	}
}

// measure takes one turn. The flood is another process, so that it shares no scheduler with the quiet client, and
// its rate is by Redis's own count of writes.
func (via *route) measure(r *rig.Rig, direct *rig.Conn) {
	writes := func() float64 { return direct.Info()["rdb_changes_since_last_save"] }
	quiet := r.Dial(via.quiet)
	quiet.Do("SET", "quiet", "value")

	before := writes()
	flood := proctest.Start(r, r.LoadGenerator(via.neighbour, "-q -l -t set -c 50 -P 200 -d 64 -r 10000 -n 1000000000"))
	flood.MustLast()
	r.Await("the flood to start", func() bool { return !flood.Running() || writes() > before+100_000 })

	var millis []float64
	before, start := writes(), time.Now()
	for ; time.Since(start) < r.Time; time.Sleep(via.pause) {
		sent := time.Now()
		if quiet.Do("GET", "quiet").Text != "value" {
			r.Fatal("the quiet client lost its key")
		}
		millis = append(millis, 1000*time.Since(sent).Seconds())
	}
	via.flood = append(via.flood, (writes()-before)/time.Since(start).Seconds())
	via.p50 = append(via.p50, stat.Quantile(millis, 0.5))
	via.p99 = append(via.p99, stat.Quantile(millis, 0.99))
	via.reads += len(millis)

	flood.Kill()
	r.Await("the flood to end", func() bool {
		before := writes()
		time.Sleep(50 * time.Millisecond)
		return writes() == before
	})
}
