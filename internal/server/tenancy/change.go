package tenancy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/sublet/sublet/internal/limits/accounting"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/peers/tenants"
	"github.com/sublet/sublet/internal/server/config"
	"github.com/sublet/sublet/internal/telemetry/units"
)

// maxLimits is the longest text of one tenant's limits, which every gateway holds.
const maxLimits = 4 << 10

// A Request asks for a change. What is nil stays as it is.
type Request struct {
	Plan      *string // "" for none
	Suspended *bool
	Limits    []byte // as in the config, or JSON; they replace all that the tenant was given before
}

// Check returns the change that a request asks for, of a tenant that Find has named.
func (s *Service) Check(ctx context.Context, name keyspace.Name, r Request) (tenants.Change, error) {
	change, policy := tenants.Change{Plan: r.Plan, Suspended: r.Suspended}, s.Config.Directory.Policy(name)
	plan := policy.Limits().PlanOf(name.Tenant)
	switch {
	case r.Plan == nil && r.Suspended == nil && r.Limits == nil:
		return change, RequestError{errors.New("say what to change: the plan, the limits, or whether it is suspended")}
	case len(r.Limits) > maxLimits:
		return change, RequestError{fmt.Errorf("a tenant's limits may take %d bytes to write; put longer ones in a plan", maxLimits)}
	case r.Plan != nil:
		if err := settings.CheckPlan(policy.Tenants().Plans, *r.Plan); err != nil {
			return change, RequestError{err}
		}
		plan = cmp.Or(*r.Plan, policy.Tenants().Overrides[name.Tenant].Plan)
	}
	if r.Limits == nil {
		return change, nil
	}
	limits, err := config.ParseLimits(r.Limits, policy.Tenants().EvictionUnder(plan))
	if err != nil {
		return change, RequestError{err}
	}
	change.Limits = &limits
	return change, s.checkBackend(ctx, name, limits, cmp.Or(limits.Eviction, policy.Tenants().EvictionUnder(plan)))
}

// checkBackend refuses limits that the tenant's backend could not keep. It asks only about the first of their kind in an app.
func (s *Service) checkBackend(ctx context.Context, name keyspace.Name, limits settings.Limits, eviction settings.Eviction) error {
	limits.Eviction = eviction
	usual := s.Config.Directory.Policy(name).Limits().Any(func(l settings.Limits) bool {
		return (limits.Memory == 0 || (l.Memory > 0 && l.Eviction == eviction)) && (limits.Ops == 0 || l.Ops > 0)
	})
	if usual {
		return nil
	}
	err := accounting.Check(ctx, s.Backend(name), map[string]settings.AppLimits{name.String(): {Limits: limits}})
	if errors.As(err, new(*accounting.UnfitError)) {
		return RequestError{err}
	}
	return nil // If the backend does not answer, Set says so.
}

// Set makes a change. When it returns, that is on the backend, and if this process is a gateway, in force here and on its disk.
func (s *Service) Set(name keyspace.Name, change tenants.Change) (Tenant, error) {
	if err := s.Store.Set(name, change); errors.Is(err, tenants.ErrTooMany) {
		return Tenant{}, RequestError{err}
	} else if err != nil {
		return Tenant{}, err
	}
	t := s.describe(name)
	if err := s.Store.Save(name.AppName()); err != nil {
		t.Warning = "the change is in force, but " + err.Error()
	}
	return t, nil
}

// Summary words a change for its audit line.
func Summary(change tenants.Change) string {
	var words []string
	if change.Plan != nil {
		words = append(words, "plan="+*change.Plan)
	}
	if change.Suspended != nil {
		words = append(words, fmt.Sprint("suspended=", *change.Suspended))
	}
	if change.Limits != nil {
		words = append(words, "limits="+strings.ReplaceAll(LimitsText(*change.Limits), " ", ","))
	}
	return strings.Join(words, " ")
}

// LimitsText words limits on one line. It counts the patterns to keep, which may name users' data.
func LimitsText(l settings.Limits) string {
	var words []string
	add := func(set bool, name string, value any) {
		if set {
			words = append(words, fmt.Sprintf("%s:%v", name, value))
		}
	}
	add(l.Memory > 0, "memory", strings.ReplaceAll(units.Bytes(l.Memory), " ", ""))
	add(l.Eviction != "", "eviction", l.Eviction)
	add(l.Ops > 0, "ops", l.Ops)
	add(l.Connections > 0, "connections", l.Connections)
	add(len(l.Keep) > 0, "keep", len(l.Keep))
	return cmp.Or(strings.Join(words, " "), "none")
}

// CheckReload refuses a configuration that drops a plan which some tenant has been given.
func CheckReload(old, next *config.Config) error {
	var errs []error
	for _, app := range Apps(next) {
		before := old.Directory.Policy(app)
		if before == nil || !before.Tenanted() {
			continue
		}
		inUse := before.Assignments().Plans()
		for _, plan := range slices.Sorted(maps.Keys(inUse)) {
			_, had := before.Tenants().Plans[plan]
			if _, has := next.Directory.Policy(app).Tenants().Plans[plan]; had && !has {
				errs = append(errs, fmt.Errorf("app %[1]s: the plan %[2]s is in use by %[3]s; find them with `sublet tenant list %[1]s`, and give them another first",
					app, plan, units.Count(inUse[plan], "tenant")))
			}
		}
	}
	return errors.Join(errs...)
}

// LogMissingPlans reports the plans that an app's tenants have been given, and that its config lacks.
func LogMissingPlans(logger *slog.Logger, app keyspace.Name, policy *settings.Policy) {
	if policy == nil || !policy.Tenanted() {
		return
	}
	for plan, count := range policy.Assignments().Plans() {
		if _, has := policy.Tenants().Plans[plan]; !has {
			logger.Error("tenants have a plan that the config lacks, so tenants.limits hold for them and nothing of theirs is evicted; add the plan, or give them another",
				"app", app.String(), "plan", plan, "tenants", count)
		}
	}
}
