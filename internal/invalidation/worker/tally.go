package worker

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/sublet/sublet/internal/invalidation/event"
	"github.com/sublet/sublet/internal/invalidation/rule"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/telemetry/counter"
	"github.com/sublet/sublet/internal/telemetry/stale"
)

// A tally counts what an app's plans have done, for each tenant and rule.
type tally struct {
	rules    *rule.Set
	labels   map[*rule.Rule]string
	counters *counter.App
	tracker  *stale.Tracker
}

func newTally(app keyspace.Name, rules *rule.Set, counters *counter.App) *tally {
	t := &tally{rules: rules, labels: map[*rule.Rule]string{}, counters: counters, tracker: stale.NewTracker(app)}
	for i := range rules.Rules {
		r := &rules.Rules[i]
		var names []string
		for _, template := range slices.Concat(r.Keys, r.Tags) {
			names = append(names, template.String())
		}
		t.labels[r] = strings.Join(r.Events, ", ") + " -> " + strings.Join(names, ", ")
	}
	return t
}

// inherit takes over what was learnt before a reload, of the rules that it has left as they were.
func (t *tally) inherit(old *tally) {
	if t.rules.Tenanted != old.rules.Tenanted || t.rules.Stem("x") != old.rules.Stem("x") {
		return
	}
	t.tracker = old.tracker
	for was, label := range old.labels {
		if !slices.ContainsFunc(t.rules.Rules, func(r rule.Rule) bool { return reflect.DeepEqual(&r, was) }) {
			t.tracker.Forget(label)
		}
	}
}

// label names a rule by what it says, since a reload may change its place.
func (t *tally) label(r *rule.Rule) string {
	if t == nil {
		return ""
	}
	return cmp.Or(t.labels[r], event.Direct)
}

// count takes a plan that has been carried out.
func (t *tally) count(p *plan) {
	for i := range p.groups {
		g := &p.groups[i]
		if g.failed || g.kind == ofTag {
			continue
		}
		keys := counter.RuleKeys{Rule: g.rule, Deleted: uint64(g.deleted)}
		if g.kind == ofKey {
			keys.Absent = uint64(len(g.members) - g.deleted)
			t.track(p, g)
		}
		counters := t.counters.Tenant([]byte(g.tenant))
		counters.NoteKeys(keys)
		for _, member := range g.members {
			p.jobs[p.deletions[member].job].counters = counters
		}
	}
	done := time.Now()
	for i := range p.jobs {
		j := &p.jobs[i]
		if !j.counts || j.held {
			continue
		}
		if j.counters == nil {
			j.counters = t.counters.Tenant([]byte(j.tenant))
		}
		j.counters.NoteInvalidation(max(done.Sub(j.published), 0))
	}
}

func (t *tally) track(p *plan, g *group) {
	tenant := g.tenant
	if !t.rules.Tenanted {
		tenant = ""
	}
	shape := g.shape.In(g.db)
	if g.deleted > 0 {
		t.tracker.Deleted(tenant, shape, g.rule)
		return
	}
	for _, i := range g.members {
		d := &p.deletions[i]
		try := stale.Try{Name: d.sampledName(t.rules), DB: g.db, At: p.jobs[d.job].published}
		if rest, repeats := t.rules.CutStem(g.tenant, d.name); repeats {
			meant := deletion{name: rest, joined: d.name}
			try.Meant = meant.sampledName(t.rules)
		}
		t.tracker.Absent(tenant, shape, g.rule, try)
	}
}

// Staleness is what a worker knows of one app's stale data.
type Staleness struct {
	App     keyspace.Name
	Tracker *stale.Tracker
	// Waiting has the tenants whose events wait, and "" for the app's own or for a source's backlog.
	Waiting map[string]stale.Finding
}

// Staleness reports on every app.
func (w *Worker) Staleness() (all []Staleness) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for app, r := range w.apps {
		waiting := r.waiting.findings()
		for _, source := range r.statuses {
			if s := source.read(); s.Backlog > 0 && s.Oldest > StuckAfter {
				waiting[""] = waiting[""].Merge(stale.Finding{Waited: s.Oldest, Cause: "they are still in the source " + s.Source})
			}
		}
		all = append(all, Staleness{App: app, Tracker: r.tally.tracker, Waiting: waiting})
	}
	return all
}
