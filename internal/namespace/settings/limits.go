package settings

import (
	"cmp"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/redis/glob"
)

// An Eviction is what a namespace gives up when it is out of memory.
type Eviction string

// The policies, from the least protective.
const (
	AllKeys    Eviction = "allkeys-lru"
	Volatile   Eviction = "volatile-lru"
	NoEviction Eviction = "noeviction"
)

// EvictionLike returns the policy that may evict the same keys as a server's
// maxmemory-policy.
func EvictionLike(policy string) Eviction {
	switch {
	case strings.HasPrefix(policy, "allkeys-"):
		return AllKeys
	case strings.HasPrefix(policy, "volatile-"):
		return Volatile
	}
	return NoEviction
}

// Check reports whether e is none of the policies.
func (e Eviction) Check() error {
	if e != AllKeys && e != Volatile && e != NoEviction {
		return errors.New("must be allkeys-lru, volatile-lru or noeviction")
	}
	return nil
}

// Limits bound an app or a tenant. A zero field sets no bound.
type Limits struct {
	Memory      int64    `json:"memory,omitempty"`
	Eviction    Eviction `json:"eviction,omitempty"`
	Keep        []string `json:"keep,omitempty"` // patterns of keys that are never evicted
	Ops         int      `json:"ops,omitempty"`  // commands a second
	Connections int      `json:"connections,omitempty"`
}

// Check reports what is wrong with the limits. One on memory needs a policy: its own, or the inherited one.
func (l Limits) Check(inherited Eviction) error {
	var errs []error
	if l.Eviction != "" {
		errs = append(errs, l.Eviction.Check())
	} else if l.Memory > 0 && inherited == "" {
		errs = append(errs, errors.New("`memory` needs `eviction` beside it: allkeys-lru for a cache, noeviction for a queue, or volatile-lru"))
	}
	for _, pattern := range l.Keep {
		errs = append(errs, CheckPattern(pattern))
	}
	return errors.Join(errs...)
}

// over returns the limits with what they inherit from others.
func (l Limits) over(base Limits) Limits {
	return Limits{
		Memory:      cmp.Or(l.Memory, base.Memory),
		Eviction:    cmp.Or(l.Eviction, base.Eviction),
		Keep:        slices.Concat(base.Keep, l.Keep),
		Ops:         cmp.Or(l.Ops, base.Ops),
		Connections: cmp.Or(l.Connections, base.Connections),
	}
}

// kind returns limits that bound the same things, with no matter how much.
func (l Limits) kind() Limits {
	kind := Limits{Memory: min(l.Memory, 1), Eviction: l.Eviction, Ops: min(l.Ops, 1)}
	if len(l.Keep) > 0 {
		kind.Keep = []string{"*"}
	}
	return kind
}

// missingPlan stands for a plan that the config lacks. That may have protected the tenant's keys.
func missingPlan() Limits { return Limits{Eviction: NoEviction} }

// CheckPattern reports what is wrong with a pattern of keys.
func CheckPattern(pattern string) error {
	if pattern == "" || len(pattern) > 1024 {
		return errors.New("a pattern such as queue:* holds 1 to 1024 bytes")
	}
	return nil
}

// Needs are what an app requires of its backend.
type Needs struct {
	Persistence bool   `json:"persistence,omitempty"`
	Version     string `json:"version,omitempty"`
}

// CheckVersion reports what is wrong with Needs.Version.
func CheckVersion(version string) error {
	if !regexp.MustCompile(`^\d{1,4}(\.\d{1,4}){0,2}$`).MatchString(version) {
		return errors.New("must be a version such as 7.2")
	}
	return nil
}

