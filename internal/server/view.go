package server

import (
	"context"
	"time"

	"github.com/sublet/sublet/internal/server/config"
	"github.com/sublet/sublet/internal/telemetry/report"
	"github.com/sublet/sublet/internal/telemetry/stats"
)

func (d *daemon) startViews() {
	d.watcher = stats.NewAggregator(&d.meters)
	d.views = report.Start(report.Options{
		Open: d.operate, Aggregator: d.watcher, Sources: d.worker.Status,
		Version: d.Version, Gateway: d.Role != OnlyWorker, Worker: d.Role != OnlyGateway,
	})
}

// applyToViews follows applyToGateway. It gives the backends as long as wait to carry a first message.
func (d *daemon) applyToViews(ctx context.Context, cfg *config.Config, wait time.Duration) {
	next := report.Config{Backends: d.gateway.Backends(), Homes: d.gateway.Homes, Exposures: d.gateway.Exposures}
	for _, app := range cfg.Apps {
		limits := cfg.Directory.Policy(app.Name).Limits()
		next.Apps = append(next.Apps, report.App{Login: app.Name.String(), Limits: limits, Ephemeral: app.Ephemeral})
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	d.views.Apply(ctx, next)
}

// Observe lets a command ask the running gateways and workers for their figures. Close it before Detach.
func (a *Attachment) Observe(ctx context.Context) *report.Service {
	a.d.views = report.Start(report.Options{Open: a.Open})
	a.d.applyToViews(ctx, a.d.cfg, 3*time.Second)
	return a.d.views
}
