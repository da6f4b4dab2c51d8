// Package report answers the operator's questions for all gateways and workers
// together: it asks each, and adds up what they say. Its types are the API's. It
// knows nothing of HTTP or terminals.
package report

import (
	"context"
	"encoding/json"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sublet/sublet/internal/invalidation/worker"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/ops/operator"
	"github.com/sublet/sublet/internal/ops/survey"
	"github.com/sublet/sublet/internal/peers"
	"github.com/sublet/sublet/internal/telemetry/neighbours"
	"github.com/sublet/sublet/internal/telemetry/stale"
	"github.com/sublet/sublet/internal/telemetry/stats"
	"github.com/sublet/sublet/internal/telemetry/units"
)

// Options are fixed for a service's life.
type Options struct {
	Open operator.Opener
	// The rest is left zero by a process that only asks.
	Aggregator      *stats.Aggregator
	Sources         func() []worker.Status
	Staleness       func() []worker.Staleness
	Version         string
	Gateway, Worker bool
}

// A Service is safe for concurrent use.
type Service struct {
	options          Options
	config           atomic.Pointer[Config]
	reloadError      atomic.Pointer[string] // nil unless the last reload failed
	peers            *peers.Group
	symptoms         stats.Symptoms
	surveys, scraped *survey.Cache
	stop             context.CancelFunc
	tasks            sync.WaitGroup

	advising   sync.Mutex
	lastAdvice AdviceList
	advisedAt  time.Time

	readingLetters sync.Mutex
	lastLetters    []DeadLetters

	mu         sync.Mutex
	noisy      map[string]Advice    // by login
	causeSince map[string]time.Time // of those that were causes at the last look
}

// Start starts a service that has no apps until Apply.
func Start(options Options) *Service {
	s := &Service{
		options: options, symptoms: stats.AllSymptoms(), noisy: map[string]Advice{},
		surveys: survey.NewCache(options.Open, survey.ForPeople()), scraped: survey.NewCache(options.Open, survey.ForScrapes()),
	}
	s.config.Store(&Config{Homes: func() map[keyspace.Name]string { return nil }, Exposures: func() map[string]string { return nil }})
	var ctx context.Context
	ctx, s.stop = context.WithCancel(context.Background())
	host, _ := os.Hostname()
	self := peers.Peer{Host: host, PID: os.Getpid(), Version: options.Version, Gateway: options.Gateway, Worker: options.Worker, Started: time.Now().UTC()}
	if options.Aggregator == nil {
		s.peers = peers.Join(self, nil)
		return s
	}
	s.peers = peers.Join(self, s.answer)
	s.tasks.Go(func() { options.Aggregator.Run(ctx) })
	s.tasks.Go(func() { s.keepAdvising(ctx) })
	if options.Staleness != nil {
		s.tasks.Go(func() { s.keepJudging(ctx) })
	}
	return s
}

// Apply puts a configuration in force. It returns when the other processes can be
// asked, or cannot be reached, or ctx has ended.
func (s *Service) Apply(ctx context.Context, config Config) {
	if agg := s.options.Aggregator; agg != nil {
		limits := map[keyspace.Name]settings.AppLimits{}
		for _, app := range config.Apps {
			name, _ := keyspace.Parse(app.Login)
			limits[name] = app.Limits
		}
		agg.Configure(limits)
	}
	s.config.Store(&config)
	dialers := map[string]peers.Dialer{}
	for _, backend := range config.Backends {
		dialers[backend.ID()] = backend.Open
	}
	s.peers.Use(ctx, dialers)
}

// Peers returns the process's group, in which each backend is named by its ID.
func (s *Service) Peers() *peers.Group { return s.peers }

// Close stops the service.
func (s *Service) Close() {
	s.stop()
	s.surveys.Close()
	s.scraped.Close()
	s.tasks.Wait()
	s.peers.Leave()
}

// A question has any number of parts, and its answer has the same.
type question struct {
	Search    *stats.Search `json:"search,omitempty"`
	Snapshots []string      `json:"figures,omitempty"`
	Detail    string        `json:"detail,omitempty"`
	History   bool          `json:"history,omitempty"` // of the sum of Snapshots
	Pools     bool          `json:"pools,omitempty"`   // in which any of Snapshots that is hurt is listed
	Sources   bool          `json:"sources,omitempty"`
	Findings  bool          `json:"findings,omitempty"`
	Probes    []stale.Probe `json:"probes,omitempty"`
	Exposures bool          `json:"exposures,omitempty"`
}

