package server

import (
	"context"

	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/supervisor"
	"github.com/sublet/sublet/internal/server/config"
)

func (s *server) findPrivate(ctx context.Context, p *config.Private) (supervisor.Endpoint, error) {
	if s.Role == OnlyWorker {
		return supervisor.Locate(p.Dir)
	}
	program, err := supervisor.Find()
	if err == nil {
		s.private, err = supervisor.Start(ctx, supervisor.Options{Program: program, Dir: p.Dir, MaxMemory: p.MaxMemory, Events: p.Events, Logger: s.Logger})
	}
	if err != nil {
		return supervisor.Endpoint{}, err
	}
	return s.private.Endpoint(), nil
}

func (s *server) backends(cfg *config.Config) map[string]client.Endpoint {
	if cfg.Private == nil {
		return cfg.Backends
	}
	return privateBackends(s.privateAt)
}

// Backends returns a config's backends, or else the private Redis that another process runs.
func Backends(cfg *config.Config) (map[string]client.Endpoint, error) {
	if cfg.Private == nil {
		return cfg.Backends, nil
	}
	e, err := supervisor.Locate(cfg.Private.Dir)
	if err != nil {
		return nil, err
	}
	return privateBackends(e), nil
}

func privateBackends(e supervisor.Endpoint) map[string]client.Endpoint {
	return map[string]client.Endpoint{config.DefaultBackend: e.Client()}
}
