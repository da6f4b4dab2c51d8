package server

import (
	"context"
	"errors"

	"github.com/sublet/sublet/internal/server/config"
)

// reload does everything that can fail before it changes anything.
func (s *server) reload(ctx context.Context) error {
	cfg, err := s.load()
	if err != nil {
		return err
	}
	if err := needsRestart(s.cfg, cfg); err != nil {
		return err
	}
	if err := s.checkBackends(ctx, cfg); err != nil {
		return err
	}
	bound, err := s.bind(cfg)
	if err != nil {
		return err
	}
	// Apply drops the clients whom a listener no longer logs in, so old listeners
	// change before it. New listeners may name new apps, so they open after it.
	s.updateListeners(cfg)
	s.applyToGateway(cfg)
	s.worker.Apply(cfg.Invalidation())
	s.applyToReports(ctx, cfg, 0)
	s.openListeners(cfg, bound.clients)
	s.switchAdmin(cfg, bound.admin)
	s.cfg = cfg
	return nil
}

func needsRestart(old, next *config.Config) error {
	switch {
	case old.Loops != next.Loops:
		return errors.New("changing `loops` needs a restart")
	case (old.Private == nil) != (next.Private == nil):
		return errors.New("changing between the private Redis and `backends` needs a restart")
	case old.Private != nil && *old.Private != *next.Private:
		return errors.New("changing `private` needs a restart")
	}
	return nil
}
