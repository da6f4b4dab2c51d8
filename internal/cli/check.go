package cli

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sublet/sublet/internal/server/config"
)

func checkCommand(configPath *string) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Validate the configuration, without connecting to anything",
		Args:  arity(0, 0),
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, err := config.Load(*configPath)
		if fault, ok := errors.AsType[*config.Error](err); ok && *asJSON {
			return errors.Join(err, printJSON(cmd, checkReport{Error: fault}))
		}
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(cmd, summarize(cfg))
		}
		var apps []string
		for _, app := range cfg.Apps {
			apps = append(apps, app.Name.String())
		}
		backends := "a private Redis"
		if cfg.Private == nil {
			backends = strings.Join(cfg.BackendNames(), ", ")
		}
		return printLine(cmd, "%s is valid\n  listen:   %s\n  backends: %s\n  apps:     %s", *configPath, cfg.Listen, backends, strings.Join(apps, ", "))
	}
	return cmd
}

// checkReport shows how the file was understood. It has no field for a secret.
type checkReport struct {
	OK       bool                     `json:"ok"`
	Error    *config.Error            `json:"error,omitempty"`
	Listen   string                   `json:"listen,omitempty"`
	TLS      bool                     `json:"tls,omitempty"`
	Admin    string                   `json:"admin,omitempty"`
	Backends map[string]backendReport `json:"backends,omitempty"`
	Private  *privateReport           `json:"private,omitempty"`
	Apps     map[string]appReport     `json:"apps,omitempty"`
	Loops    int                      `json:"loops,omitempty"`
	Timeouts map[string]float64       `json:"timeouts,omitempty"` // seconds
	Buffers  int64                    `json:"buffers,omitempty"`
}

type backendReport struct {
	Address string `json:"address"`
	TLS     bool   `json:"tls,omitempty"`
}

type privateReport struct {
	Dir       string `json:"dir"`
	MaxMemory int64  `json:"maxmemory"`
}

type appReport struct {
	Backend  string         `json:"backend"`
	Listen   string         `json:"listen,omitempty"`
	Contexts []string       `json:"contexts,omitempty"`
	Deny     []string       `json:"deny,omitempty"`
	Tenants  *tenantsReport `json:"tenants,omitempty"`
}

type tenantsReport struct {
	Shared    []string `json:"shared,omitempty"`
	Overrides []string `json:"overrides,omitempty"`
	Disabled  []string `json:"disabled,omitempty"`
}

func summarize(cfg *config.Config) checkReport {
	r := checkReport{
		OK:       true,
		Listen:   cfg.Listen.String(),
		TLS:      cfg.TLS != nil,
		Admin:    cfg.Admin.Listen.String(),
		Backends: map[string]backendReport{},
		Apps:     map[string]appReport{},
		Loops:    cfg.Loops,
		Buffers:  cfg.Buffers,
		Timeouts: map[string]float64{
			"login":   cfg.Timeouts.Login.Seconds(),
			"backend": cfg.Timeouts.Backend.Seconds(),
			"drain":   cfg.Timeouts.Drain.Seconds(),
		},
	}
	if p := cfg.Private; p != nil {
		r.Private = &privateReport{Dir: p.Dir, MaxMemory: p.MaxMemory}
	}
	for name, e := range cfg.Backends {
		r.Backends[name] = backendReport{Address: config.Address{Network: e.Network, Address: e.Address}.String(), TLS: e.TLS != nil}
	}
	for _, app := range cfg.Apps {
		r.Apps[app.Name.String()] = summarizeApp(app)
	}
	return r
}

func summarizeApp(app config.App) appReport {
	r := appReport{Backend: app.Backend, Listen: app.Listen.String(), Contexts: app.Contexts, Deny: app.Deny}
	if t := app.Tenants; t != nil {
		r.Tenants = &tenantsReport{Shared: t.Shared, Overrides: slices.Sorted(maps.Keys(t.Overrides))}
		for _, name := range r.Tenants.Overrides {
			if t.Overrides[name].Disabled {
				r.Tenants.Disabled = append(r.Tenants.Disabled, name)
			}
		}
	}
	return r
}
