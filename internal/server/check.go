package server

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sublet/sublet/internal/limits/accounting"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/peers/placement"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/server/config"
)

// checkBackends refuses limits and needs that a backend cannot meet, and a layout
// that is not that of the stored keys. A backend that is down is not waited for.
func (s *server) checkBackends(ctx context.Context, cfg *config.Config) error {
	endpoints := s.backends(cfg)
	clients, copies := map[string]*client.Client{}, map[string]*placement.Copy{}
	var mu sync.Mutex
	var connecting sync.WaitGroup
	for name, endpoint := range endpoints {
		connecting.Go(func() {
			backend, err := client.Connect(ctx, endpoint, min(cfg.Timeouts.Backend, 3*time.Second))
			if err != nil {
				return
			}
			records, err := placement.Read(placement.Through(backend))
			mu.Lock()
			defer mu.Unlock()
			clients[name] = backend
			if err == nil {
				copies[name] = records
			}
		})
	}
	connecting.Wait()
	var errs []error
	for backend, apps := range s.residents(cfg, placement.Merge(nil, copies)) {
		client, limits := clients[backend], map[string]settings.AppLimits{}
		if client == nil {
			continue
		}
		for app := range apps {
			policy := cfg.Directory.Policy(app)
			limits[app.String()] = policy.Limits()
			if err := placement.ClaimLayout(client, app.In(policy.Layout(true))); errors.As(err, new(*placement.LayoutError)) {
				errs = append(errs, fmt.Errorf("backend %s: %w", backend, err))
			}
		}
		if err := accounting.Check(ctx, endpoints[backend], limits); err != nil {
			errs = append(errs, fmt.Errorf("backend %s: %w", backend, err))
		}
	}
	for _, client := range clients {
		client.Close()
	}
	return errors.Join(errs...)
}

// residents returns the apps that have a namespace on each backend.
func (s *server) residents(cfg *config.Config, view *placement.View) map[string]map[keyspace.Name]bool {
	names := cfg.Directory.Apps()
	for _, app := range names {
		for _, tenant := range cfg.Directory.Policy(app).Elsewhere() {
			names = append(names, keyspace.Name{Env: app.Env, App: app.App, Tenant: tenant})
		}
	}
	for name := range view.Moves {
		if cfg.Directory.Policy(name) == nil {
			continue
		}
		names = append(names, name)
		if own := view.Own(name, cfg.Directory.Configured); own != cfg.Directory.Configured(name) && s.Role != OnlyWorker {
			s.Logger.Warn("a namespace has moved, and the config does not say so yet", "login", name.String(), "backend", view.Home(name, cfg.Directory.Configured))
		}
	}
	residents := map[string]map[keyspace.Name]bool{}
	for _, name := range names {
		home := view.Home(name, cfg.Directory.Configured)
		if residents[home] == nil {
			residents[home] = map[keyspace.Name]bool{}
		}
		residents[home][name.AppName()] = true
	}
	return residents
}
