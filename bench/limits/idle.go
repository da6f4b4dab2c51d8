package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/sublet/sublet/bench/internal/stat"
)

// idle measures all its cases over the same seconds, each on a Redis of its own. The first has no gateway.
func idle(ctx context.Context, o options, table io.Writer) error {
	cases := []struct {
		title          string
		limits         string
		gateways, keys int
		backend        *client
		percent        float64
	}{
		{title: "No gateway"},
		{title: "No limits, no keys", limits: noLimits, gateways: 1},
		{title: "Limits, no keys", limits: roomyLimits, gateways: 1},
		{title: "Limits, no keys, two gateways", limits: roomyLimits, gateways: 2},
		{title: "No limits, a million keys", limits: noLimits, gateways: 1, keys: 1_000_000},
		{title: "Limits, a million keys", limits: roomyLimits, gateways: 1, keys: 1_000_000},
	}
	err := withRig(ctx, o, func(r *rig) {
		for i, c := range cases {
			at := r.startRedis()
			cases[i].backend = r.dial(at)
			population{c.keys, 100}.fill(cases[i].backend)
			for n := range c.gateways {
				if g := r.startGateway(at, c.limits); n == 0 && c.limits != noLimits {
					g.awaitLedger()
				}
			}
		}
		r.sleep(time.Second)
		before, start := make([]float64, len(cases)), time.Now()
		for i, c := range cases {
			before[i] = cpuSeconds(c.backend)
		}
		r.sleep(5 * o.duration)
		for i, c := range cases {
			cases[i].percent = 100 * (cpuSeconds(c.backend) - before[i]) / time.Since(start).Seconds()
		}
	})
	if err != nil {
		return err
	}
	fmt.Fprintln(table, "Redis under an idle gateway\tShare of a core\tAdded\tTarget under 1%")
	fmt.Fprintf(table, "%s\t%.2f%%\t\t\n", cases[0].title, cases[0].percent)
	for _, c := range cases[1:] {
		added := c.percent - cases[0].percent
		fmt.Fprintf(table, "%s\t%.2f%%\t%+.2f%%\t%s\n", c.title, c.percent, added, stat.Verdict(added < 1))
	}
	return nil
}

func cpuSeconds(backend *client) float64 {
	info := backend.info()
	return info["used_cpu_sys"] + info["used_cpu_user"]
}
