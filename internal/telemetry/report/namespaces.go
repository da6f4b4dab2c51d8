package report

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/ops/survey"
	"github.com/sublet/sublet/internal/telemetry/counter"
	"github.com/sublet/sublet/internal/telemetry/stats"
	"github.com/sublet/sublet/internal/telemetry/units"
)

const (
	// MaxRows is the most that one List has.
	MaxRows = 500
	// maxFrequent is how many hot keys, commands, refusals and failures a Page has.
	maxFrequent = 10
)

// ErrSearch is wrapped by the error for a search that makes no sense.
var ErrSearch = errors.New("bad search")

// A List is the namespaces that come first in a search.
type List struct {
	Scope Scope `json:"scope"`
	// Matched and Troubled count all that the search finds, on the process that has the most.
	Matched    int   `json:"matched"`
	Troubled   int   `json:"troubled"`
	Namespaces []Row `json:"namespaces"`
	// Next is the After of the next page, if the sort is by name and there is one.
	Next string `json:"next,omitempty"`
}

func (c *layout) check(s *stats.Search) error {
	s.Sort = cmp.Or(s.Sort, "trouble")
	switch {
	case !slices.Contains(stats.Sorts(), s.Sort):
		return fmt.Errorf("%w: sort must be one of %s", ErrSearch, strings.Join(stats.Sorts(), ", "))
	case s.Limit < 1 || s.Limit > MaxRows:
		return fmt.Errorf("%w: limit must be from 1 to %d", ErrSearch, MaxRows)
	case s.After != "" && s.Sort != "name":
		return fmt.Errorf("%w: after needs sort=name", ErrSearch)
	case len(s.Text)+len(s.After) > 1000:
		return fmt.Errorf("%w: no login is that long", ErrSearch)
	case s.App != "" && c.app(s.App) == nil:
		return fmt.Errorf("%w: the config has no such app", ErrUnknown)
	}
	return nil
}

// List searches all namespaces. Each process names its own first, and then all give
// their snapshots of those. So every number is whole, and the order is exact unless a
// namespace is among the first on no one process.
func (s *Service) List(ctx context.Context, search stats.Search) (List, error) {
	config := s.layout()
	if err := config.check(&search); err != nil {
		return List{}, err
	}
	found, err := s.ask(ctx, question{Search: &search, Pools: true})
	if err != nil {
		return List{}, err
	}
	list := List{Scope: found.scope, Namespaces: []Row{}}
	var nominated [][]stats.Match
	for _, a := range found.all {
		list.Matched, list.Troubled = max(list.Matched, a.Found.Matched), max(list.Troubled, a.Found.Troubled)
		nominated = append(nominated, a.Found.Best)
	}
	logins := shortlist(nominated, 2*search.Limit)
	named := found.causes()
	if search.Sort == "trouble" { // No one gateway can tell that these are in trouble.
		logins = append(logins, slices.DeleteFunc(named.logins(), func(login string) bool { return !search.Covers(login) })...)
		slices.Sort(logins)
		logins = slices.Compact(logins)
	}
	if len(logins) == 0 {
		return list, nil
	}
	if found, err = s.ask(ctx, question{Snapshots: logins, Pools: len(named) > 0}); err != nil {
		return List{}, err
	}
	named = found.causes()
	rows, troubled := map[string]Row{}, 0
	var ranked []stats.Match
	for _, login := range logins {
		if ns, err := config.find(login); err == nil { // Another process's config may have other apps.
			f, _ := found.snapshot(login)
			row := s.row(&ns, f, named)
			rows[login] = row
			score := search.Score(login, s.symptoms, f, &ns.limits)
			if search.Sort == "trouble" {
				score += s.jointScore(row.Troubles)
			}
			ranked = append(ranked, stats.Match{Login: login, Score: score})
			if len(row.Troubles) > 0 && (ns.name.Tenant != "" || !ns.app.Limits.Tenanted) {
				troubled++
			}
		}
	}
	for _, m := range stats.Best(ranked, search.Limit) {
		list.Namespaces = append(list.Namespaces, rows[m.Login])
	}
	list.Scope = found.scope
	if list.Matched <= search.Limit { // Then every one of them is here.
		list.Matched, list.Troubled = len(ranked), troubled
	}
	list.Matched, list.Troubled = max(list.Matched, len(ranked)), max(list.Troubled, troubled)
	if n := len(list.Namespaces); search.Sort == "name" && list.Matched > n && n > 0 {
		list.Next = list.Namespaces[n-1].Login
	}
	return list, nil
}

