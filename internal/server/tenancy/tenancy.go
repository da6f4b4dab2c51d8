// Package tenancy is what the tenant API and `sublet tenant` both do: show, list,
// change and erase tenants. It knows nothing of HTTP or the terminal.
package tenancy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sublet/sublet/internal/invalidation/worker"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/ops/operator"
	"github.com/sublet/sublet/internal/ops/purge"
	"github.com/sublet/sublet/internal/peers/tenants"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/retry"
	"github.com/sublet/sublet/internal/server/config"
)

// The number of tenants on a page of a list: if none is asked for, and at most.
const (
	DefaultPage = 100
	MaxPage     = 10_000
)

// An UnknownError is for an app that the config lacks, or that has no tenants.
type UnknownError struct{ error }

// A RequestError is any other mistake of the caller's. Nothing was changed.
type RequestError struct{ error }

// A Service works on the tenants of one configuration.
type Service struct {
	Config *config.Config
	Store  *tenants.Store
	Open   operator.Opener
	Copies operator.Copies
	// Backend returns the one on which a namespace lives.
	Backend func(keyspace.Name) client.Endpoint
}

// A Tenant is one tenant's settings.
type Tenant struct {
	Login string `json:"login"`
	// Plan is the one in force, which may be that of its override.
	Plan      string `json:"plan"`
	Suspended bool   `json:"suspended"`
	// State is active, suspended, or disabled if its override says so.
	State string `json:"state"`
	// Limits are those that it was given beside the plan. Effective has all that they inherit.
	Limits    settings.Limits `json:"limits"`
	Effective settings.Limits `json:"effective_limits"`
	Warning   string          `json:"warning,omitempty"`
}

func (s *Service) checkApp(name keyspace.Name) error {
	switch policy := s.Config.Directory.Policy(name); {
	case policy == nil:
		return UnknownError{fmt.Errorf("the config has no app %s", name.AppName())}
	case !policy.Tenanted():
		return UnknownError{fmt.Errorf("%s has no tenants: give it tenants.secret in the config", name.AppName())}
	}
	return nil
}

// Find returns the name of a tenant's login.
func (s *Service) Find(login string) (keyspace.Name, error) {
	name, err := keyspace.Parse(login)
	if err != nil {
		return name, RequestError{err}
	}
	if name.Tenant == "" {
		return name, RequestError{fmt.Errorf("%[1]s is an app: give a tenant's login, such as %[1]s.acme", name)}
	}
	if err := s.checkApp(name); err != nil {
		return name, err
	}
	if err := s.Config.Directory.CheckName(name); err != nil {
		return name, RequestError{err}
	}
	return name, nil
}

// checkKnown refuses to show an app's tenants as active when that is only a guess.
func (s *Service) checkKnown(name keyspace.Name) error {
	if fault := s.Config.Directory.Policy(name).Assignments().Fault(); fault != nil {
		return fmt.Errorf("%s is stopped: %s", name.AppName(), fault.Reason)
	}
	return nil
}

// Show returns the settings of a tenant that Find has named. One that has been given none has the usual ones.
func (s *Service) Show(name keyspace.Name) (Tenant, error) {
	return s.describe(name), s.checkKnown(name)
}

func (s *Service) describe(name keyspace.Name) Tenant {
	policy := s.Config.Directory.Policy(name)
	limits, assigned := policy.Limits(), policy.Assignments().Of(name.Tenant)
	t := Tenant{
		Login: name.String(), Plan: limits.PlanOf(name.Tenant), Effective: limits.Of(name.Tenant),
		Suspended: assigned.Suspended, State: policy.State(name.Tenant),
	}
	if assigned.Limits != nil {
		t.Limits = *assigned.Limits
	}
	if settings.CheckPlan(limits.Plans, t.Plan) != nil {
		t.Warning = "the config lacks its plan, so tenants.limits hold and nothing of it is evicted: add the plan, or give the tenant another"
	}
	return t
}

// A Page is some of the tenants that have settings or an override, in order of app and then of id.
type Page struct {
	Tenants []Tenant `json:"tenants"`
	// Next is the login after which the next page starts, if there is one.
	Next string `json:"next,omitempty"`
}