// AppLimits is the part of an App that gateways send each other: see App.AllLimits. So it
// may hold no secret, and gateways of other versions must be able to read its JSON.
type AppLimits struct {
	// Limits bound the app together with its tenants.
	Limits    Limits            `json:"limits"`
	Tenanted  bool              `json:"tenanted,omitempty"`
	Tenants   Limits            `json:"tenants"` // each by itself
	Overrides map[string]Limits `json:"overrides,omitempty"`
	Needs     Needs             `json:"needs"`

	Plans   map[string]Limits `json:"plans,omitzero"`
	Planned map[string]string `json:"planned,omitzero"` // the plans that overrides name
	// Each gateway reads the Assignments for itself. Assigned has an example of each kind of limits in them.
	Assignments *Assignments `json:"-"`
	Assigned    []Limits     `json:"assigned,omitempty"`

	Spelling keyspace.Spelling `json:"key,omitzero"`

	Invalidates bool     `json:"invalidates,omitempty"`
	Streams     []string `json:"streams,omitempty"`
}

// TenantSpelling returns the Spelling, or nil for an app without tenants.
func (a AppLimits) TenantSpelling() *keyspace.Spelling {
	if !a.Tenanted {
		return nil
	}
	return &a.Spelling
}

// Of returns the limits of one tenant, or for "" those of the keys that belong to
// none, with what they inherit. Its Eviction is empty where the backend's holds.
func (a AppLimits) Of(tenant string) Limits {
	switch {
	case !a.Tenanted:
		return Limits{Memory: a.Limits.Memory, Eviction: a.Limits.Eviction, Keep: a.ownKeep()}
	case tenant == "":
		return Limits{Eviction: a.Limits.Eviction, Keep: a.ownKeep()}
	}
	limits := a.Tenants.over(Limits{Eviction: a.Limits.Eviction, Keep: a.Limits.Keep})
	assigned := a.Assignments.Of(tenant)
	if assigned.Plan == "" {
		limits = a.Overrides[tenant].over(a.Plans[a.Planned[tenant]].over(limits))
	} else {
		plan, known := a.Plans[assigned.Plan]
		if !known {
			plan = missingPlan()
		}
		limits = plan.over(a.Overrides[tenant].over(limits))
	}
	if assigned.Limits != nil {
		limits = assigned.Limits.over(limits)
	}
	return limits
}

// PlanOf returns the name of a tenant's plan, or "".
func (a AppLimits) PlanOf(tenant string) string {
	return cmp.Or(a.Assignments.Of(tenant).Plan, a.Planned[tenant])
}

// SetApart reports whether a tenant's limits may differ from the usual ones.
func (a AppLimits) SetApart(tenant string) bool {
	_, overridden := a.Overrides[tenant]
	return overridden || a.PlanOf(tenant) != "" || a.Assignments.Of(tenant).Limits != nil
}

func (a AppLimits) ownKeep() []string {
	keep := slices.Clone(a.Limits.Keep)
	for _, stream := range a.Streams {
		keep = append(keep, glob.Escape(stream))
	}
	if a.Invalidates {
		keep = append(keep, keyspace.DeadLetters+"*")
	}
	return keep
}

// Pool returns the memory that the app's tenants share, or 0.
func (a AppLimits) Pool() int64 {
	if a.Tenanted {
		return a.Limits.Memory
	}
	return 0
}

// AnyTenant reports whether test holds for the limits that are stated for any tenant.
func (a AppLimits) AnyTenant(test func(Limits) bool) bool {
	for _, limits := range a.Overrides {
		if test(limits) {
			return true
		}
	}
	for _, limits := range a.Plans {
		if test(limits) {
			return true
		}
	}
	return test(a.Tenants) || slices.ContainsFunc(a.Assigned, test)
}

// Any is AnyTenant for the app's own limits too.
func (a AppLimits) Any(test func(Limits) bool) bool { return test(a.Limits) || a.AnyTenant(test) }

// BoundsMemory reports whether the app or any tenant has a memory limit.
func (a AppLimits) BoundsMemory() bool { return a.Any(func(l Limits) bool { return l.Memory > 0 }) }