// shortlist returns the n logins whose scores add up highest.
func shortlist(nominated [][]stats.Match, n int) (logins []string) {
	scores := map[string]float64{}
	for _, m := range slices.Concat(nominated...) {
		scores[m.Login] += m.Score
	}
	var all []stats.Match
	for login, score := range scores {
		all = append(all, stats.Match{Login: login, Score: score})
	}
	for _, m := range stats.Best(all, n) {
		logins = append(logins, m.Login)
	}
	return logins
}

// A Page is all that the processes know of one namespace.
type Page struct {
	Scope     Scope `json:"scope"`
	Namespace Row   `json:"namespace"`
	// Exposure says why memory protection does not hold on its backend, if it does not.
	Exposure string `json:"exposure,omitempty"`
	// Plan and State are a tenant's. The state is active, suspended or disabled.
	Plan  string `json:"plan,omitempty"`
	State string `json:"state,omitempty"`
	// Seen is false for a tenant that no process has seen, or that all have forgotten.
	Seen     bool             `json:"seen"`
	HotKeys  []stats.Frequent `json:"hot_keys"`
	Commands []stats.Frequent `json:"commands"`
	Refusals []stats.Frequent `json:"refusals"`
	Failures []stats.Frequent `json:"failures"`
	// Rules has the keys that each rule has named.
	Rules []counter.RuleKeys `json:"rules"`
	// Unmatched is for an app with tenants.unmatched: allow.
	Unmatched []stats.Unmatched `json:"unmatched"`
	History   Series            `json:"history,omitzero"`
}

// Page returns the page of a login.
func (s *Service) Page(ctx context.Context, login string) (Page, error) {
	ns, err := s.layout().find(login)
	if err != nil {
		return Page{}, err
	}
	r, err := s.ask(ctx, question{Snapshots: []string{login}, Detail: login, Pools: true, Exposures: true})
	if err != nil {
		return Page{}, err
	}
	sum := stats.Detail{Since: r.second, Rules: []counter.RuleKeys{}}
	for _, a := range r.all {
		if d := a.Detail; d != nil {
			sum.History = sum.History.Merge(d.History)
			sum.Since = min(sum.Since, d.Since)
			sum.Keys = append(sum.Keys, d.Keys...)
			sum.Commands = append(sum.Commands, d.Commands...)
			sum.Refusals = append(sum.Refusals, d.Refusals...)
			sum.Failures = append(sum.Failures, d.Failures...)
			for _, keys := range d.Rules {
				keys.Rule = units.Escape(keys.Rule)
				sum.Rules = counter.AddRuleKeys(sum.Rules, keys)
			}
		}
	}
	most := func(all []stats.Frequent) []stats.Frequent {
		all = stats.MostFrequent(all, maxFrequent)
		for i := range all {
			all[i].Rate = round(all[i].Rate)
		}
		return all
	}
	slices.SortFunc(sum.Rules, func(a, b counter.RuleKeys) int { return cmp.Compare(a.Rule, b.Rule) })
	f, seen := r.snapshot(login)
	return Page{
		Scope: r.scope, Namespace: s.row(&ns, f, r.causes()), Seen: seen, History: newSeries(sum.History, sum.Since, r.second, f.KnownMemory()),
		HotKeys: most(sum.Keys), Commands: most(sum.Commands), Refusals: most(sum.Refusals), Failures: most(sum.Failures), Rules: sum.Rules,
		Exposure: r.exposure(ns.backend), Unmatched: r.unmatched(login), Plan: ns.app.Limits.PlanOf(ns.name.Tenant), State: ns.state(),
	}, nil
}

// Memory returns a survey of a login's keys. It waits a moment for one that is
// under way, and then gives the last, or the part that there is.
func (s *Service) Memory(login string) (survey.Result, error) {
	ns, err := s.layout().find(login)
	if err == nil && ns.name.Tenant == counter.Other {
		err = fmt.Errorf("%w: %s stands for many tenants", ErrUnknown, counter.Other)
	}
	if err != nil {
		return survey.Result{}, err
	}
	return s.surveys.Get(ns.name, ns.app.Limits.TenantSpelling(), time.Second), nil
}

// Contexts returns the last whole survey of each app, and has old ones renewed at a slow pace.
func (s *Service) Contexts() map[string][]survey.Context {
	contexts := map[string][]survey.Context{}
	for _, app := range s.config.Load().Apps {
		name, _ := keyspace.Parse(app.Login)
		if result := s.scraped.Get(name, app.Limits.TenantSpelling(), 0); result.Done {
			contexts[app.Login] = result.Contexts
		}
	}
	return contexts
}
