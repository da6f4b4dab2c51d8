package daemon

import (
	"context"
	"log/slog"
	"time"

	"github.com/sublet/sublet/internal/advice"
	"github.com/sublet/sublet/internal/config"
	"github.com/sublet/sublet/internal/keyspace"
	"github.com/sublet/sublet/internal/space"
	"github.com/sublet/sublet/internal/upstream"
	"github.com/sublet/sublet/internal/view"
	"github.com/sublet/sublet/internal/watch"
)

func (d *daemon) startViews() {
	d.watcher = watch.New(&d.meters)
	d.views = view.Start(view.Options{
		Open: d.operate, Watcher: d.watcher, Sources: d.worker.Status,
		Version: d.Version, Gateway: d.Role != OnlyWorker, Worker: d.Role != OnlyGateway,
	})
}

// applyToViews follows applyToGateway. It gives the backends as long as wait to carry a first message.
func (d *daemon) applyToViews(ctx context.Context, cfg *config.Config, wait time.Duration) {
	next := view.Config{Backends: d.gateway.Backends(), Homes: d.gateway.Homes}
	for _, app := range cfg.Apps {
		limits := cfg.Directory.Policy(app.Name).Limits()
		next.Apps = append(next.Apps, advice.App{Login: app.Name.String(), Limits: limits, Ephemeral: app.Ephemeral})
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	d.views.Apply(ctx, next)
}

// Observe lets a command ask the running gateways and workers for their figures,
// and work in the namespaces as Attach does.
func Observe(ctx context.Context, cfg *config.Config) (views *view.Service, open space.Opener, detach func(), err error) {
	d := &daemon{Options: Options{Role: OnlyWorker, Logger: slog.New(slog.DiscardHandler)}, cfg: cfg}
	if err := d.startDataPlane(ctx); err != nil {
		return nil, nil, nil, err
	}
	d.applyToGateway(cfg)
	d.gateway.AwaitProbes(ctx)
	open = func(ctx context.Context, name keyspace.Name) (*upstream.Console, error) {
		if err := d.gateway.ReadyFor(name); err != nil {
			return nil, err
		}
		return d.operate(ctx, name)
	}
	d.views = view.Start(view.Options{Open: open})
	d.applyToViews(ctx, cfg, 3*time.Second)
	return d.views, open, func() {
		d.views.Close()
		ended, end := context.WithCancel(ctx)
		end()
		d.gateway.Shutdown(ended)
	}, nil
}
