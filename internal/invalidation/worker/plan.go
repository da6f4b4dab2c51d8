package worker

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/sublet/sublet/internal/invalidation/rule"
	"github.com/sublet/sublet/internal/ops/operator"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/glob"
	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/internal/telemetry/counter"
	"github.com/sublet/sublet/internal/telemetry/stale"
)

// A job is what one event outdates for one tenant.
type job struct {
	event     int // its place in the batch
	tenant    string
	published time.Time
	held      bool         // it is not to be tried, or has failed
	counts    bool         // as an invalidation of the tenant, once it is done
	source    string       // set if the event counts as applied only when this is done
	counters  *counter.Set // its tenant's, once they have been looked up
}

// The kinds of deletion, as the waiting list spells them.
const (
	ofKey     = 'k'
	ofTag     = 't'
	ofPattern = 'p'
)

// A deletion is of one name, as its tenant sees it.
type deletion struct {
	job        int
	kind       byte
	db         int
	rule, name string
	joined     string // a key as the app sees it
}

// A groupID is what the deletions that share a command have in common. Redis says only how
// many of a command's keys there were, so keys that are counted apart cannot share one.
type groupID struct {
	tenant, rule string
	kind         byte
	db           int
	shape        stale.Shape
}

type group struct {
	groupID

	members []int // places in plan.deletions
	deleted int
	failed  bool
}

// A plan is what some events outdate.
type plan struct {
	jobs      []job
	deletions []deletion // in the order of their jobs' events
	size      int
	groups    []group
	refusal   error // the first error reply

	places map[groupID]int
	words  []string
	batch  operator.Batch
}

func (p *plan) reset() {
	p.jobs, p.deletions, p.groups = p.jobs[:0], p.deletions[:0], p.groups[:0]
	p.size, p.refusal = 0, nil
	clear(p.places)
}

func (p *plan) add(d deletion, kind byte, name string) {
	d.kind, d.name = kind, name
	p.deletions = append(p.deletions, d)
	p.size += len(name) + len(p.jobs[d.job].tenant) + 16
}

func (p *plan) groupOf(id groupID) *group {
	at, known := p.places[id]
	if !known {
		if p.places == nil {
			p.places = map[groupID]int{}
		}
		at = len(p.groups)
		p.places[id] = at
		p.groups = slices.Grow(p.groups, 1)[:at+1]
		p.groups[at] = group{groupID: id, members: p.groups[at].members[:0]}
	}
	return &p.groups[at]
}

// carryOut does the jobs that are not held, and holds those that Redis refuses. It fails only if the connection does.
func (p *plan) carryOut(conn *client.Conn, rules *rule.Set) error {
	for i := range p.deletions {
		d := &p.deletions[i]
		j := &p.jobs[d.job]
		if j.held {
			continue
		}
		id := groupID{tenant: j.tenant, rule: d.rule, kind: d.kind, db: d.db}
		if d.kind == ofKey {
			id.shape = stale.ShapeOf(d.sampledName(rules))
		}
		g := p.groupOf(id)
		g.members = append(g.members, i)
	}
	var patterns []*group
	for i := range p.groups {
		p.queue(&p.groups[i], rules)
		if p.groups[i].kind == ofPattern {
			patterns = append(patterns, &p.groups[i])
		}
	}
	if err := p.batch.Run(conn); err != nil {
		return err
	}
	if err := p.deleteMatches(conn, rules, slices.DeleteFunc(patterns, func(g *group) bool { return g.failed })); err != nil {
		return err
	}
	for _, g := range p.groups {
		if g.failed {
			for _, i := range g.members {
				p.jobs[p.deletions[i].job].held = true
			}
		}
	}
	return nil
}

// sampledName returns a key as gateways sample it. They know nothing of the library's tenants in an app without any.
func (d *deletion) sampledName(rules *rule.Set) string {
	if rules.Tenanted {
		return d.name
	}
	return d.joined
}

func (p *plan) queue(g *group, rules *rule.Set) {
	onReply := func(frame []byte) (harmless bool) {
		if resp.IsError(frame) {
			p.fail(g, errors.New(resp.Decode(frame).Text))
		} else if g.kind == ofKey {
			g.deleted += int(resp.Integer(frame))
		}
		return true
	}
	switch g.kind {
	case ofKey:
		p.batch.Select(g.db)
		for some := range slices.Chunk(g.members, client.KeysPerCommand) {
			p.words = append(p.words[:0], "UNLINK")
			for _, i := range some {
				p.words = append(p.words, p.deletions[i].joined)
			}
			p.batch.Try("", onReply, p.words...)
		}
	case ofTag:
		tags := make([]string, len(g.members))
		for n, i := range g.members {
			tags[n] = p.deletions[i].name
		}
		p.batch.TryOutdateTags(g.db, rules.Stem(g.tenant), tags, onReply)
	case ofPattern: // A key that the shield is loading is not there to be found.
		p.batch.TryCancelLoads(g.tenant, onReply)
	}
}

func (p *plan) fail(g *group, refusal error) {
	g.failed = true
	p.refusal = cmp.Or(p.refusal, refusal)
}

// deleteMatches serves all patterns by one pass. If Redis refuses that, each group gets its own, which needs only its tenant's shard.
func (p *plan) deleteMatches(conn *client.Conn, rules *rule.Set, groups []*group) error {
	if len(groups) == 0 {
		return nil
	}
	err := p.pass(conn, rules, groups)
	if client.ErrorCode(err) == "" {
		return err
	}
	if len(groups) == 1 {
		p.fail(groups[0], err)
		return nil
	}
	for i := range groups {
		if err := p.deleteMatches(conn, rules, groups[i:i+1]); err != nil {
			return err
		}
	}
	return nil
}

func (p *plan) pass(conn *client.Conn, rules *rule.Set, groups []*group) error {
	type tenantDB struct {
		tenant string
		db     int
	}
	patterns := map[tenantDB]map[string]*group{}
	var all []string
	for _, g := range groups {
		at := tenantDB{g.tenant, g.db}
		if patterns[at] == nil {
			patterns[at] = map[string]*group{}
		}
		for _, i := range g.members {
			pattern := rules.Join(g.tenant, p.deletions[i].name)
			patterns[at][pattern] = g
			all = append(all, pattern)
		}
	}
	find := func(tenant string, key operator.Key) *group {
		for pattern, g := range patterns[tenantDB{tenant, key.DB}] {
			if glob.Match(pattern, key.Name) {
				return g
			}
		}
		return nil
	}
	return operator.Walk(conn, commonPattern(all), func(keys []operator.Key) error {
		doomed := map[*group][]operator.Key{}
		for _, key := range keys {
			tenant, _, _ := rules.Spelling.Cut([]byte(key.Name))
			if g := cmp.Or(find(string(tenant), key), find("", key)); g != nil && !rules.Protects(key.DB, key.Name) {
				doomed[g] = append(doomed[g], key)
			}
		}
		for g, keys := range doomed {
			p.batch.UnlinkKeys(&g.deleted, keys)
		}
		return p.batch.Run(conn)
	})
}

// commonPattern matches all that any of some patterns does.
func commonPattern(patterns []string) string {
	common, _ := glob.Literal([]byte(patterns[0]))
	for _, pattern := range patterns[1:] {
		start, _ := glob.Literal([]byte(pattern))
		n := 0
		for n < min(len(common), len(start)) && common[n] == start[n] {
			n++
		}
		common = common[:n]
	}
	return glob.Escape(string(common)) + "*"
}
