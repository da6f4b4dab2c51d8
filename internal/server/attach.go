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
type Attachment struct {
	s *server
	// silent means that some backend had not answered when it began.
	silent bool
}

// Attach needs no running gateway, except to run the private Redis. A backend that hangs
// delays it only a little, but all are asked: any of them may have the record of a move.
func Attach(ctx context.Context, cfg *config.Config) (*Attachment, error) {
	s := &server{Options: Options{Role: OnlyWorker, Logger: slog.New(slog.DiscardHandler)}, cfg: cfg, attached: true}
	if err := s.startDataPlane(ctx); err != nil {
		return nil, err
	}
	s.applyToGateway(cfg)
	all := awaitBackends(ctx, cfg, silentPatience, s.gateway.AwaitBackend)
	return &Attachment{s: s, silent: !all}, nil
}

// Open is an operator.Opener.
func (a *Attachment) Open(ctx context.Context, name keyspace.Name) (*client.Conn, error) {
	a.s.gateway.AwaitHomes(ctx, name)
	if err := a.s.gateway.ReadyFor(name); err != nil {
		return nil, err
	}
	return a.s.operate(ctx, name)
}

// Copies is an operator.Copies.
func (a *Attachment) Copies(ctx context.Context, name keyspace.Name, visit func(operator.Copy) error) error {
	a.s.gateway.AwaitHomes(ctx, name)
	return a.s.copies(ctx, name, visit)
}

// Detach ends the gateway.
func (a *Attachment) Detach() {
	if a.s.tenants != nil {
		a.s.tenants.Close()
	}
	ended, end := context.WithCancel(context.Background())
	end()
	a.s.gateway.Shutdown(ended)
}
