package report

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/telemetry/neighbours"
	"github.com/sublet/sublet/internal/telemetry/stats"
)

const (
	adviceFresh = 2 * time.Second
	// adviseEvery is how often a gateway looks for noise unasked, so that none passes out of the figures unseen.
	adviseEvery = 10 * time.Second
	// confirmAfter is how long a namespace must be a cause, to be remembered. A first second's figures can mislead.
	confirmAfter = adviseEvery / 2
	// rememberFor is how long a cause keeps its advice once it has stopped.
	rememberFor = time.Hour
)

// An AdviceList is the advice for all namespaces.
type AdviceList struct {
	Scope  Scope    `json:"scope"`
	Advice []Advice `json:"advice"`
}

// For returns the advice that bears on a login: its own, its app's and its tenants'.
func (a AdviceList) For(login string) []Advice {
	return slices.DeleteFunc(slices.Clone(a.Advice), func(a Advice) bool {
		return a.Login != login && !isTenantOf(a.Login, login) && !isTenantOf(login, a.Login)
	})
}

func isTenantOf(login, app string) bool {
	return strings.Count(app, ".") == 1 && strings.HasPrefix(login, app+".")
}

// Advice says which namespaces have outgrown sharing, are stale, or have names with no tenant.
func (s *Service) Advice(ctx context.Context) (AdviceList, error) {
	s.advising.Lock()
	defer s.advising.Unlock()
	if time.Since(s.advisedAt) < adviceFresh {
		return s.lastAdvice, nil
	}
	config := s.layout()
	r, err := s.ask(ctx, question{Pools: true, Findings: true})
	if err != nil {
		return AdviceList{}, err
	}
	var told []Advice
	for _, a := range r.all {
		told = append(told, a.Noisy...)
	}
	all := s.remember(config, r.causes().advise(config), told)
	for name, home := range config.homes {
		ns, err := config.find(name.String())
		if backend := config.Backends[home]; err == nil && backend != nil {
			app := *ns.app
			app.Login = name.String()
			all = slices.Concat(all, adviseOnBackend(&app, home, backend), adviseOnCommands(&app, home, backend.Info(), r.missingCommands(app.Login)))
		}
	}
	for _, app := range config.Apps {
		if ns, err := config.find(app.Login); err == nil {
			all = append(all, adviseOnUnmatched(ns.app, ns.backend, r.unmatched(app.Login))...)
		}
	}
	all = append(all, r.adviseOnStale(config)...)
	slices.SortStableFunc(all, func(a, b Advice) int { return cmp.Compare(a.Login, b.Login) })
	s.lastAdvice = AdviceList{Scope: r.scope, Advice: append([]Advice{}, all...)}
	s.advisedAt = time.Now()
	return s.lastAdvice, nil
}

// adviseOnBackend returns the advice for the first of a backend's primaries that calls for any.
func adviseOnBackend(app *App, name string, backend *upstream.Backend) []Advice {
	for _, node := range backend.Shape().Nodes {
		if all := adviseOnNeeds(app, name, node.Info()); all != nil {
			return all
		}
	}
	return nil
}

func (r *answers) missingCommands(login string) []stats.MissingCommand {
	sums := map[string]stats.MissingCommand{}
	for _, a := range r.all {
		for _, missing := range a.Missing {
			if sum := sums[missing.Command]; missing.Login == login {
				missing.Calls += sum.Calls
				if sum.Last.After(missing.Last) {
					missing.Last = sum.Last
				}
				sums[missing.Command] = missing
			}
		}
	}
	return slices.Collect(maps.Values(sums))
}

// remember takes the advice for the present causes, and what peers remember. It returns the advice for both.
func (s *Service) remember(config *layout, present, told []Advice) []Advice {
	s.mu.Lock()
	defer s.mu.Unlock()
	since := map[string]time.Time{}
	for _, a := range present {
		since[a.Login] = cmp.Or(s.causeSince[a.Login], a.Seen)
		if a.Seen.Sub(since[a.Login]) >= confirmAfter {
			told = append(told, a)
		}
	}
	s.causeSince = since
	for _, a := range told {
		if !a.Seen.Before(s.noisy[a.Login].Seen) {
			s.noisy[a.Login] = a
		}
	}
	for login, a := range s.noisy {
		ns, err := config.find(login)
		if err != nil || ns.backend != a.Backend || time.Since(a.Seen) > rememberFor {
			delete(s.noisy, login)
		} else if _, now := since[login]; !now {
			present = append(present, a)
		}
	}
	return present
}

func (s *Service) remembered() []Advice {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.noisy))
}

func (s *Service) keepAdvising(ctx context.Context) {
	ticker := time.NewTicker(adviseEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if slices.ContainsFunc(s.measurePools(nil), (*neighbours.Pool).AnyHurt) {
			_, _ = s.Advice(ctx)
		}
	}
}
