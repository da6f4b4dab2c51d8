package limits

import (
	"time"

	"github.com/sublet/sublet/bench/internal/rig"
	"github.com/sublet/sublet/bench/internal/stat"
)

// Overhead measures what an idle gateway costs Redis. It measures all its cases
// over the same seconds, each on a Redis of its own. The first has no gateway.
func Overhead(r *rig.Rig) {
	cases := []struct {
		title          string
		limits         string
		gateways, keys int
		backend        *rig.Conn
		percent        float64
	}{
		{title: "No gateway"},
		{title: "No limits, no keys", limits: noLimits, gateways: 1},
		{title: "Limits, no keys", limits: roomyLimits, gateways: 1},
		{title: "Limits, no keys, two gateways", limits: roomyLimits, gateways: 2},
		{title: "No limits, a million keys", limits: noLimits, gateways: 1, keys: 1_000_000},
		{title: "Limits, a million keys", limits: roomyLimits, gateways: 1, keys: 1_000_000},
	}
	for i, c := range cases {
		at := r.StartRedis()
		cases[i].backend = r.Dial(at)
		population{c.keys, 100}.fill(cases[i].backend)
		for n := range c.gateways {
			if g := startGateway(r, at, c.limits); n == 0 && c.limits != noLimits {
				g.awaitLedger()
			}
		}
	}
	time.Sleep(time.Second)
	before, start := make([]float64, len(cases)), time.Now()
	for i, c := range cases {
		before[i] = c.backend.Info().CPUSeconds()
	}
	time.Sleep(5 * r.Time)
	for i, c := range cases {
		cases[i].percent = 100 * (c.backend.Info().CPUSeconds() - before[i]) / time.Since(start).Seconds()
	}
	r.Table.Heading("Redis under an idle gateway\tShare of a core\tAdded\tTarget under 1%%")
	r.Table.Row("%s\t%.2f%%\t\t", cases[0].title, cases[0].percent)
	for _, c := range cases[1:] {
		added := c.percent - cases[0].percent
		r.Table.Row("%s\t%.2f%%\t%+.2f%%\t%s", c.title, c.percent, added, stat.Verdict(added < 1))
	}
}
