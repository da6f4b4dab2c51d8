package settings

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sublet/sublet/internal/redis/command"
)

// spannable are the commands that treat each key by itself, so that none can carry one tenant's data to another.
const spannable = "FLUSHDB, FLUSHALL, SCAN, KEYS, DEL, UNLINK, EXISTS, TOUCH, MGET, MSET"

// CheckSpan reports what is wrong with an entry of Tenants.Span.
func CheckSpan(entry string) error {
	if !slices.Contains(strings.Split(spannable, ", "), strings.ToUpper(entry)) {
		return errors.New("only these commands can run across tenants: " + spannable + "; send any other once for each tenant")
	}
	return nil
}

// PoolRules are the exceptions to the tenant rule, for an app login.
type PoolRules struct {
	// AllowUnmatched makes the names that Unmatched finds the app's own.
	AllowUnmatched bool
	// Disabled are the tenants whose names are refused, as are those of any that Assignments suspend.
	Disabled    map[string]bool
	Assignments *Assignments

	span []*command.Spec
}

func newPoolRules(t *Tenants) PoolRules {
	if t == nil {
		return PoolRules{}
	}
	rules := PoolRules{AllowUnmatched: t.AllowUnmatched, Disabled: map[string]bool{}}
	for _, entry := range t.Span {
		rules.span = append(rules.span, command.Builtin().Named(strings.ToLower(entry)))
	}
	for tenant, override := range t.Overrides {
		if override.Disabled {
			rules.Disabled[tenant] = true
		}
	}
	return rules
}

// Spans reports whether a command may run across tenants.
func (r *PoolRules) Spans(spec *command.Spec) bool { return slices.Contains(r.span, spec) }

// Shuts reports whether a tenant is disabled or suspended.
func (r *PoolRules) Shuts(tenant []byte) bool {
	return r.Disabled[string(tenant)] || r.Assignments.Suspends(tenant)
}

// ShutsAny reports whether any tenant is.
func (r *PoolRules) ShutsAny() bool { return len(r.Disabled) > 0 || r.Assignments.Suspensions() > 0 }

// CheckEnabled returns an error for a tenant that is disabled or suspended.
func (r *PoolRules) CheckEnabled(tenant []byte) error {
	if r.Disabled[string(tenant)] {
		return fmt.Errorf("the tenant %s is disabled", tenant)
	}
	if r.Assignments.Suspends(tenant) {
		return fmt.Errorf("the tenant %s is disabled: it has been suspended", tenant)
	}
	return nil
}

// Unmatched reports whether a name falls under the tenant rule, and is neither shared nor a tenant's.
func (r *Rules) Unmatched(name []byte) bool {
	if !r.Pooled || r.shared(name) {
		return false
	}
	_, _, ok := r.Spelling.Cut(name)
	return !ok
}

// TenantOfAll is Tenant for all the names that begin with start, such as a pattern's matches.
func (r *Rules) TenantOfAll(start []byte) ([]byte, error) {
	if r.AllowUnmatched && r.Unmatched(start) && r.Spelling.MayBegin(start) {
		return nil, errors.New("this pattern could match the names of several tenants: start it with one tenant or a shared prefix")
	}
	return r.Tenant(start)
}
