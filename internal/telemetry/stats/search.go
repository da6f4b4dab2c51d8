package stats

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/sublet/sublet/internal/namespace/settings"

	"github.com/sublet/sublet/internal/telemetry/counter"
)

// LimitsOf returns the limits that bound an app as a whole, or one of its tenants.
func LimitsOf(app *settings.AppLimits, tenant string) settings.Limits {
	if tenant == "" {
		return app.Limits
	}
	return app.Of(tenant)
}

// each visits the apps in force, and their tenants.
func (agg *Aggregator) each(visit func(ns *namespaceState, limits *settings.Limits)) {
	for name, config := range agg.limits {
		a := agg.apps[name]
		visit(&a.whole, &config.Limits)
		usual := config.Of(counter.Other)
		for _, ns := range a.namespaces[1:] {
			if config.SetApart(ns.counters.Name.Tenant) {
				visit(ns, new(config.Of(ns.counters.Name.Tenant)))
			} else {
				visit(ns, &usual)
			}
		}
	}
}

// A Search chooses namespaces.
type Search struct {
	Text  string `json:"text,omitempty"` // part of the login, in any letter case
	App   string `json:"app,omitempty"`  // only this app's tenants
	Sort  string `json:"sort"`
	After string `json:"after,omitempty"` // only logins that sort after this
	Limit int    `json:"limit"`
}

// Covers reports whether a login is among those that the search chooses from.
func (s *Search) Covers(login string) bool {
	inApp := s.App == "" || strings.HasPrefix(login, s.App+".")
	return inApp && login > s.After && (s.Text == "" || strings.Contains(strings.ToLower(login), strings.ToLower(s.Text)))
}

// Sorts lists the orders of a Search.
func Sorts() []string {
	return []string{"trouble", "ops", "time", "memory", "hit_rate", "latency", "evictions", "refusals", "failures", "name"}
}

const (
	// severityScore puts any trouble before any rate of commands.
	severityScore = 1e9
	// exactScore is more than any figure scores.
	exactScore = 1e15
)

// Score is highest for the namespace that the search puts first: one that its text names in full, and then
// by its sort. The order by name has no exception, since pages follow it.
func (s *Search) Score(login string, symptoms Symptoms, f *Snapshot, limits *settings.Limits) float64 {
	score := sortScore(s.Sort, symptoms, f, limits)
	if s.Text == "" || s.Sort == "name" {
		return score
	}
	_, name, _ := strings.Cut(login, ".")
	if _, tenant, found := strings.Cut(name, "."); found {
		name = tenant
	}
	switch {
	case login == s.Text || name == s.Text:
		return score + 2*exactScore
	case strings.EqualFold(login, s.Text) || strings.EqualFold(name, s.Text):
		return score + exactScore
	}
	return score
}

func sortScore(sort string, symptoms Symptoms, f *Snapshot, limits *settings.Limits) float64 {
	switch sort {
	case "trouble":
		return float64(symptoms.Severity(f, limits))*severityScore + float64(f.Rates[counter.Commands])
	case "ops":
		return float64(f.Pace)
	case "time":
		return float64(f.TimeShare)
	case "memory":
		return float64(f.Memory)
	case "hit_rate":
		if lookups := f.Recent.Lookups(); lookups > 0 {
			return 1 + float64(f.Recent[counter.Misses]/lookups)
		}
	case "latency":
		return f.Latency.Quantile(0.99)
	case "evictions":
		return float64(f.Rates.Evictions())
	case "refusals":
		return float64(f.Rates[counter.Refusals])
	case "failures":
		return float64(f.Rates[counter.Failures])
	}
	return 0
}

// A Match is a namespace that a Search has found.
type Match struct {
	Login string  `json:"n"`
	Score float64 `json:"s,omitempty"`
}

// Best returns the first n matches.
func Best(matches []Match, n int) []Match {
	slices.SortFunc(matches, Match.compare)
	return matches[:min(len(matches), n)]
}

func (m Match) compare(other Match) int {
	if m.Score != other.Score {
		return cmp.Compare(other.Score, m.Score)
	}
	return strings.Compare(m.Login, other.Login)
}

// A SearchResult is what a Search has found.
type SearchResult struct {
	Best     []Match `json:"best"`
	Matched  int     `json:"matched"`
	Troubled int     `json:"troubled"` // tenants, and apps without any
}

// Find returns the namespaces that come first in a search.
func (agg *Aggregator) Find(s Search) (found SearchResult) {
	agg.lockCaughtUp()
	defer agg.mu.Unlock()
	worst := Match{Score: math.Inf(-1)}
	var f Snapshot
	agg.each(func(ns *namespaceState, limits *settings.Limits) {
		if !s.Covers(ns.login) {
			return
		}
		ns.read(&f)
		found.Matched++
		if (ns.counters != nil || len(ns.app.namespaces) == 1) && agg.symptoms.Severity(&f, limits) > 0 {
			found.Troubled++
		}
		if m := (Match{ns.login, s.Score(ns.login, agg.symptoms, &f, limits)}); m.compare(worst) < 0 {
			found.Best = append(found.Best, m)
			if len(found.Best) > 2*s.Limit {
				found.Best = Best(found.Best, max(s.Limit, 1))
				worst = found.Best[len(found.Best)-1]
			}
		}
	})
	found.Best = Best(found.Best, s.Limit)
	return found
}
