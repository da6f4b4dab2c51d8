// Package prom shows the namespaces' statistics to Prometheus. It knows nothing
// of client connections.
package prom

import (
	"cmp"
	"math"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/sublet/sublet/internal/invalidation/worker"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/telemetry/counter"
	"github.com/sublet/sublet/internal/telemetry/report"
	"github.com/sublet/sublet/internal/telemetry/stats"
)

// Each help text ends with what it covers.
const (
	thisGateway = " Covers this process."
	allGateways = " Covers all gateways: each gives the same figure."
)

// Options are where the metrics come from.
type Options struct {
	Counters     *counter.Registry
	Aggregator   *stats.Aggregator
	Reports      *report.Service
	Invalidation func() []worker.Status
}

// Handler serves the metrics.
func Handler(opts Options) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(newNamespaceCollector(opts), newReportCollector(opts.Reports), newSourceCollector(opts.Invalidation),
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}

// size returns NaN for memory or keys that are not known.
func size(r *stats.Reading, n int64) float64 {
	if r.Uncounted && r.Keys == 0 {
		return math.NaN()
	}
	return float64(n)
}

type series struct {
	desc  *prometheus.Desc
	kind  prometheus.ValueType
	label []string
	read  func(*stats.Reading) float64 // NaN leaves the series out
}

type namespaceCollector struct {
	counters   *counter.Registry
	aggregator *stats.Aggregator
	reports    *report.Service
	series     []series

	duration, troubled, tenants, dedicated, cacheHits *prometheus.Desc
}

func newNamespaceCollector(opts Options) *namespaceCollector {
	c := &namespaceCollector{
		counters: opts.Counters, aggregator: opts.Aggregator, reports: opts.Reports,
		duration:  prometheus.NewDesc("sublet_command_duration_seconds", "Time from sending a command to the backend until its whole reply, from weighted samples."+thisGateway, []string{"app"}, nil),
		troubled:  prometheus.NewDesc("sublet_tenants_in_trouble", "Tenants that show a trouble, with or without a label of their own. An app's own keys count as one."+thisGateway, []string{"app", "reason"}, nil),
		cacheHits: prometheus.NewDesc("sublet_read_cache_hits_total", "Reads that the gateway answered from its read cache."+thisGateway, []string{"app"}, nil),
		tenants:   prometheus.NewDesc("sublet_tenants", "Tenants that have clients or keys, or were active lately."+thisGateway, []string{"app"}, nil),
	}
	describe := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc("sublet_"+name, help, append([]string{"app", "tenant"}, labels...), nil)
	}
	add := func(kind prometheus.ValueType, desc *prometheus.Desc, read func(*stats.Reading) float64, label ...string) {
		c.series = append(c.series, series{desc, kind, label, read})
	}
	gauge := func(name, help string, read func(*stats.Reading) float64) {
		add(prometheus.GaugeValue, describe(name, help), read)
	}

	c.dedicated = describe("dedicated_connections", "Connections to a backend that the login's clients hold, while they hold any."+thisGateway)
	gauge("memory_bytes", "Memory that the namespace's keys take."+allGateways, func(r *stats.Reading) float64 { return size(r, r.Memory) })
	gauge("keys", "Keys in all the namespace's databases."+allGateways, func(r *stats.Reading) float64 { return size(r, r.Keys) })
	gauge("clients", "Clients that are logged in."+thisGateway, func(r *stats.Reading) float64 { return float64(r.Clients) })
	gauge("command_p99_seconds", "The p99 of commands over the last 30 to 60 seconds, or 0."+thisGateway, func(r *stats.Reading) float64 { return r.Latency.Quantile(0.99) })
	gauge("invalidation_p99_seconds", "The p99 of its events' lag over the last 30 to 60 seconds, or 0."+thisGateway,
		func(r *stats.Reading) float64 { return stats.LagP99(&r.Lags) })
	gauge("stale", "1 while it is served data that its events should have deleted, or 0."+thisGateway, func(r *stats.Reading) float64 {
		if !r.Stale {
			return 0
		}
		return 1
	})
	gauge("stampede_ongoing_seconds", "For how long a stampede has been under way, or 0."+thisGateway, func(r *stats.Reading) float64 { return r.Stampedes.Ongoing })
	gauge("stampede_recovery_seconds", "Time from the last burst of misses until hit rate and p99, fills included, were back at their baseline, or 0."+thisGateway,
		func(r *stats.Reading) float64 {
			if r.Stampedes.Last == nil {
				return 0
			}
			return r.Stampedes.Last.Seconds
		})
	add(prometheus.CounterValue, describe("stampedes_total", "Bursts of misses that have ended."+thisGateway), func(r *stats.Reading) float64 { return float64(r.Stampedes.Count) })

	for _, row := range counter.NewTable() {
		var names, values []string
		if row.Metric.Label != "" {
			names, values = []string{row.Metric.Label}, []string{row.LabelValue}
		}
		desc, divisor := describe(row.Metric.Name, row.Metric.Help+thisGateway, names...), cmp.Or(row.Metric.Divisor, 1)
		add(prometheus.CounterValue, desc, func(r *stats.Reading) float64 { return float64(r.Totals[row.ID]) / divisor }, values...)
	}
	return c
}

