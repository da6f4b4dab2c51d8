package report

import (
	"cmp"
	"context"
	"slices"

	"github.com/sublet/sublet/internal/invalidation/worker"
	"github.com/sublet/sublet/internal/telemetry/stats"
	"github.com/sublet/sublet/internal/telemetry/units"
)

// An Overview is all apps together.
type Overview struct {
	Scope        Scope     `json:"scope"`
	Total        Measures  `json:"total"`
	Backends     []Backend `json:"backends"`
	Invalidation []Source  `json:"invalidation"`
	History      Series    `json:"history,omitzero"`
}

// A Source is one source of events, over all workers. Its counts and lags are
// since each started.
type Source struct {
	App    string `json:"app"`
	Source string `json:"source"`
	// Trouble says what is wrong, if anything is.
	Trouble string   `json:"trouble,omitempty"`
	Workers int      `json:"workers"`
	Backlog int64    `json:"backlog"`
	Oldest  float64  `json:"oldest_seconds"`
	Applied uint64   `json:"applied"`
	Ignored uint64   `json:"ignored"`
	Dead    uint64   `json:"dead"`
	P50     *float64 `json:"lag_p50_seconds"`
	P99     *float64 `json:"lag_p99_seconds"`
}

// Overview returns the totals, with their history if that is wanted.
func (s *Service) Overview(ctx context.Context, history bool) (Overview, error) {
	config := s.layout()
	q := question{History: history, Sources: true, Exposures: true}
	for _, app := range config.Apps {
		q.Snapshots = append(q.Snapshots, app.Login)
	}
	r, err := s.ask(ctx, q)
	if err != nil {
		return Overview{}, err
	}
	var total stats.Snapshot
	for _, login := range q.Snapshots {
		f, _ := r.snapshot(login)
		total.Add(f)
	}
	o := Overview{Scope: r.scope, Total: measure(&total), Backends: s.Backends(), Invalidation: r.sources(config)}
	if !slices.ContainsFunc(o.Backends, func(b Backend) bool { return b.Up }) {
		o.Total.dropAnswered()
	}
	if r.scope.Gateways > 0 {
		for i := range o.Backends {
			o.Backends[i].setExposure(r.exposure(o.Backends[i].Name))
		}
	}
	if since := r.second; history {
		for _, a := range r.all {
			since = min(since, a.from.Started.Unix())
		}
		o.History = newSeries(r.history(), since, r.second, 0)
		o.History.Memory = nil
	}
	return o, nil
}

func (r *answers) sources(config *layout) []Source {
	type sum struct {
		worker.Status

		workers int
	}
	sums := map[[2]string]sum{}
	for _, a := range r.all {
		for _, status := range a.Sources {
			id := [2]string{status.App, status.Source}
			s := sums[id]
			s.Backlog = max(s.Backlog, status.Backlog)
			s.Oldest = max(s.Oldest, status.Oldest)
			s.Error = cmp.Or(s.Error, status.Error)
			s.Applied += status.Applied
			s.Ignored += status.Ignored
			s.Dead += status.Dead
			s.Lag.Add(&status.Lag)
			if a.from.Worker {
				s.workers++
			}
			if config.app(status.App) != nil {
				sums[id] = s
			}
		}
	}
	all := []Source{}
	for id, s := range sums {
		source := Source{
			App: id[0], Source: id[1], Workers: s.workers, Backlog: s.Backlog, Oldest: round(s.Oldest),
			Applied: s.Applied, Ignored: s.Ignored, Dead: s.Dead, P50: lagQuantile(&s.Lag, 0.5), P99: lagQuantile(&s.Lag, 0.99),
		}
		switch {
		case s.Error != "":
			source.Trouble = units.Escape(s.Error)
		case s.workers == 0:
			source.Trouble = "no worker is running"
		case s.Oldest > worker.StuckAfter:
			source.Trouble = "an event has waited for " + units.Duration(s.Oldest)
		}
		all = append(all, source)
	}
	slices.SortFunc(all, func(a, b Source) int { return cmp.Or(cmp.Compare(a.App, b.App), cmp.Compare(a.Source, b.Source)) })
	return all
}

func lagQuantile(lags *worker.Lags, q float64) *float64 {
	seconds, known := lags.Quantile(q)
	if !known {
		return nil
	}
	return new(round(seconds))
}