// List returns the page that follows a login, or for "" the first. With no app, it covers all.
func (s *Service) List(app, after string, size int) (Page, error) {
	apps, err := s.apps(app)
	if err != nil {
		return Page{}, err
	}
	last, err := keyspace.Parse(after)
	if err != nil && after != "" {
		return Page{}, RequestError{fmt.Errorf("after must be a login: %w", err)}
	}
	if size < 1 || size > MaxPage {
		return Page{}, RequestError{fmt.Errorf("limit must be from 1 to %d", MaxPage)}
	}
	page := Page{Tenants: []Tenant{}}
	for _, name := range apps {
		from := ""
		if name == last.AppName() {
			from = last.Tenant
		} else if after != "" && name.String() < last.AppName().String() {
			continue
		}
		if err := s.checkKnown(name); err != nil {
			return Page{}, err
		}
		ids := slices.AppendSeq(s.Store.List(name, from, size+1), maps.Keys(s.Config.Directory.Policy(name).Tenants().Overrides))
		ids = slices.DeleteFunc(ids, func(id string) bool { return id <= from })
		slices.Sort(ids)
		for _, name.Tenant = range slices.Compact(ids) {
			if len(page.Tenants) == size {
				page.Next = page.Tenants[size-1].Login
				return page, nil
			}
			page.Tenants = append(page.Tenants, s.describe(name))
		}
	}
	return page, nil
}

func (s *Service) apps(login string) ([]keyspace.Name, error) {
	if login == "" {
		return Apps(s.Config), nil
	}
	name, err := keyspace.Parse(login)
	if err != nil || name.Tenant != "" {
		return nil, RequestError{errors.New("app must be an app's name, such as prod.billing")}
	}
	return []keyspace.Name{name}, s.checkApp(name)
}

// Apps returns those that have tenants, in order.
func Apps(cfg *config.Config) []keyspace.Name {
	names := slices.DeleteFunc(cfg.Directory.Apps(), func(name keyspace.Name) bool { return !cfg.Directory.Policy(name).Tenanted() })
	slices.SortFunc(names, func(a, b keyspace.Name) int { return strings.Compare(a.String(), b.String()) })
	return names
}

// An Erasure is what Erase has done.
type Erasure struct {
	Login     string `json:"login"`
	Suspended bool   `json:"suspended"`
	Deleted   int    `json:"deleted"`
	// OldCopies is what was deleted, besides, where a move had left it.
	OldCopies []operator.Tally `json:"old_copies,omitempty"`
	Warning   string           `json:"warning,omitempty"`
}

// Erase suspends a tenant, and then deletes its keys, scripts, functions, waiting events and dead letters.
// progress gets the number of keys as it grows. After an error, it can be called again.
func (s *Service) Erase(ctx context.Context, name keyspace.Name, progress func(deleted int)) (Erasure, error) {
	done := Erasure{Login: name.String()}
	tenant, err := s.Set(name, tenants.Change{Suspended: new(true)})
	if err != nil {
		return done, err
	}
	done.Suspended, done.Warning = true, tenant.Warning
	if err := s.Settle(ctx, name); err != nil { // Until then, another gateway may let it write.
		return done, err
	}
	conn, err := s.Open(ctx, name)
	if err != nil {
		return done, err
	}
	defer conn.Close()
	job := &purge.Job{
		Open: s.Open, Copies: s.Copies, Conn: conn, Name: name, Policy: s.Config.Directory.Policy(name),
		Pattern: "*", Whole: true, DropLetters: LetterDropper(s.Config, name),
	}
	if done.Deleted, err = job.Run(ctx, progress); err != nil {
		return done, err
	}
	done.OldCopies, err = job.PurgeCopies(ctx)
	return done, err
}

// LetterDropper returns the DropLetters of a tenant's purge.Job.
func LetterDropper(cfg *config.Config, name keyspace.Name) func(app *client.Conn) error {
	return func(app *client.Conn) error {
		rules := cfg.Invalidation()[name.AppName()].Rules
		return worker.DropTenant(app, &rules, name.Tenant)
	}
}

// Settle waits until every gateway has had time to read a tenant's last change, even if the backend loses it meanwhile.
func (s *Service) Settle(ctx context.Context, name keyspace.Name) error {
	const looks = 4
	for range looks {
		if !retry.Sleep(ctx, tenants.InForceWithin/looks) {
			return context.Cause(ctx)
		}
		if err := s.Store.PutBack(name); err != nil {
			return err
		}
	}
	return nil
}
