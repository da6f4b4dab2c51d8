package worker

import (
	"context"
	"slices"

	"github.com/sublet/sublet/internal/invalidation/rule"
	"github.com/sublet/sublet/internal/invalidation/source"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/ops/operator"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/glob"
)

// flushBytes is about how much in names is gathered before it is sent.
const flushBytes = 512 << 10

// An applier deletes what one app's events outdate.
type applier struct {
	app   keyspace.Name
	rules *rule.Set
	open  operator.Opener
	conn  *client.Conn

	// These keep their room from one batch to the next, since collecting them would slow a backlog.
	outcomes []outcome
	keys     []operator.Key
	batch    operator.Batch
}

type outcome struct {
	matched bool
	tenant  string
	flaw    string
}

// A tenantDB is one database of one tenant.
type tenantDB struct {
	tenant string
	db     int
}

// A plan is what some events outdate. Keys and patterns are as the app sees them.
type plan struct {
	keys     []operator.Key
	tags     map[tenantDB][]string
	patterns map[tenantDB]map[string]bool
	size     int
}

func (a *applier) close() {
	if a.conn != nil {
		a.conn.Close()
		a.conn = nil
	}
}

// apply returns an outcome for each event, valid until the next call, and leaves the connection open.
func (a *applier) apply(ctx context.Context, events []source.Event) (outcomes []outcome, err error) {
	if a.conn == nil {
		if a.conn, err = a.open(ctx, a.app); err != nil {
			return nil, err
		}
	}
	a.outcomes = slices.Grow(a.outcomes[:0], len(events))
	outcomes = a.outcomes[:len(events)]
	a.keys = slices.Grow(a.keys[:0], len(events))
	p := plan{keys: a.keys}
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
			for _, t := range targets {
				o.tenant = t.Tenant
				if !p.add(&t, a.rules) {
					o.flaw = "it names a stream of events, or the dead letters, which are never deleted"
				}
			}
		}
		if p.size > flushBytes || i == len(events)-1 {
			if err := a.carryOut(&p); err != nil {
				a.close()
				return nil, err
			}
			p = plan{}
		}
	}
	return outcomes, nil
}

// add reports false if it left a protected key out.
func (p *plan) add(t *rule.Target, rules *rule.Set) bool {
	at, whole := tenantDB{t.Tenant, t.DB}, true
	for _, key := range t.Keys {
		key = rules.Join(t.Tenant, key)
		if rules.Protects(t.DB, key) {
			whole = false
			continue
		}
		p.keys = append(p.keys, operator.Key{DB: t.DB, Name: key})
		p.size += len(key) + 16
	}
	for _, tag := range t.Tags {
		if p.tags == nil {
			p.tags = map[tenantDB][]string{}
		}
		p.tags[at] = append(p.tags[at], tag)
		p.size += len(tag) + 16
	}
	for _, pattern := range t.Patterns {
		if p.patterns == nil {
			p.patterns = map[tenantDB]map[string]bool{}
		}
		if p.patterns[at] == nil {
			p.patterns[at] = map[string]bool{}
		}
		p.patterns[at][rules.Join(t.Tenant, pattern)], p.size = true, p.size+len(pattern)+16
	}
	return whole
}

func (a *applier) carryOut(p *plan) error {
	batch := &a.batch
	batch.UnlinkKeys(nil, p.keys)
	for at, tags := range p.tags {
		batch.OutdateTags(at.db, a.rules.Stem(at.tenant), tags)
	}
	for at := range p.patterns { // A key that the shield is loading is not there to be found.
		batch.CancelLoads(at.tenant)
	}
	if err := batch.Run(a.conn); err != nil || p.patterns == nil {
		return err
	}
	return operator.Walk(a.conn, p.commonPattern(), func(keys []operator.Key) error {
		var doomed []operator.Key
		for _, key := range keys {
			tenant, _, _ := a.rules.Spelling.Cut([]byte(key.Name))
			if (p.matches("", key) || (tenant != nil && p.matches(string(tenant), key))) && !a.rules.Protects(key.DB, key.Name) {
				doomed = append(doomed, key)
			}
		}
		batch.UnlinkKeys(nil, doomed)
		return batch.Run(a.conn)
	})
}

// commonPattern matches all that any of the plan's patterns does, so that one pass serves them all.
func (p *plan) commonPattern() string {
	var common []byte
	first := true
	for _, patterns := range p.patterns {
		for pattern := range patterns {
			start, _ := glob.Literal([]byte(pattern))
			if first {
				common = start
				first = false
			}
			n := 0
			for n < min(len(common), len(start)) && common[n] == start[n] {
				n++
			}
			common = common[:n]
		}
	}
	return glob.Escape(string(common)) + "*"
}

func (p *plan) matches(tenant string, key operator.Key) bool {
	for pattern := range p.patterns[tenantDB{tenant, key.DB}] {
		if glob.Match(pattern, key.Name) {
			return true
		}
	}
	return false
}
