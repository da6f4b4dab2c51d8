package server

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/peers/tenants"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/server/config"
	"github.com/sublet/sublet/internal/server/tenancy"
)

// A tenantHost is the server as its store of tenants' settings sees it.
type tenantHost struct{ *server }

func (h tenantHost) Holders(app keyspace.Name) []*upstream.Backend { return h.gateway.Holders(app) }

func (h tenantHost) Reassign(app keyspace.Name, change settings.Reassignment) {
	h.gateway.Reassign(app, change)
	if change.Broad {
		tenancy.LogMissingPlans(h.Logger, app, h.tenancy.Load().Config.Directory.Policy(app))
	}
}

func (s *server) openTenants(mode tenants.Mode) {
	s.tenants = tenants.New(tenants.Options{Host: tenantHost{s}, Mode: mode, Dirs: s.cfg.StateDirs(s.ConfigPath), Logger: s.Logger})
}

// assignTenants gives a config its tenants' assignments. It comes before anything else is given the config.
func (s *server) assignTenants(cfg *config.Config) {
	cfg.Directory = cfg.Directory.With(s.tenants.Assignments)
}

// followTenants follows applyToGateway.
func (s *server) followTenants(cfg *config.Config) {
	s.tenancy.Store(&tenancy.Service{Config: cfg, Store: s.tenants, Open: s.operate, Copies: s.copies, Backend: s.endpointOf})
	apps := tenancy.Apps(cfg)
	s.tenants.Follow(apps, slices.Collect(maps.Values(s.gateway.Backends())))
	for _, app := range apps {
		if policy := cfg.Directory.Policy(app); policy.Assignments().Fault() == nil { // Or else Reassign will.
			tenancy.LogMissingPlans(s.Logger, app, policy)
		}
	}
}

func (s *server) endpointOf(name keyspace.Name) client.Endpoint {
	return s.settings.Load().Backends[s.gateway.Home(name)]
}

// awaitTenants waits until the tenants' settings on a backend that answers are in force.
func (s *server) awaitTenants(ctx context.Context, backend string) error {
	err := s.gateway.AwaitBackend(ctx, backend)
	if b := s.gateway.Backends()[backend]; b.Reachable() == nil {
		s.tenants.Await(ctx, b)
	}
	return err
}

// awaitNewTenants waits a moment for the settings of any app that a reload has given tenants.
func (s *server) awaitNewTenants(ctx context.Context, cfg *config.Config) {
	ctx, cancel := context.WithTimeout(ctx, silentPatience)
	defer cancel()
	for _, app := range tenancy.Apps(cfg) {
		if home := s.gateway.Holders(app)[0]; cfg.Directory.Policy(app).Assignments().Fault() != nil && home.Reachable() == nil {
			s.tenants.Await(ctx, home)
		}
	}
}

// tenantsReady says whether any app is stopped for want of its tenants' settings.
func (s *server) tenantsReady() error {
	cfg := s.tenancy.Load().Config
	for _, app := range tenancy.Apps(cfg) {
		if cfg.Directory.Policy(app).Assignments().Fault() != nil {
			return errors.New("tenants' settings cannot be read")
		}
	}
	return nil
}

func (s *server) tenantService() (*tenancy.Service, error) {
	if phase(s.phase.Load()) == starting {
		return nil, errors.New("the gateway is starting")
	}
	return s.tenancy.Load(), nil
}

// Tenants lets a command work on tenants, and gives the attachment's config their assignments.
// path is that config's file. In the mode OnlyRead, it first reads those of one app, or for a zero name of all.
func (a *Attachment) Tenants(ctx context.Context, path string, mode tenants.Mode, app keyspace.Name) *tenancy.Service {
	s := a.s
	s.ConfigPath = path
	s.openTenants(mode)
	s.assignTenants(s.cfg)
	service := &tenancy.Service{Config: s.cfg, Store: s.tenants, Open: a.Opener(path), Copies: a.Copies, Backend: s.endpointOf}
	s.tenancy.Store(service)
	apps := slices.DeleteFunc(tenancy.Apps(s.cfg), func(name keyspace.Name) bool { return app != keyspace.Name{} && name != app })
	s.tenants.Follow(apps, slices.Collect(maps.Values(s.gateway.Backends())))
	for _, name := range apps {
		s.gateway.AwaitHomes(ctx, name)
		if home := s.gateway.Holders(name)[0]; home.Reachable() == nil {
			s.tenants.Await(ctx, home)
		}
	}
	return service
}
