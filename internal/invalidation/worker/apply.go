package worker

import (
	"context"
	"slices"
	"time"

	"github.com/sublet/sublet/internal/invalidation/rule"
	"github.com/sublet/sublet/internal/invalidation/source"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/ops/operator"
	"github.com/sublet/sublet/internal/redis/client"
)

// flushBytes is about how much in names is gathered before it is sent.
const flushBytes = 512 << 10

// An applier deletes what one app's events outdate.
type applier struct {
	app   keyspace.Name
	rules *rule.Set
	open  operator.Opener
	conn  *client.Conn
	// A replay has none of these. It counts nothing, and fails if a tenant cannot be reached.
	tally   *tally
	waiting *waitingList
	source  string

	// These keep their room from one batch to the next, since collecting them would slow a backlog.
	outcomes []outcome
	plan     plan
}

type outcome struct {
	matched bool
	flaw    string
	waits   bool // some of it is on the waiting list
}

func (a *applier) connect(ctx context.Context) (err error) {
	if a.conn == nil {
		a.conn, err = a.open(ctx, a.app)
	}
	return err
}

func (a *applier) close() {
	if a.conn != nil {
		a.conn.Close()
		a.conn = nil
	}
}

// apply returns an outcome for each event, valid until the next call, and leaves the connection open.
func (a *applier) apply(ctx context.Context, events []source.Event) (outcomes []outcome, err error) {
	if err := a.connect(ctx); err != nil {
		return nil, err
	}
	a.outcomes = slices.Grow(a.outcomes[:0], len(events))
	outcomes = a.outcomes[:len(events)]
	a.plan.reset()
	var targets []rule.Target
	for i, e := range events {
		o := &outcomes[i]
		*o = outcome{flaw: e.Flaw}
		if o.flaw == "" {
			var flaw error
			targets, o.matched, flaw = a.rules.Resolve(targets[:0], e.Type, e.Data)
			if flaw != nil {
				o.flaw = flaw.Error()
			}
			if !a.add(i, e.Published, targets) {
				o.flaw = "it names a stream of events, or the dead letters, which are never deleted"
			}
		}
		if a.plan.size > flushBytes || i == len(events)-1 {
			if err := a.flush(outcomes); err != nil {
				a.close()
				return nil, err
			}
		}
	}
	return outcomes, nil
}

// add plans an event's deletions. It reports false if it left a protected key out.
func (a *applier) add(event int, published time.Time, targets []rule.Target) (whole bool) {
	p, whole := &a.plan, true
	firstJob := len(p.jobs)
	for i := range targets {
		t := &targets[i]
		at := slices.IndexFunc(p.jobs[firstJob:], func(j job) bool { return j.tenant == t.Tenant })
		if at < 0 {
			at = len(p.jobs) - firstJob
			p.jobs = append(p.jobs, job{event: event, tenant: t.Tenant, published: published, held: a.waiting.holds(t.Tenant)})
		}
		d := deletion{job: firstJob + at, db: t.DB, rule: a.tally.label(t.Rule)}
		for _, key := range t.Keys {
			d.joined = a.rules.Join(t.Tenant, key)
			if a.rules.Protects(t.DB, d.joined) {
				whole = false
				continue
			}
			p.add(d, ofKey, key)
		}
		for _, tag := range t.Tags {
			p.add(d, ofTag, tag)
		}
		for _, pattern := range t.Patterns {
			p.add(d, ofPattern, pattern)
		}
	}
	return whole
}

// flush carries out the plan, and puts what could not be done on the waiting list.
func (a *applier) flush(outcomes []outcome) error {
	p := &a.plan
	defer p.reset()
	if err := p.carryOut(a.conn, a.rules); err != nil {
		return err
	}
	if a.waiting == nil {
		return p.refusal
	}
	var entries []string
	for i := range p.jobs {
		j := &p.jobs[i]
		o := &outcomes[j.event]
		j.counts = o.flaw == ""
		if j.held && j.counts && !o.waits {
			j.source = a.source
			o.waits = true
		}
		if j.held {
			entries = append(entries, p.entryOf(i))
		}
	}
	if err := a.waiting.add(a.conn, p, entries); err != nil {
		return err
	}
	a.tally.count(p)
	return nil
}
