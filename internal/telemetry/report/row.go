package report

import (
	"math"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/settings"

	"github.com/sublet/sublet/internal/telemetry/counter"
	"github.com/sublet/sublet/internal/telemetry/stale"
	"github.com/sublet/sublet/internal/telemetry/stats"
)

// A Row is how one namespace stands. An app's includes its tenants.
type Row struct {
	Login    string `json:"login"`
	App      string `json:"app"`
	Tenant   string `json:"tenant"`
	Backend  string `json:"backend"`
	Tenanted bool   `json:"tenanted"`
	// TenantKey is how the app spells its tenants, if it has any.
	TenantKey *keyspace.Spelling `json:"-"`
	Measures

	MemoryLimit int64             `json:"memory_limit_bytes"` // 0 if it has none
	Eviction    settings.Eviction `json:"eviction"`
	Troubles    []stats.Trouble   `json:"troubles"`
	// Stale is the evidence for the trouble of that name.
	Stale stale.Finding `json:"stale,omitzero"`
}

// Measures are of the last 30 to 60 seconds, unless they say otherwise. A nil
// means that there was nothing to measure.
type Measures struct {
	Ops             float64  `json:"ops_per_second"` // over the last few seconds
	HitRate         *float64 `json:"hit_rate"`
	P50             *float64 `json:"p50_seconds"`
	P99             *float64 `json:"p99_seconds"`
	InvalidationLag *float64 `json:"invalidation_lag_seconds"` // the mean
	InvalidationP99 *float64 `json:"invalidation_lag_p99_seconds"`
	// TimeShare is the part of one server's thread that its commands take. Over several servers it can pass 1.
	TimeShare float64 `json:"backend_time_share"`

	Memory    *int64 `json:"memory_bytes"` // nil, as Keys is, until they have been counted
	Keys      *int64 `json:"keys"`
	Clients   int64  `json:"clients"`
	Dedicated int64  `json:"dedicated_connections"`

	Stampedes stats.Stampedes         `json:"stampedes"`
	PerSecond counter.Values[float64] `json:"per_second"`
	Totals    counter.Values[uint64]  `json:"totals"` // since each process started
}

// round keeps four digits, which is more than any sample deserves.
func round[T float32 | float64](value T) float64 {
	if value <= 0 {
		return 0
	}
	digits := 3 - math.Floor(math.Log10(float64(value)))
	if digits <= 0 {
		return math.Round(float64(value))
	}
	return math.Round(float64(value)*math.Pow(10, digits)) / math.Pow(10, digits)
}

func ratio(part, whole float32) *float64 {
	if whole == 0 {
		return nil
	}
	return new(round(part / whole))
}

func quantile(h *stats.Histogram, q float64) *float64 {
	if seconds := h.Quantile(q); seconds > 0 {
		return new(round(seconds))
	}
	return nil
}

func measure(f *stats.Snapshot) Measures {
	m := Measures{
		Ops: round(f.Pace), HitRate: ratio(f.Recent[counter.Hits], f.Recent.Lookups()),
		P50: quantile(&f.Latency, 0.5), P99: quantile(&f.Latency, 0.99),
		InvalidationLag: ratio(f.Recent[counter.InvalidationLag]/1e6, f.Recent[counter.Invalidations]),
		Clients:         f.Clients, Dedicated: f.Dedicated, TimeShare: round(f.TimeShare), Stampedes: f.Stampedes,
		Totals: counter.Values[uint64](f.Totals),
	}
	for id, rate := range f.Rates {
		m.PerSecond[id] = round(rate)
	}
	if seconds := stats.LagP99(&f.Lags); seconds > 0 {
		m.InvalidationP99 = new(round(seconds))
	}
	if f.SizeKnown() {
		m.Memory, m.Keys = new(f.Memory), new(f.Keys)
	}
	return m
}

// dropAnswered takes out what is measured of answered commands alone. While the backend is down, that
// would show the good times before.
func (m *Measures) dropAnswered() { m.HitRate, m.P50, m.P99 = nil, nil, nil }

func (s *Service) row(ns *namespace, f *stats.Snapshot, found causes) Row {
	troubles := append(s.backendTroubles(ns), s.symptoms.Diagnose(f, &ns.limits)...)
	measures := measure(f)
	if backend := s.config.Load().Backends[ns.backend]; backend != nil && backend.Reachable() != nil {
		measures.dropAnswered()
	}
	return Row{
		Login: ns.name.String(), App: ns.app.Login, Tenant: ns.name.Tenant, Backend: ns.backend, Tenanted: ns.app.Limits.Tenanted,
		TenantKey: ns.app.Limits.TenantSpelling(),
		Measures:  measures, MemoryLimit: ns.limits.Memory, Eviction: ns.limits.Eviction,
		Troubles: found.explain(ns.name.String(), f, troubles), Stale: f.Stale,
	}
}
