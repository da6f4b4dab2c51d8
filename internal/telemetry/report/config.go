package report

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/sublet/sublet/internal/namespace/settings"

	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/telemetry/counter"
	"github.com/sublet/sublet/internal/telemetry/stats"
)

// ErrUnknown is wrapped by the error for a login that the configuration does not have.
var ErrUnknown = errors.New("no such namespace")

// A Config is what a reload replaces.
type Config struct {
	Digest   Digest
	Apps     []App
	Backends map[string]*upstream.Backend
	// Homes returns the backend of every app, and of each tenant that does not live with its app.
	Homes func() map[keyspace.Name]string
	// Exposures says why memory protection does not hold, for each backend where it does not. Only a gateway knows.
	Exposures func() map[string]string
}

// A layout is a Config, with where its namespaces live at one time.
type layout struct {
	*Config

	homes map[keyspace.Name]string
}

func (s *Service) layout() *layout {
	config := s.config.Load()
	return &layout{config, config.Homes()}
}

func (c *layout) app(login string) *App {
	if i := slices.IndexFunc(c.Apps, func(a App) bool { return a.Login == login }); i >= 0 {
		return &c.Apps[i]
	}
	return nil
}

// A namespace is a login that the configuration has.
type namespace struct {
	name    keyspace.Name
	app     *App
	backend string
	limits  settings.Limits
}

func (ns *namespace) state() string {
	if ns.name.Tenant == "" || ns.name.Tenant == counter.Other || ns.app.State == nil {
		return ""
	}
	return ns.app.State(ns.name.Tenant)
}

func (c *layout) find(login string) (namespace, error) {
	name, err := stats.ParseLogin(login)
	if err != nil {
		return namespace{}, fmt.Errorf("%w: %w", ErrUnknown, err)
	}
	switch app := c.app(name.AppName().String()); {
	case app == nil:
		return namespace{}, fmt.Errorf("%w: the config has no app %s", ErrUnknown, name.AppName())
	case name.Tenant != "" && !app.Limits.Tenanted:
		return namespace{}, fmt.Errorf("%w: %s has no tenants", ErrUnknown, app.Login)
	default:
		return namespace{name, app, cmp.Or(c.homes[name], c.homes[name.AppName()]), stats.LimitsOf(&app.Limits, name.Tenant)}, nil
	}
}