func (c *namespaceCollector) Describe(descs chan<- *prometheus.Desc) {
	for _, s := range c.series {
		descs <- s.desc
	}
	descs <- c.duration
	descs <- c.troubled
	descs <- c.tenants
	descs <- c.dedicated
	descs <- c.cacheHits
}

func (c *namespaceCollector) Collect(metrics chan<- prometheus.Metric) {
	held := c.reports.Holders()
	for _, app := range c.counters.Apps() {
		name := app.Known("").Name
		login, export := name.String(), c.aggregator.Export(name)
		for _, r := range export.Labelled {
			for _, s := range c.series {
				if value := s.read(r); !math.IsNaN(value) {
					metrics <- prometheus.MustNewConstMetric(s.desc, s.kind, value, append([]string{login, r.Tenant}, s.label...)...)
				}
			}
		}
		for tenant, n := range heldByLabel(held, name, export.Labelled) {
			metrics <- prometheus.MustNewConstMetric(c.dedicated, prometheus.GaugeValue, float64(n), login, tenant)
		}
		metrics <- prometheus.MustNewConstMetric(c.tenants, prometheus.GaugeValue, float64(export.Tenants), login)
		metrics <- prometheus.MustNewConstMetric(c.cacheHits, prometheus.CounterValue, float64(app.ReadCacheHits.Load()), login)
		for _, s := range stats.AllSymptoms() {
			metrics <- prometheus.MustNewConstMetric(c.troubled, prometheus.GaugeValue, float64(export.Troubled[s.Reason]), login, s.Reason)
		}
		buckets, below := map[float64]uint64{}, uint64(0)
		for i, n := range export.Latencies.Counts {
			below += n
			if i%2 == 0 {
				buckets[stats.Bound(i)] = below
			}
		}
		metrics <- prometheus.MustNewConstHistogram(c.duration, below, export.Latencies.Seconds, buckets, login)
	}
}

// heldByLabel returns the connections that an app's logins hold, by the label for the tenant.
func heldByLabel(held map[keyspace.Name]int, app keyspace.Name, labelled []*stats.Reading) map[string]int {
	hasLabel := map[string]bool{}
	for _, r := range labelled {
		hasLabel[r.Tenant] = true
	}
	byLabel := map[string]int{}
	for name, n := range held {
		switch {
		case name.AppName() != app:
		case hasLabel[name.Tenant]:
			byLabel[name.Tenant] += n
		default:
			byLabel[counter.Other] += n
		}
	}
	return byLabel
}
