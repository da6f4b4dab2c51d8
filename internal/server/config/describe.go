package config

import (
	"cmp"
	"crypto/tls"
	"maps"
	"slices"
	"strings"

	"github.com/sublet/sublet/internal/invalidation/rule"
	"github.com/sublet/sublet/internal/invalidation/source"
	"github.com/sublet/sublet/internal/invalidation/source/kafka"
	"github.com/sublet/sublet/internal/invalidation/source/nats"
	"github.com/sublet/sublet/internal/invalidation/source/postgres"
	"github.com/sublet/sublet/internal/invalidation/source/stream"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/redis/client"
)

// A Description is every setting in force, without the secrets. Sizes are in bytes, and times in
// seconds. A test fails while a field of Config has no effect on it, and is not listed as hidden.
type Description struct {
	Listen        string                        `json:"listen"`
	TLS           bool                          `json:"tls,omitempty"`
	ClientCA      bool                          `json:"tls_client_ca,omitempty"`
	AdminTLS      bool                          `json:"admin_tls,omitempty"`
	AdminClientCA bool                          `json:"admin_tls_client_ca,omitempty"`
	Admin         string                        `json:"admin,omitempty"`
	Audit         string                        `json:"audit_file,omitempty"`
	Backends      map[string]backendDescription `json:"backends,omitempty"`
	Private       *privateDescription           `json:"private,omitempty"`
	Apps          map[string]appDescription     `json:"apps"`
	Loops         int                           `json:"loops"`
	Timeouts      map[string]float64            `json:"timeouts"`
	Buffers       int64                         `json:"buffers"`
	StateDir      string                        `json:"state_dir,omitempty"`

	ReadCache         int64 `json:"read_cache"`
	ReadCacheMinReads int   `json:"read_cache_min_reads"`
}

type backendDescription struct {
	Address  string   `json:"address"`
	Others   []string `json:"other_addresses,omitempty"`
	Username string   `json:"username,omitempty"`
	tlsDescription

	Fingerprints []string             `json:"tls_fingerprint,omitempty"`
	Sentinel     *sentinelDescription `json:"sentinel,omitempty"`
	MaxMemory    int64                `json:"maxmemory,omitempty"`
	Persistent   *bool                `json:"persistent,omitempty"`
}

type tlsDescription struct {
	TLS         bool   `json:"tls,omitempty"`
	ServerName  string `json:"tls_server_name,omitempty"`
	CA          bool   `json:"tls_ca,omitempty"`
	Certificate bool   `json:"tls_cert,omitempty"`
}

type sentinelDescription struct {
	Service  string `json:"service"`
	Username string `json:"username,omitempty"`
}

type privateDescription struct {
	Dir       string `json:"dir"`
	MaxMemory int64  `json:"maxmemory"`
	Events    string `json:"notify_keyspace_events,omitempty"`
}

type appDescription struct {
	Backend      string                   `json:"backend"`
	Listen       string                   `json:"listen,omitempty"`
	Users        map[string]string        `json:"users,omitempty"` // the access of each
	Placement    string                   `json:"placement"`
	Contexts     []string                 `json:"contexts,omitempty"`
	Deny         []string                 `json:"deny,omitempty"`
	Limits       settings.Limits          `json:"limits"`
	Needs        needsDescription         `json:"needs"`
	Shield       []shieldDescription      `json:"shield,omitempty"`
	Tenants      *tenantsDescription      `json:"tenants,omitempty"`
	Invalidation *invalidationDescription `json:"invalidation,omitempty"`
}

type needsDescription struct {
	Persistence *bool  `json:"persistence,omitempty"`
	Version     string `json:"version,omitempty"`
}

type shieldDescription struct {
	Match   string  `json:"match"`
	MaxWait float64 `json:"max_wait"`
}

