package report

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/sublet/sublet/internal/limits/admission"
	"github.com/sublet/sublet/internal/telemetry/counter"
	"github.com/sublet/sublet/internal/telemetry/stats"
	"github.com/sublet/sublet/internal/telemetry/units"
)

// A Row is how one namespace stands. An app's includes its tenants.
type Row struct {
	Login    string `json:"login"`
	App      string `json:"app"`
	Tenant   string `json:"tenant"`
	Backend  string `json:"backend"`
	Tenanted bool   `json:"tenanted"`
	Measures

	MemoryLimit int64              `json:"memory_limit_bytes"` // 0 if it has none
	Eviction    admission.Eviction `json:"eviction"`
	Troubles    []stats.Trouble    `json:"troubles"`
}

// Measures are of the last 30 to 60 seconds, unless they say otherwise. A nil
// means that there was nothing to measure.
type Measures struct {
	Ops             float64  `json:"ops_per_second"` // over the last few seconds
	HitRate         *float64 `json:"hit_rate"`
	P50             *float64 `json:"p50_seconds"`
	P99             *float64 `json:"p99_seconds"`
	InvalidationLag *float64 `json:"invalidation_lag_seconds"` // the mean

	Memory  *int64 `json:"memory_bytes"` // nil, as Keys is, until they have been counted
	Keys    *int64 `json:"keys"`
	Clients int64  `json:"clients"`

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

func measure(f *stats.Figures) Measures {
	m := Measures{
		Ops: round(f.Pace), HitRate: ratio(f.Recent[counter.Hits], f.Recent.Lookups()),
		P50: quantile(&f.Latency, 0.5), P99: quantile(&f.Latency, 0.99),
		InvalidationLag: ratio(f.Recent[counter.InvalidationLag]/1e6, f.Recent[counter.Invalidations]),
		Clients:         f.Clients, Stampedes: f.Stampedes,
		Totals: counter.Values[uint64](f.Totals),
	}
	for id, rate := range f.Rates {
		m.PerSecond[id] = round(rate)
	}
	if f.Sized() {
		m.Memory, m.Keys = new(f.Memory), new(f.Keys)
	}
	return m
}

func (s *Service) row(p *place, f *stats.Figures) Row {
	return Row{
		Login: p.name.String(), App: p.app.Login, Tenant: p.name.Tenant, Backend: p.backend, Tenanted: p.app.Limits.Tenanted,
		Measures: measure(f), MemoryLimit: p.limits.Memory, Eviction: p.limits.Eviction, Troubles: s.symptoms.Diagnose(f, &p.limits),
	}
}

func (s *Scope) describe(cut bool) {
	slices.SortFunc(s.Processes, func(a, b Process) int { return cmp.Or(cmp.Compare(a.Host, b.Host), a.Started.Compare(b.Started)) })
	var silent, alone int
	for _, p := range s.Processes {
		switch {
		case !p.Answered:
			silent++
			continue
		case p.Gateway:
			s.Gateways++
		default:
			alone++
		}
		if p.Worker {
			s.Workers++
		}
	}
	who := units.Count(s.Gateways, "gateway")
	if alone > 0 {
		who += " and " + units.Count(alone, "worker")
	}
	s.Complete = silent == 0 && !cut && len(s.Processes) > 0
	switch {
	case s.Complete:
		s.Text = "All gateways (" + who + ")"
	case len(s.Processes) == 0 && !cut:
		s.Text = "No gateway answered"
	case silent > 0:
		s.Text = fmt.Sprintf("Only %s: %d more did not answer", who, silent)
	default:
		s.Text = "Only " + who + ": a backend cannot carry questions to any others"
	}
}

// A Series is a history as columns, with a value for each second.
type Series struct {
	Start int64 `json:"start"` // Unix time

	Ops             []float64  `json:"ops"`
	BytesIn         []float64  `json:"bytes_in"`
	BytesOut        []float64  `json:"bytes_out"`
	HitRate         []*float64 `json:"hit_rate"`
	P50             []*float64 `json:"p50_seconds"`
	P99             []*float64 `json:"p99_seconds"`
	Refusals        []float64  `json:"refusals"`
	Throttled       []float64  `json:"throttled"`
	Quota           []float64  `json:"evicted_quota"`
	FairShare       []float64  `json:"evicted_fair_share"`
	Redis           []float64  `json:"evicted_redis"`
	InvalidationLag []*float64 `json:"invalidation_lag_seconds"`
	Memory          []*int64   `json:"memory_bytes"`
}

// newSeries covers the seconds from since until before end. memory is as it is now, or figure.Unknown.
func newSeries(h stats.History, since, end, memory int64) Series {
	s := Series{Start: min(max(since, end-stats.HistorySeconds+1), end-1)}
	if len(h) > 0 {
		memory = h[0].Memory
	}
	for second := s.Start; second < end; second++ {
		p := h.At(second)
		if p.Memory != 0 || p.Rates != (counter.Counts{}) {
			memory = p.Memory
		}
		r := &p.Rates
		var known *int64
		if memory >= 0 {
			known = new(memory)
		}
		s.Ops, s.Memory = append(s.Ops, round(r[counter.Commands])), append(s.Memory, known)
		s.BytesIn, s.BytesOut = append(s.BytesIn, round(r[counter.BytesIn])), append(s.BytesOut, round(r[counter.BytesOut]))
		s.HitRate = append(s.HitRate, ratio(r[counter.Hits], r.Lookups()))
		s.P50, s.P99 = append(s.P50, quantile(&p.Latency, 0.5)), append(s.P99, quantile(&p.Latency, 0.99))
		s.Refusals, s.Throttled = append(s.Refusals, round(r[counter.Refusals])), append(s.Throttled, round(r[counter.Slowed]+r[counter.Delayed]))
		s.Quota, s.FairShare = append(s.Quota, round(r[counter.EvictedByQuota])), append(s.FairShare, round(r[counter.EvictedByShare]))
		s.Redis = append(s.Redis, round(r[counter.EvictedByRedis]))
		s.InvalidationLag = append(s.InvalidationLag, ratio(r[counter.InvalidationLag]/1e6, r[counter.Invalidations]))
	}
	return s
}
