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
type Attachment struct{ s *server }

// Attach needs no running gateway, except to run the private Redis.
func Attach(ctx context.Context, cfg *config.Config) (*Attachment, error) {
	s := &server{Options: Options{Role: OnlyWorker, Logger: slog.New(slog.DiscardHandler)}, cfg: cfg}
	if err := s.startDataPlane(ctx); err != nil {
		return nil, err
	}
	s.applyToGateway(cfg)
	s.gateway.AwaitProbes(ctx)
	return &Attachment{s}, nil
}

// Open is an operator.Opener.
func (a *Attachment) Open(ctx context.Context, name keyspace.Name) (*client.Conn, error) {
	if err := a.s.gateway.ReadyFor(name); err != nil {
		return nil, err
	}
	return a.s.operate(ctx, name)
}

// Copies is an operator.Copies.
func (a *Attachment) Copies(ctx context.Context, name keyspace.Name, visit func(operator.Copy) error) error {
	return a.s.copies(ctx, name, visit)
}

// Detach ends the gateway.
func (a *Attachment) Detach() {
	ended, end := context.WithCancel(context.Background())
	end()
	a.s.gateway.Shutdown(ended)
}
