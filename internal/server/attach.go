package server

import (
	"context"
	"log/slog"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/ops/operator"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/server/config"
)

// An Attachment lets a command work in the namespaces, through a gateway of its own that has no listeners.
type Attachment struct{ d *daemon }

// Attach needs no running gateway, except to run the private Redis.
func Attach(ctx context.Context, cfg *config.Config) (*Attachment, error) {
	d := &daemon{Options: Options{Role: OnlyWorker, Logger: slog.New(slog.DiscardHandler)}, cfg: cfg}
	if err := d.startDataPlane(ctx); err != nil {
		return nil, err
	}
	d.applyToGateway(cfg)
	d.gateway.AwaitProbes(ctx)
	return &Attachment{d}, nil
}

// Open is a space.Opener.
func (a *Attachment) Open(ctx context.Context, name keyspace.Name) (*client.Conn, error) {
	if err := a.d.gateway.ReadyFor(name); err != nil {
		return nil, err
	}
	return a.d.operate(ctx, name)
}

// Copies is a space.Copies.
func (a *Attachment) Copies(ctx context.Context, name keyspace.Name, visit func(operator.Copy) error) error {
	return a.d.copies(ctx, name, visit)
}

// Detach ends the gateway.
func (a *Attachment) Detach() {
	ended, end := context.WithCancel(context.Background())
	end()
	a.d.gateway.Shutdown(ended)
}