type tenantsDescription struct {
	Key            string                         `json:"key"`
	Shared         []string                       `json:"shared,omitempty"`
	Limits         settings.Limits                `json:"limits"`
	Plans          map[string]settings.Limits     `json:"plans,omitempty"`
	Overrides      []string                       `json:"overrides,omitempty"`
	AllowUnmatched bool                           `json:"allow_unmatched,omitempty"`
	Span           []string                       `json:"span,omitempty"`
	Disabled       []string                       `json:"disabled,omitempty"`
	Overridden     map[string]overrideDescription `json:"overridden,omitempty"`
}

type overrideDescription struct {
	Backend     string          `json:"backend,omitempty"`
	Plan        string          `json:"plan,omitempty"`
	OwnPassword bool            `json:"own_password,omitempty"`
	Limits      settings.Limits `json:"limits"` // with what they inherit
}

type invalidationDescription struct {
	Sources []map[string]any  `json:"sources"`
	Rules   []ruleDescription `json:"rules,omitempty"`
	Token   bool              `json:"token,omitempty"`
}

type postgresDescription struct {
	URL   string `json:"url"`
	Table string `json:"table"`
}

type natsDescription struct {
	URL         string `json:"url"`
	Stream      string `json:"stream"`
	Subject     string `json:"subject,omitempty"`
	Durable     string `json:"durable,omitempty"`
	Exclusive   bool   `json:"exclusive"`
	Credentials bool   `json:"credentials,omitempty"`
	tlsDescription
}

type ruleDescription struct {
	Event  []string `json:"event"`
	Tenant string   `json:"tenant,omitempty"`
	DB     int      `json:"db"`
	Keys   []string `json:"keys,omitempty"`
	Tags   []string `json:"tags,omitempty"`
}

// Describe returns what may be shown of the configuration.
func (c *Config) Describe() *Description {
	d := &Description{
		Listen: c.Listen.String(), TLS: c.TLS != nil, Admin: c.Admin.Listen.String(), Loops: c.Loops, Buffers: c.Buffers, StateDir: c.StateDir,
		Audit: c.Audit.File, ReadCache: c.ReadCache.Bytes, ReadCacheMinReads: c.ReadCache.MinReads,
		ClientCA: asksForCertificate(c.TLS), AdminTLS: c.Admin.TLS != nil, AdminClientCA: asksForCertificate(c.Admin.TLS),
		Backends: map[string]backendDescription{}, Apps: map[string]appDescription{},
		Timeouts: map[string]float64{"login": c.Timeouts.Login.Seconds(), "backend": c.Timeouts.Backend.Seconds(), "drain": c.Timeouts.Drain.Seconds()},
	}
	if p := c.Private; p != nil {
		d.Private = &privateDescription{Dir: p.Dir, MaxMemory: p.MaxMemory, Events: p.Events}
	}
	for name, endpoint := range c.Backends {
		d.Backends[name] = describeBackend(&endpoint)
	}
	for _, app := range c.Apps {
		d.Apps[app.Name.String()] = app.describe()
	}
	return d
}

func describeBackend(e *client.Endpoint) backendDescription {
	d := backendDescription{Address: Address{Network: e.Network, Address: e.Address}.String(), Others: e.Others, Username: e.Username, tlsDescription: describeTLS(e.TLS)}
	d.MaxMemory, d.Persistent = e.Stated.MaxMemory, e.Stated.Persistent
	for _, f := range e.Fingerprints {
		d.Fingerprints = append(d.Fingerprints, f.String())
	}
	if e.Sentinel != nil {
		d.Sentinel = &sentinelDescription{Service: e.Sentinel.Service, Username: e.Sentinel.Username}
	}
	return d
}

func asksForCertificate(c *tls.Config) bool { return c != nil && c.ClientCAs != nil }

func describeTLS(c *tls.Config) tlsDescription {
	if c == nil {
		return tlsDescription{}
	}
	return tlsDescription{TLS: true, ServerName: c.ServerName, CA: c.RootCAs != nil, Certificate: len(c.Certificates) > 0}
}

