package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/sublet/sublet/bench/internal/stat"
)

// A route is how a quiet client and its neighbour reach Redis, with the figures of each round.
type route struct {
	title            string
	quiet, neighbour endpoint
	p50, p99, flood  []float64
	reads            int
}

// latency gives each route one turn in a round, in an order that rotates. A ratio is the median of the rounds' own.
func latency(ctx context.Context, o options, table io.Writer) error {
	var routes []*route
	err := withRig(ctx, o, func(r *rig) {
		backend := r.startRedis()
		g := r.startGateway(backend, noLimits)
		quiet := g.tenant("prod.billing.quiet")
		routes = []*route{
			{title: "Redis directly", quiet: backend, neighbour: backend},
			{title: "sublet, from another app", quiet: quiet, neighbour: g.tenant("prod.shop.noisy")},
			{title: "sublet, from the same app", quiet: quiet, neighbour: g.tenant("prod.billing.noisy")},
		}
		direct := r.dial(backend)
		for round := range o.rounds {
			for turn := range routes {
				routes[(round+turn)%len(routes)].measure(r, direct)
			}
		}
	})
	if err != nil {
		return err
	}
	fmt.Fprintln(table, "A quiet client's GET beside a flood of SETs: 50 connections, pipeline 200")
	fmt.Fprintln(table, "Flood\tIts rate\tQuiet reads\tp50\tp99\tRatio\tIts range\tTarget 0.4x")
	for i, via := range routes {
		fmt.Fprintf(table, "%s\t%.0fk/s\t%d\t%.2f ms\t%.2f ms\t", via.title, stat.Median(via.flood)/1000, via.reads, stat.Median(via.p50), stat.Median(via.p99))
		if i == 0 {
			fmt.Fprintln(table, "\t\t")
			continue
		}
		ratios := stat.Ratios(via.p99, routes[0].p99)
		fmt.Fprintf(table, "%.2fx\t%.2f-%.2f\t%s\n", stat.Median(ratios), slices.Min(ratios), slices.Max(ratios), stat.Verdict(stat.Median(ratios) <= 0.4))
	}
	return nil
}

// measure takes one turn. The flood is another process, so that it shares no scheduler with the quiet client, and
// its rate is by Redis's own count of writes.
func (via *route) measure(r *rig, direct *client) {
	writes := func() float64 { return direct.info()["rdb_changes_since_last_save"] }
	quiet := r.dial(via.quiet)
	quiet.do("SET", "quiet", "value")

	args := strings.Fields("-q -l -h 127.0.0.1 -t set -c 50 -P 200 -d 64 -r 10000 -n 1000000000 -p " + portOf(via.neighbour.addr))
	if via.neighbour.user != "" {
		args = append(args, "--user", via.neighbour.user, "-a", via.neighbour.password)
	}
	before := writes()
	flood := r.start(nil, r.benchmark, args...)
	r.await("the flood to start", func() bool { return writes() > before+100_000 })

	var millis []float64
	before, start := writes(), time.Now()
	for ; r.ok() && time.Since(start) < r.duration; time.Sleep(time.Millisecond) {
		sent := time.Now()
		if quiet.do("GET", "quiet").Text != "value" {
			r.cancel(errors.New("the quiet client lost its key"))
		}
		millis = append(millis, 1000*time.Since(sent).Seconds())
	}
	via.flood = append(via.flood, (writes()-before)/time.Since(start).Seconds())
	via.p50, via.p99, via.reads = append(via.p50, stat.Quantile(millis, 0.5)), append(via.p99, stat.Quantile(millis, 0.99)), via.reads+len(millis)

	flood.kill()
	r.await("the flood to end", func() bool {
		before := writes()
		r.sleep(50 * time.Millisecond)
		return writes() == before
	})
}