type answer struct {
	Second    int64                        `json:"second"` // that is under way, by its clock
	Found     stats.SearchResult           `json:"found,omitzero"`
	Snapshots map[string]*stats.Snapshot   `json:"figures,omitempty"`
	Detail    *stats.Detail                `json:"detail,omitempty"`
	Uncounted bool                         `json:"uncounted,omitempty"` // of Detail, which may have no Snapshot to say so
	History   stats.History                `json:"history,omitempty"`
	Pools     []*neighbours.Pool           `json:"pools,omitempty"`
	Sources   []worker.Status              `json:"sources,omitempty"`
	Missing   []stats.MissingCommand       `json:"lacks,omitempty"`
	Unmatched map[string][]stats.Unmatched `json:"unmatched,omitempty"`
	Sightings []stale.Sighting             `json:"sightings,omitempty"`
	Stale     map[string]stale.Finding     `json:"stale,omitempty"`
	Noisy     []Advice                     `json:"noisy,omitempty"`
	Exposures map[string]string            `json:"exposures,omitempty"`
	Config    configState                  `json:"config,omitzero"`

	from peers.Peer
}

func (s *Service) answer(text json.RawMessage) any {
	var q question
	if json.Unmarshal(text, &q) != nil {
		return nil
	}
	agg := s.options.Aggregator
	a := answer{Second: agg.Second(), Snapshots: agg.Snapshots(q.Snapshots)}
	s.addHolders(a.Snapshots)
	a.Config = configState{s.config.Load().Digest, s.ReloadError()}
	if q.Search != nil {
		a.Found = agg.Find(*q.Search)
	}
	if q.Detail != "" {
		a.Detail = agg.Detail(q.Detail)
		a.Uncounted = agg.Uncounted(q.Detail)
	}
	if q.History {
		a.History = agg.History(q.Snapshots)
	}
	if q.Pools && s.options.Gateway {
		a.Pools = s.measurePools(q.Snapshots)
	}
	if q.Sources {
		a.Sources = s.options.Sources()
	}
	if q.Exposures && s.options.Gateway {
		a.Exposures = s.config.Load().Exposures()
	}
	if q.Findings || q.Detail != "" {
		a.Unmatched = agg.Unmatched()
	}
	if q.Probes != nil && s.options.Gateway {
		a.Sightings = agg.Sight(q.Probes)
	}
	if q.Findings {
		a.Stale = agg.Stale(maxStaleAdvice)
		a.Missing = agg.MissingCommands()
		a.Noisy = s.remembered()
	}
	return a
}

// answers are those to one question. Their histories are by this process's clock, and whole before second.
type answers struct {
	all    []*answer
	scope  Scope
	second int64
}

func (s *Service) ask(ctx context.Context, q question) (*answers, error) {
	given, err := s.peers.Ask(ctx, q)
	if err != nil {
		return nil, err
	}
	now := time.Now().Unix()
	r := &answers{second: now, scope: Scope{Processes: []Process{}}}
	for _, g := range given.Given {
		a := &answer{from: g.From}
		if json.Unmarshal(g.Body, a) != nil || a.Second == 0 {
			given.Silent = append(given.Silent, g.From)
			continue
		}
		if skew := now - a.Second; skew < -2 || skew > 2 {
			a.shift(skew)
		}
		r.all = append(r.all, a)
		r.second = min(r.second, a.Second)
		r.scope.Processes = append(r.scope.Processes, Process{Peer: g.From, Answered: true, ReloadError: a.Config.ReloadError, digest: a.Config.Digest})
	}
	for _, member := range given.Silent {
		r.scope.Processes = append(r.scope.Processes, Process{Peer: member})
	}
	r.scope.describe(given.Cut)
	return r, nil
}

func (a *answer) shift(seconds int64) {
	move := func(h stats.History) {
		for i := range h {
			h[i].Second += seconds
		}
	}
	move(a.History)
	a.Second += seconds
	if a.Detail != nil {
		a.Detail.Since += seconds
		move(a.Detail.History)
	}
}

func (r *answers) history() (sum stats.History) {
	for _, a := range r.all {
		sum = sum.Merge(a.History)
	}
	return sum
}

// exposure returns the reason of any gateway that finds a backend exposed.
func (r *answers) exposure(backend string) (why string) {
	for _, a := range r.all {
		why = max(why, a.Exposures[backend]) // The same one, in whatever order they answer.
	}
	return units.Escape(why)
}

func (r *answers) snapshot(login string) (sum *stats.Snapshot, known bool) {
	sum = &stats.Snapshot{Uncounted: r.scope.Gateways == 0}
	for _, a := range r.all {
		sum.Uncounted = sum.Uncounted || a.Uncounted
		if f := a.Snapshots[login]; f != nil {
			sum.Merge(f)
			known = true
		}
	}
	return sum, known
}
