package daemon

import (
	"context"
	"log/slog"

	"github.com/sublet/sublet/internal/config"
	"github.com/sublet/sublet/internal/keyspace"
	"github.com/sublet/sublet/internal/space"
	"github.com/sublet/sublet/internal/upstream"
)

// Attach lets a command work in the namespaces, through a gateway of its own that
// has no listeners. It needs no running gateway, except to run the private Redis.
func Attach(ctx context.Context, cfg *config.Config) (open space.Opener, detach func(), err error) {
	d := &daemon{Options: Options{Role: OnlyWorker, Logger: slog.New(slog.DiscardHandler)}, cfg: cfg}
	if err := d.startDataPlane(ctx); err != nil {
		return nil, nil, err
	}
	d.applyToGateway(cfg)
	d.gateway.AwaitProbes(ctx)
	open = func(ctx context.Context, name keyspace.Name) (*upstream.Console, error) {
		if err := d.gateway.ReadyFor(name); err != nil {
			return nil, err
		}
		return d.gateway.Operate(ctx, name)
	}
	return open, func() {
		ended, end := context.WithCancel(ctx)
		end()
		d.gateway.Shutdown(ended)
	}, nil
}
