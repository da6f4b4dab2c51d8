// Package worker takes events from each app's sources, and deletes what they
// outdate. It acknowledges an event only after that, so none is lost, and one may
// be applied twice. It knows nothing of client connections.
package worker

import (
	"context"
	"crypto/rand"
	"log/slog"
	"reflect"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/sublet/sublet/internal/invalidation/format"
	"github.com/sublet/sublet/internal/invalidation/rule"
	"github.com/sublet/sublet/internal/invalidation/source"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/ops/operator"
	"github.com/sublet/sublet/internal/telemetry/counter"
)

const (
	firstBackoff = 50 * time.Millisecond
	// lastBackoff is short, so that a failover is followed at once.
	lastBackoff = 500 * time.Millisecond
	// recoveredAfter is how long a source must have worked for its next failure to be a new one.
	recoveredAfter  = 10 * time.Second
	watchEvery      = time.Second
	backlogPatience = 5 * watchEvery
)

// Settings are one app's `invalidation`.
type Settings struct {
	Sources []source.Spec
	Formats map[int]format.Format // by the place in Sources, of those that are not native
	Rules   rule.Set
}

// Labels returns a name for each source: its kind, with a number from the second of a kind on.
func (s *Settings) Labels() []string {
	labels, kinds := make([]string, len(s.Sources)), map[string]int{}
	for i, spec := range s.Sources {
		kind := spec.Kind()
		kinds[kind]++
		labels[i] = kind
		if kinds[kind] > 1 {
			labels[i] += strconv.Itoa(kinds[kind])
		}
	}
	return labels
}

// Options are fixed for a worker's life.
type Options struct {
	Redis  operator.Opener
	Meters *counter.Registry
	Logger *slog.Logger
	// OnlyWatch reports each source's backlog, and leaves its events to others.
	OnlyWatch bool
}

// A Worker runs the sources of any number of apps.
type Worker struct {
	options Options
	name    string

	change sync.Mutex // orders Apply
	apps   map[keyspace.Name]*runningApp

	mu       sync.Mutex
	statuses []*sourceStatus
}

type runningApp struct {
	settings Settings
	statuses []*sourceStatus
	tally    *tally
	waiting  *waitingList
	cancel   context.CancelFunc
	tasks    sync.WaitGroup
}

// New returns a worker that has no apps yet.
func New(options Options) *Worker {
	return &Worker{options: options, name: "sublet-" + rand.Text()[:12]}
}

// Apply makes these the worker's apps. With none, it has stopped when this returns.
func (w *Worker) Apply(apps map[keyspace.Name]Settings) {
	w.change.Lock()
	defer w.change.Unlock()
	next := map[keyspace.Name]*runningApp{}
	for name, r := range w.apps {
		if reflect.DeepEqual(r.settings, apps[name]) {
			next[name] = r
		} else {
			r.cancel()
		}
	}
	for name, r := range w.apps { // Only now, so that sources which are slow to end do so together.
		if next[name] == nil {
			r.tasks.Wait()
		}
	}
	var records []*sourceStatus
	for name, settings := range apps {
		if next[name] == nil {
			next[name] = w.start(name, settings)
		}
		records = append(records, next[name].statuses...)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.apps, w.statuses = next, records
}

func (w *Worker) start(app keyspace.Name, settings Settings) *runningApp {
	ctx, cancel := context.WithCancel(context.Background())
	r := &runningApp{settings: settings, cancel: cancel}
	r.tally = newTally(app, &settings.Rules, w.options.Meters.App(app))
	if old := w.apps[app]; old != nil {
		r.tally.inherit(old.tally)
	}
	r.waiting = newWaitingList(w.options.Logger.With("app", app.String()))
	for i, label := range settings.Labels() {
		spec := settings.Sources[i]
		rec := w.statusOf(app, label)
		logger := w.options.Logger.With("app", app.String(), "source", label)
		s := spec.Open(source.Env{App: app, Worker: w.name, Redis: w.options.Redis, Logger: logger})
		f := &consumer{source: s, status: rec, logger: logger}
		f.format, f.rules = settings.Formats[i], &settings.Rules
		for range source.MaxApplying {
			f.idle = append(f.idle, &applier{app: app, rules: &settings.Rules, open: w.options.Redis, tally: r.tally, waiting: r.waiting, source: label})
		}
		r.statuses = append(r.statuses, rec)
		r.tasks.Go(func() {
			defer s.Close()
			var consuming sync.WaitGroup
			if !w.options.OnlyWatch {
				consuming.Go(func() { f.consume(ctx) })
			}
			f.measureBacklog(ctx)
			consuming.Wait()
		})
	}
	f := &finisher{statuses: r.statuses, onlyWatch: w.options.OnlyWatch}
	f.applier = applier{app: app, rules: &settings.Rules, open: w.options.Redis, tally: r.tally, waiting: r.waiting}
	r.tasks.Go(func() { f.run(ctx) })
	return r
}

// statusOf keeps a source's counts across a reload.
func (w *Worker) statusOf(app keyspace.Name, label string) *sourceStatus {
	if at := slices.IndexFunc(w.statuses, func(r *sourceStatus) bool { return r.app == app && r.label == label }); at >= 0 {
		return w.statuses[at]
	}
	return &sourceStatus{app: app, label: label}
}
