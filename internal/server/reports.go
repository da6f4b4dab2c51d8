package server

import (
	"context"
	"time"

	"github.com/sublet/sublet/internal/server/config"
	"github.com/sublet/sublet/internal/telemetry/report"
	"github.com/sublet/sublet/internal/telemetry/stats"
)

func (s *server) startReports() {
	s.aggregator = stats.NewAggregator(&s.counters)
	s.reports = report.Start(report.Options{
		Open: s.operate, Aggregator: s.aggregator, Sources: s.worker.Status, Staleness: s.worker.Staleness,
		Version: s.Version, Gateway: s.Role != OnlyWorker, Worker: s.Role != OnlyGateway,
	})
}

// applyToReports follows applyToGateway. It gives the backends as long as wait to carry a first message.
func (s *server) applyToReports(ctx context.Context, cfg *config.Config, wait time.Duration) {
	next := report.Config{Digest: report.Digest(cfg.Digests.Shared), Backends: s.gateway.Backends(), Homes: s.gateway.Homes, Exposures: s.gateway.Exposures}
	invalidation := cfg.Invalidation()
	for _, app := range cfg.Apps {
		policy := cfg.Directory.Policy(app.Name)
		_, invalidated := invalidation[app.Name]
		next.Apps = append(next.Apps, report.App{
			Login: app.Name.String(), Limits: policy.Limits(), State: policy.State, Layout: policy.Layout(true), Ephemeral: app.Ephemeral, Invalidated: invalidated,
		})
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	s.reports.Apply(ctx, next)
}

// Observe lets a command ask the running gateways and workers for their figures. Close it before Detach.
func (a *Attachment) Observe(ctx context.Context) *report.Service {
	a.s.reports = report.Start(report.Options{Open: a.Open})
	wait := longestPatience
	if a.silent {
		wait = silentPatience / 4 // That backend would take all that it is given.
	}
	a.s.applyToReports(ctx, a.s.cfg, wait)
	return a.s.reports
}
