// Package subletprom turns the events of a sublet client into Prometheus metrics.
//
// Every series has the labels app, tenant and cache:
//
//	sublet_cache_lookups_total          result: hit, local_hit, miss
//	sublet_cache_loads_total            result: ok, error
//	sublet_cache_load_seconds           a histogram
//	sublet_cache_early_refreshes_total
//	sublet_cache_fallbacks_total
//	sublet_cache_served_stale_total
//	sublet_cache_verifications_total    result: fresh, stale
//	sublet_stampede_recovery_seconds    a histogram
package subletprom

import (
	"errors"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sublet/sublet"
	"github.com/sublet/sublet/internal/telemetry/tenantcap"
)

// Options adjust the metrics. The zero value is ready.
type Options struct {
	// MaxTenants is how many tenants get series of their own: the first that are seen.
	// The rest share the label "(other)". The default is 100; negative is none.
	MaxTenants int
}

// New registers the metrics, and returns a func for sublet.Config.Observe. Call it
// once for a registry; any number of clients can share the func.
func New(registerer prometheus.Registerer, options Options) (func(sublet.Event), error) {
	if registerer == nil {
		return nil, errors.New("subletprom: the registerer is nil; pass a registry or prometheus.DefaultRegisterer")
	}
	var all collectors
	m := &metrics{
		tenants:        tenantcap.New(options.MaxTenants),
		lookups:        all.counter("sublet_cache_lookups_total", "Keys that were read.", "result"),
		loads:          all.counter("sublet_cache_loads_total", "Calls of a loader.", "result"),
		loadTime:       all.histogram("sublet_cache_load_seconds", "How long a call of a loader took."),
		earlyRefreshes: all.counter("sublet_cache_early_refreshes_total", "Keys whose load began before they expired."),
		fallbacks:      all.counter("sublet_cache_fallbacks_total", "Keys that went to the loader uncached."),
		servedStale:    all.counter("sublet_cache_served_stale_total", "Expired values that were served because a loader failed."),
		verifications:  all.counter("sublet_cache_verifications_total", "Hits that were loaded again and compared.", "result"),
		recovery:       all.histogram("sublet_stampede_recovery_seconds", "Time from a miss until the key was cached again."),
	}
	if err := registerer.Register(all); err != nil {
		return nil, fmt.Errorf("subletprom: register the metrics: %w", err)
	}
	return m.observe, nil
}

type metrics struct {
	tenants *tenantcap.Cap

	lookups, loads, earlyRefreshes, fallbacks, servedStale, verifications *prometheus.CounterVec
	loadTime, recovery                                                    *prometheus.HistogramVec
}

func (m *metrics) observe(e sublet.Event) {
	app, tenant, cache := e.App, m.tenants.Label(e.Tenant), e.Cache
	switch e.Kind {
	case sublet.Hit, sublet.LocalHit, sublet.Miss:
		m.lookups.WithLabelValues(app, tenant, cache, string(e.Kind)).Inc()
	case sublet.Load:
		result := "ok"
		if e.Err != nil {
			result = "error"
		}
		m.loads.WithLabelValues(app, tenant, cache, result).Inc()
		m.loadTime.WithLabelValues(app, tenant, cache).Observe(e.Duration.Seconds())
	case sublet.EarlyRefresh:
		m.earlyRefreshes.WithLabelValues(app, tenant, cache).Inc()
	case sublet.Fallback:
		m.fallbacks.WithLabelValues(app, tenant, cache).Inc()
	case sublet.ServedStale:
		m.servedStale.WithLabelValues(app, tenant, cache).Inc()
	case sublet.VerifiedFresh:
		m.verifications.WithLabelValues(app, tenant, cache, "fresh").Inc()
	case sublet.VerifiedStale:
		m.verifications.WithLabelValues(app, tenant, cache, "stale").Inc()
	case sublet.Recovery:
		m.recovery.WithLabelValues(app, tenant, cache).Observe(e.Duration.Seconds())
	}
}
