package subletprom

import "github.com/prometheus/client_golang/prometheus"

// collectors are registered as one, so that a clash leaves none of them behind.
type collectors []prometheus.Collector

func (all *collectors) counter(name, help string, further ...string) *prometheus.CounterVec {
	vec := prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels(further...))
	*all = append(*all, vec)
	return vec
}

func (all *collectors) histogram(name, help string) *prometheus.HistogramVec {
	buckets := []float64{.001, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 10, 30}
	vec := prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}, labels())
	*all = append(*all, vec)
	return vec
}

func labels(further ...string) []string {
	return append([]string{"app", "tenant", "cache"}, further...)
}

// Describe implements prometheus.Collector.
func (all collectors) Describe(out chan<- *prometheus.Desc) {
	for _, c := range all {
		c.Describe(out)
	}
}

// Collect implements prometheus.Collector.
func (all collectors) Collect(out chan<- prometheus.Metric) {
	for _, c := range all {
		c.Collect(out)
	}
}
