package report

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/telemetry/advice"
	"github.com/sublet/sublet/internal/telemetry/sampling"
)

const (
	// maxSuspects is how many of a backend's namespaces are tested for noise.
	maxSuspects = 8
	adviceFresh = 2 * time.Second
	// adviseEvery is how often a gateway looks for noise unasked, so that it is not lost with the history.
	adviseEvery = time.Minute
	// rememberFor is how long noise is remembered once its maker no longer leads the load.
	rememberFor = time.Hour
)

// Advised is the advice for all namespaces.
type Advised struct {
	Scope  Scope           `json:"scope"`
	Advice []advice.Advice `json:"advice"`
}

// For returns the advice that bears on a login: its own, its app's and its tenants'.
func (a Advised) For(login string) []advice.Advice {
	return slices.DeleteFunc(slices.Clone(a.Advice), func(a advice.Advice) bool {
		return a.Login != login && !isTenantOf(a.Login, login) && !isTenantOf(login, a.Login)
	})
}

func isTenantOf(login, app string) bool {
	return strings.Count(app, ".") == 1 && strings.HasPrefix(login, app+".")
}

// Advice says which namespaces have outgrown sharing.
func (s *Service) Advice(ctx context.Context) (Advised, error) {
	s.advising.Lock()
	defer s.advising.Unlock()
	if time.Since(s.asOf) < adviceFresh {
		return s.advised, nil
	}
	config := s.layout()
	r, err := s.ask(ctx, question{Leaders: config.servers(), Findings: true})
	if err == nil {
		err = s.findNoise(ctx, config, r)
	}
	if err != nil {
		return Advised{}, err
	}
	all := append([]advice.Advice{}, s.remembered()...)
	for name, home := range config.homes {
		p, err := config.find(name.String())
		if backend := config.Backends[home]; err == nil && backend != nil {
			app := *p.app
			app.Login = name.String()
			all = slices.Concat(all, needs(&app, home, backend), advice.Commands(&app, home, backend.Facts(), r.lacks(app.Login)))
		}
	}
	slices.SortStableFunc(all, func(a, b advice.Advice) int { return cmp.Compare(a.Login, b.Login) })
	s.advised, s.asOf = Advised{Scope: r.scope, Advice: append([]advice.Advice{}, all...)}, time.Now()
	return s.advised, nil
}

// needs returns the advice for the first of a backend's primaries that calls for any.
func needs(app *advice.App, name string, backend *upstream.Backend) []advice.Advice {
	for _, node := range backend.Shape().Nodes {
		if all := advice.Needs(app, name, node.Info()); all != nil {
			return all
		}
	}
	return nil
}

func (r *answers) lacks(login string) []sampling.Lack {
	sums := map[string]sampling.Lack{}
	for _, a := range r.all {
		for _, lack := range a.Lacks {
			if sum := sums[lack.Command]; lack.Login == login {
				lack.Calls += sum.Calls
				if sum.Last.After(lack.Last) {
					lack.Last = sum.Last
				}
				sums[lack.Command] = lack
			}
		}
	}
	return slices.Collect(maps.Values(sums))
}

// findNoise tests the namespaces that have led a backend's load on any gateway, and remembers what it finds.
func (s *Service) findNoise(ctx context.Context, config *layout, r *answers) error {
	var found []advice.Advice
	leading := map[string]bool{}
	for _, a := range r.all {
		found = append(found, a.Noisy...)
	}
	for server, group := range config.servers() {
		var nominated [][]sampling.Match
		for _, a := range r.all {
			nominated = append(nominated, a.Leaders[server])
		}
		suspects := shortlist(nominated, maxSuspects)
		if len(suspects) == 0 {
			continue
		}
		q := question{Histories: map[string]sampling.Group{"": group}}
		for _, login := range suspects {
			away := slices.DeleteFunc(slices.Clone(group.Without), func(tenant string) bool { return !isTenantOf(tenant, login) })
			q.Histories[login], leading[login] = sampling.Group{With: []string{login}, Without: away}, true
		}
		histories, err := s.ask(ctx, q)
		if err != nil {
			return err
		}
		all := histories.history("")
		for _, login := range suspects {
			if p, err := config.find(login); err == nil {
				if a, noisy := advice.Neighbour(login, p.backend, histories.history(login), all); noisy {
					found = append(found, a)
				}
			}
		}
	}
	s.remember(config, found, leading)
	return nil
}

func (s *Service) remember(config *layout, found []advice.Advice, leading map[string]bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, a := range found {
		if !a.Seen.Before(s.noisy[a.Login].Seen) {
			s.noisy[a.Login] = a
		}
	}
	for login, a := range s.noisy {
		p, err := config.find(login)
		if err != nil || p.backend != a.Backend || (time.Since(a.Seen) > rememberFor && !leading[login]) {
			delete(s.noisy, login)
		} else if app := s.noisy[p.app.Login]; login != p.app.Login && app.Seen.Sub(a.Seen) < adviseEvery {
			delete(s.noisy, p.app.Login) // The tenant explains it.
		}
	}
}

func (s *Service) remembered() []advice.Advice {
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
		for _, group := range s.layout().servers() {
			if len(s.options.Watcher.Leaders(group)) > 0 {
				_, _ = s.Advice(ctx)
				break
			}
		}
	}
}
