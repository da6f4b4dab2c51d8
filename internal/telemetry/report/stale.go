package report

import (
	"context"
	"time"

	"github.com/sublet/sublet/internal/invalidation/worker"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/retry"
	"github.com/sublet/sublet/internal/telemetry/stale"
	"github.com/sublet/sublet/internal/telemetry/stats"
)

const (
	judgeEvery = 2 * time.Second
	// maxStaleAdvice is how many stale namespaces each process names for advice. All have the trouble.
	maxStaleAdvice = 20
)

// keepJudging gives the aggregator the namespaces that this process's worker finds stale.
func (s *Service) keepJudging(ctx context.Context) {
	retry.Loop(ctx, func() time.Duration {
		apps := s.options.Staleness()
		s.probe(ctx, apps)
		findings := map[keyspace.Name]stale.Finding{}
		for _, app := range apps {
			for _, byTenant := range []map[string]stale.Finding{app.Waiting, app.Tracker.Findings(time.Now())} {
				for tenant, finding := range byTenant {
					name := app.App
					name.Tenant = tenant
					findings[name] = findings[name].Merge(finding)
				}
			}
		}
		s.options.Aggregator.SetStale(findings)
		return retry.UntilNext(judgeEvery)
	})
}

// probe asks the gateways what is read in place of the keys that keep being absent.
func (s *Service) probe(ctx context.Context, apps []worker.Staleness) {
	var probes []stale.Probe
	trackers := map[keyspace.Name]*stale.Tracker{}
	asked := time.Now()
	for _, app := range apps {
		probes = append(probes, app.Tracker.Probes(asked)...)
		trackers[app.App] = app.Tracker
	}
	if len(probes) == 0 {
		return
	}
	r, err := s.ask(ctx, question{Probes: probes})
	if err != nil {
		return
	}
	for i := range probes {
		var sightings []stale.Sighting
		for _, a := range r.all {
			if len(a.Sightings) == len(probes) {
				sightings = append(sightings, a.Sightings[i])
			}
		}
		trackers[probes[i].Of.AppName()].Judge(&probes[i], sightings, asked)
	}
}

func (r *answers) adviseOnStale(config *layout) (all []Advice) {
	findings := map[string]stale.Finding{}
	for _, a := range r.all {
		for login, finding := range a.Stale {
			findings[login] = findings[login].Merge(finding)
		}
	}
	for login, finding := range findings {
		if ns, err := config.find(login); err == nil {
			a := ns.app.advise(kindStale, ns.backend, "It is served data that its events should have deleted.", stats.FixStale(&finding), "It is "+stats.DescribeStale(&finding)+".")
			a.Login = login
			all = append(all, a)
		}
	}
	return all
}
