// Package metrics shows the namespaces' counters to Prometheus. It knows nothing
// of client connections.
package metrics

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/sublet/sublet/internal/meter"
	"github.com/sublet/sublet/internal/worker"
)

// MaxTenants is how many of an app's tenants have a label of their own: the first
// that the gateway saw, so that no counter ever moves from one label to another.
const MaxTenants = 1000

type series struct {
	desc  *prometheus.Desc
	kind  prometheus.ValueType
	label []string
	read  func(*meter.Counters) float64
}

type collector struct {
	meters *meter.Registry
	series []series
}

// Handler serves the metrics.
func Handler(meters *meter.Registry, invalidation func() []worker.Status) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(newCollector(meters), newSources(invalidation), collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}

func newCollector(meters *meter.Registry) *collector {
	type counters = *meter.Counters
	c := &collector{meters: meters}
	describe := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc("sublet_"+name, help, append([]string{"app", "tenant"}, labels...), nil)
	}
	counter := func(desc *prometheus.Desc, read func(counters) uint64, label ...string) {
		c.series = append(c.series, series{desc, prometheus.CounterValue, label, func(m counters) float64 { return float64(read(m)) }})
	}
	gauge := func(desc *prometheus.Desc, read func(counters) int64) {
		c.series = append(c.series, series{desc, prometheus.GaugeValue, nil, func(m counters) float64 { return float64(read(m)) }})
	}
	gauge(describe("memory_bytes", "Memory that the namespace's keys take. Every gateway gives the same figure."), func(m counters) int64 { return m.Memory.Load() })
	gauge(describe("keys", "Keys in all the namespace's databases. Every gateway gives the same figure."), func(m counters) int64 { return m.Keys.Load() })
	gauge(describe("clients", "Clients that are logged in."), func(m counters) int64 { return m.Clients.Load() })
	counter(describe("commands_total", "Commands received."), func(m counters) uint64 { return m.Commands.Load() })
	counter(describe("refused_commands_total", "Commands that the gateway refused."), func(m counters) uint64 { return m.Refusals.Load() })
	counter(describe("script_overruns_total", "Scripts that blocked the backend."), func(m counters) uint64 { return m.Overruns.Load() })
	counter(describe("shield_waits_total", "Reads that waited for another client's load."), func(m counters) uint64 { return m.ShieldWaits.Load() })

	lookups := describe("lookups_total", "Keys read.", "result")
	counter(lookups, func(m counters) uint64 { return m.Hits.Load() }, "hit")
	counter(lookups, func(m counters) uint64 { return m.Misses.Load() }, "miss")

	evicted := describe("evicted_keys_total", "Keys evicted. Only the gateway that leads counts them.", "cause")
	counter(evicted, func(m counters) uint64 { return m.EvictedByQuota.Load() }, "quota")
	counter(evicted, func(m counters) uint64 { return m.EvictedByShare.Load() }, "fair_share")
	counter(evicted, func(m counters) uint64 { return m.EvictedByRedis.Load() }, "redis")

	throttled := describe("throttled_total", "Times that a limit held a client back.", "reason")
	counter(throttled, func(m counters) uint64 { return m.Slowed.Load() }, "ops")
	counter(throttled, func(m counters) uint64 { return m.Delayed.Load() }, "memory")
	counter(throttled, func(m counters) uint64 { return m.OutOfMemory.Load() }, "oom")
	counter(throttled, func(m counters) uint64 { return m.TurnedAway.Load() }, "connections")
	return c
}

func (c *collector) Describe(descs chan<- *prometheus.Desc) {
	for _, s := range c.series {
		descs <- s.desc
	}
}

func (c *collector) Collect(metrics chan<- prometheus.Metric) {
	for _, app := range c.meters.Apps() {
		all := app.All()
		named, rest := all[:min(len(all), 1+MaxTenants)], all[min(len(all), 1+MaxTenants):]
		for _, s := range c.series {
			emit := func(tenant string, value float64) {
				metrics <- prometheus.MustNewConstMetric(s.desc, s.kind, value, append([]string{all[0].Name.String(), tenant}, s.label...)...)
			}
			for _, m := range named {
				emit(m.Name.Tenant, s.read(m))
			}
			var sum float64
			for _, m := range rest {
				sum += s.read(m)
			}
			if len(rest) > 0 {
				emit(meter.Other, sum)
			}
		}
	}
}