func (app *App) describe() appDescription {
	d := appDescription{
		Backend: app.Backend, Listen: app.Listen.String(), Placement: "pinned", Contexts: app.Contexts, Deny: app.Deny,
		Limits: app.Limits, Needs: needsDescription{Version: app.Needs.Version},
	}
	d.Users = map[string]string{}
	for name, user := range app.Users {
		d.Users[name] = map[bool]string{true: "read", false: "write"}[user.ReadOnly]
	}
	if app.Spread {
		d.Placement = "spread"
	}
	if app.Needs.Persistence || app.Ephemeral {
		d.Needs.Persistence = new(!app.Ephemeral)
	}
	for _, r := range app.Shield {
		d.Shield = append(d.Shield, shieldDescription{Match: r.Match, MaxWait: r.MaxWait.Seconds()})
	}
	if app.Tenants != nil {
		d.Tenants = app.describeTenants()
	}
	if app.Invalidation.Sources == nil {
		return d
	}
	d.Invalidation = &invalidationDescription{Token: app.EventTokens != nil}
	for i, spec := range app.Invalidation.Sources {
		described := map[string]any{spec.Kind(): describeSource(spec)}
		if f, named := app.Invalidation.Formats[i]; named {
			described["format"] = f
		}
		d.Invalidation.Sources = append(d.Invalidation.Sources, described)
	}
	for _, r := range app.Invalidation.Rules.Rules {
		d.Invalidation.Rules = append(d.Invalidation.Rules, describeRule(&r))
	}
	return d
}

func (app *App) describeTenants() *tenantsDescription {
	t, limits := app.Tenants, app.AllLimits()
	d := &tenantsDescription{Key: t.Key.Template(), Shared: t.Shared, Limits: t.Limits, Overrides: slices.Sorted(maps.Keys(t.Overrides)), Overridden: map[string]overrideDescription{}}
	d.AllowUnmatched, d.Span, d.Plans = t.AllowUnmatched, t.Span, t.Plans
	d.Limits.Eviction = cmp.Or(t.Limits.Eviction, app.Limits.Eviction)
	for _, name := range d.Overrides {
		o := t.Overrides[name]
		d.Overridden[name] = overrideDescription{Backend: o.Backend, Plan: o.Plan, OwnPassword: len(o.Passwords) > 0, Limits: limits.Of(name)}
		if o.Disabled {
			d.Disabled = append(d.Disabled, name)
		}
	}
	return d
}

func describeSource(spec source.Spec) any {
	switch s := spec.(type) {
	case stream.Spec:
		return s.Key
	case postgres.Spec:
		return postgresDescription{URL: withoutSecrets(s.URL), Table: s.Table.SQL()}
	case kafka.Spec:
		return describeKafka(s)
	case nats.Spec:
		var servers []string
		for server := range strings.SplitSeq(s.URL, ",") {
			servers = append(servers, withoutSecrets(strings.TrimSpace(server)))
		}
		return natsDescription{
			URL: strings.Join(servers, ","), Stream: s.Stream, Subject: s.Subject, Durable: s.Durable,
			Exclusive: s.Exclusive, Credentials: s.Credentials != nil, tlsDescription: describeTLS(s.TLS),
		}
	}
	return nil
}

// withoutSecrets keeps a URL's scheme, hosts and path. The user may be a token, and a parameter a password.
func withoutSecrets(address string) string {
	scheme, rest, _ := strings.Cut(address, "://")
	rest = rest[strings.LastIndexByte(rest, '@')+1:]
	rest, _, _ = strings.Cut(rest, "?")
	return scheme + "://" + rest
}

func describeRule(r *rule.Rule) ruleDescription {
	d := ruleDescription{Event: r.Events, DB: r.DB}
	if r.Tenant != nil {
		d.Tenant = r.Tenant.String()
	}
	for _, t := range r.Keys {
		d.Keys = append(d.Keys, t.String())
	}
	for _, t := range r.Tags {
		d.Tags = append(d.Tags, t.String())
	}
	return d
}
