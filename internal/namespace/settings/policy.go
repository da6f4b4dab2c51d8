package settings

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/shield"
	"github.com/sublet/sublet/internal/redis/command"
)

// A Policy is the rules of one app, for all its logins.
type Policy struct {
	app    App
	limits AppLimits
	denied []bool // by Spec.ID
	pool   PoolRules
}

// newPolicy takes an app that has been checked.
func newPolicy(app App) *Policy {
	specs := command.Builtin().All()
	p := &Policy{app: app, limits: app.AllLimits(), denied: make([]bool, len(specs))}
	p.pool = newPoolRules(app.Tenants)
	for _, entry := range app.Deny {
		denied, _ := deniedBy(entry)
		for _, spec := range specs {
			if spec == denied || spec.Parent == denied || (denied.Name == "eval" && spec.Group == "scripting") {
				p.denied[spec.ID] = true
			}
		}
	}
	return p
}

// Backend names the backend that holds the app's keys.
func (p *Policy) Backend() string { return p.app.Backend }

// Tenanted reports whether the app has tenants.
func (p *Policy) Tenanted() bool { return p.app.Tenants != nil }

// Limits returns the app's limits.
func (p *Policy) Limits() AppLimits {
	limits := p.limits
	limits.Assigned = limits.Assignments.kindsUnder(limits.Plans)
	return limits
}

// Assignments returns what has been set for the app's tenants outside the config.
func (p *Policy) Assignments() *Assignments { return p.limits.Assignments }

// State returns the word for whether one of the app's tenants is served: active, suspended or disabled.
func (p *Policy) State(tenant string) string {
	switch {
	case p.pool.Disabled[tenant]:
		return "disabled"
	case p.Assignments().Of(tenant).Suspended:
		return "suspended"
	}
	return "active"
}

// Tenants returns what the config says of the app's tenants, or nil. It must not be modified.
func (p *Policy) Tenants() *Tenants { return p.app.Tenants }

// Layout returns how the app's keys are named on a backend.
func (p *Policy) Layout(cluster bool) keyspace.Layout {
	return keyspace.LayoutOf(cluster, p.app.Spread, p.Tenanted())
}

// Spelling returns how the app's keys name their tenants.
func (p *Policy) Spelling() keyspace.Spelling { return p.limits.Spelling }

// Space returns how the keys of one of the app's namespaces are named on a backend.
func (p *Policy) Space(name keyspace.Name, cluster bool) keyspace.Space {
	return name.In(p.Layout(cluster), p.Spelling())
}

// Elsewhere returns the tenants to which the settings give a backend of their own.
func (p *Policy) Elsewhere() (tenants []string) {
	if p.Tenanted() {
		for name, override := range p.app.Tenants.Overrides {
			if override.Backend != "" {
				tenants = append(tenants, name)
			}
		}
	}
	return tenants
}

// Lifted returns the policy without its deny list.
func (p *Policy) Lifted() *Policy {
	return &Policy{app: p.app, limits: p.limits, denied: make([]bool, len(p.denied))}
}

// Shield returns the rules of the app's shield.
func (p *Policy) Shield() []shield.Rule { return p.app.Shield }

// Denies reports whether the app's deny list covers a command. EVAL there covers
// every form of scripting.
func (p *Policy) Denies(spec *command.Spec) bool { return p.denied[spec.ID] }

// Rules returns the rules for the names that one of the app's logins uses.
func (p *Policy) Rules(login keyspace.Name) Rules {
	rules := Rules{Spelling: p.Spelling()}
	if len(p.app.Contexts) > 0 {
		rules.Contexts = append(slices.Clone(p.app.Contexts), keyspace.LibraryContext)
	}
	if p.app.Tenants != nil && login.Tenant == "" {
		rules.Pooled, rules.Shared = true, append(slices.Clone(p.app.Tenants.Shared), keyspace.LibraryContext+":")
		rules.PoolRules = p.pool
	}
	if login.Tenant == "" {
		rules.Exempt = p.app.Streams
	}
	return rules
}

// Rules limit the names that a login uses inside its own namespace.
type Rules struct {
	PoolRules

	// Pooled marks an app login that serves many tenants, to which the tenant
	// rule applies: each name belongs to one tenant or starts with a Shared prefix.
	Pooled   bool
	Spelling keyspace.Spelling
	// The last of each of these, if there are any, is the cache library's.
	Shared   []string
	Contexts []string
	// Exempt are whole keys to which neither rule applies: the streams of events.
	Exempt []string
}

// Free reports whether the rules allow every name.
func (r *Rules) Free() bool { return !r.Pooled && len(r.Contexts) == 0 }

// Exempts reports whether a key is outside the rules.
func (r *Rules) Exempts(key []byte) bool {
	return slices.ContainsFunc(r.Exempt, func(name string) bool { return name == string(key) })
}

// Tenant returns the tenant that a key or channel belongs to under the tenant
// rule, if any.
func (r *Rules) Tenant(name []byte) ([]byte, error) {
	if !r.Pooled || r.shared(name) {
		return nil, nil
	}
	if tenant, _, ok := r.Spelling.Cut(name); ok {
		return tenant, r.CheckEnabled(tenant)
	}
	if r.AllowUnmatched {
		return nil, nil
	}
	rule := r.Spelling.Rule()
	if len(r.Shared) > 1 {
		rule += " or a shared prefix (" + strings.Join(r.Shared[:len(r.Shared)-1], ", ") + ")"
	}
	return nil, errors.New(rule)
}

// CheckContext checks the first segment of a key, as its tenant sees it. If
// open is set, key is only the start of the name, and must hold the whole segment.
func (r *Rules) CheckContext(key []byte, open bool) error {
	if len(r.Contexts) == 0 || r.shared(key) || r.Unmatched(key) {
		return nil
	}
	if r.Pooled {
		_, key, _ = r.Spelling.Cut(key)
	}
	segment, _, closed := bytes.Cut(key, []byte(":"))
	for _, context := range r.Contexts {
		if context == string(segment) && (closed || !open) {
			return nil
		}
	}
	return fmt.Errorf("a key's first segment must be one of this app's contexts: %s", strings.Join(r.Contexts[:len(r.Contexts)-1], ", "))
}

func (r *Rules) shared(name []byte) bool {
	for _, prefix := range r.Shared {
		if len(name) >= len(prefix) && string(name[:len(prefix)]) == prefix {
			return true
		}
	}
	return false
}
