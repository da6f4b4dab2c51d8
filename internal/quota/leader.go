package quota

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/sublet/sublet/internal/keyspace"
	"github.com/sublet/sublet/internal/limit"
	"github.com/sublet/sublet/internal/resp"
	"github.com/sublet/sublet/internal/upstream"
)

// idleRound is how often the leader looks at a backend on which nothing happens.
const idleRound = 500 * time.Millisecond

// A leader does the accounting for all gateways of one backend.
type leader struct {
	*agent

	ledger    *ledger
	apps      map[string]*app // by the first of Name.Stems
	pinned    map[string]*app // by the second
	accounts  []*account
	vacant    []uint32
	larges    map[id]*large
	census    census
	build     []byte // the cursor of the scan that fills the ledger, while one is under way
	audited   id
	lastAudit time.Time
	ranges    string // the node's slots
	recheckAt time.Time

	configured int // the agent's count of changes when the apps were last set
	versions   map[string]int
	growth     growth // of the whole backend
	reports    []*message
	passes     map[string]pass // by gateway
	dirty      []id
	changed    []*account
	unsure     map[*account]struct{}
	spare      []byte
	request    []byte
	postponed  []*account
	idle       []id
	numbers    []int64
	claims     []claim

	// The backend, as of this round's start.
	at              time.Time
	clock           int64 // its own, in microseconds
	policy          string
	maxmemory, used int64
	evictions       int64 // its own, that have yet to be put down to anyone
	evictedKeys     int64
	ttlOverhead     int64
	foreign         foreign

	// explained is the least memory beyond the ledger's since all figures were last sure.
	explained  int64
	nextExact  time.Time
	unfinished bool // the last round left work
}

func newLeader(a *agent) *leader {
	return &leader{
		agent: a, ledger: newLedger(), configured: -1, evictedKeys: -1,
		ranges: a.node.Ranges(), apps: map[string]*app{}, pinned: map[string]*app{}, passes: map[string]pass{}, larges: map[id]*large{}, unsure: map[*account]struct{}{},
	}
}

// step runs a round if there is cause, and returns how long the next can wait.
func (l *leader) step() (time.Duration, error) {
	l.followSlots()
	due := time.Since(l.at) >= idleRound || l.othersChanged() || l.configured != l.changes || l.unfinished || l.build != nil
	if due || len(l.reports) > 0 || len(l.dirty) > 0 || (l.inbox.hasChanges() && time.Since(l.at) >= reportEvery) {
		if err := l.round(); err != nil {
			return 0, err
		}
	}
	if l.build != nil {
		return 0, l.continueBuild()
	}
	if l.unfinished {
		return restAtLeast, nil
	}
	return reportEvery, l.continueCensus()
}

func (l *leader) round() error {
	reports, usedBefore := l.reports, l.used
	l.reports, l.unfinished = nil, false
	if err := l.observe(); err != nil {
		return err
	}
	if l.configured != l.changes {
		l.configured = l.changes
		if err := l.configure(); err != nil {
			return err
		}
	}
	if err := l.cover(); err != nil {
		return err
	}
	l.takeFeed()
	if err := l.measure(); err != nil {
		return err
	}
	l.blameEvictions()
	reported := l.takeReports(reports, l.used-usedBefore)
	if err := l.settle(); err != nil {
		return err
	}
	l.learnCosts(reported)
	l.weighOthers()
	if err := l.makeRoom(); err != nil {
		return err
	}
	l.notePasses(reports)
	m := &message{Grant: l.grant(), Answers: map[string]int64{}, Versions: l.versions}
	for _, report := range reports {
		m.Answers[report.From] = report.Serial
	}
	if l.accept(m); len(l.peers) == 0 {
		return nil
	}
	_, err := l.publish(m)
	return err
}

// observe reads the backend's state, and waits until the feed has caught up with it.
func (l *leader) observe() error {
	request := resp.AppendCommand(l.request[:0], "TIME")
	request = resp.AppendCommand(request, "INFO", "memory", "stats", "keyspace")
	var replies []resp.Value
	err := l.console.Pipeline(resp.AppendCommand(request, "PUBLISH", l.name, ""), 3, func(frame []byte) { replies = append(replies, resp.Decode(frame)) })
	if err != nil {
		return err
	}
	for _, reply := range replies {
		if reply.IsError() {
			return errors.New(reply.Text)
		}
	}
	info := upstream.ParseInfo(replies[1].Text)
	number := func(name string) int64 {
		n, _ := strconv.ParseInt(info[name], 10, 64)
		return n
	}
	l.at, l.clock = time.Now(), int64(replies[0].Elems[0].Int())*1e6+int64(replies[0].Elems[1].Int())
	l.maxmemory, l.used = number("maxmemory"), number("used_memory")-number("mem_not_counted_for_evict")
	if !l.able {
		l.maxmemory = 0
	}
	l.ttlOverhead = ttlOverhead(l.node.Facts(), info["db0"])
	if policy := info["maxmemory_policy"]; policy != l.policy {
		if l.policy != "" && l.lfu() != strings.HasSuffix(policy, "-lfu") {
			return errStartOver // Stamps mean something else now.
		}
		l.policy, l.configured = policy, -1
	}
	if total := number("evicted_keys"); l.evictedKeys >= 0 {
		l.evictions += max(total-l.evictedKeys, 0)
	}
	l.evictedKeys = number("evicted_keys")
	select {
	case <-l.inbox.barrier:
		return nil
	case <-l.inbox.done:
		_, err := l.inbox.takeMessages()
		return err
	case <-time.After(l.node.Backend().Timeout()):
		return errors.New("the feed of changed keys has stopped")
	}
}

// ttlOverhead returns what a TTL takes beyond MEMORY USAGE, or 0 if next to no key has one.
func ttlOverhead(facts *upstream.Facts, database string) int64 {
	_, rest, _ := strings.Cut(database, "expires=")
	count, _, _ := strings.Cut(rest, ",")
	switch n, _ := strconv.Atoi(count); {
	case n < 16:
		return 0
	case facts.AtLeast(8, 2) || facts.Valkey(): // These keep it in the key, and only index it.
		return 16
	}
	return 40
}

func (l *leader) lfu() bool { return strings.HasSuffix(l.policy, "-lfu") }

// cover starts to track the apps that have a limit, and all of them once the
// backend is half full. The feed and the measuring cost the backend about as much
// as a write itself, so elsewhere the census has to do.
func (l *leader) cover() error {
	filling, needed, has := l.maxmemory > 0 && l.used > l.maxmemory/2, false, false
	words := []string{"CLIENT", "TRACKING", "ON", "REDIRECT", strconv.Itoa(l.inbox.client), "BCAST", "NOLOOP"}
	var fresh []*app
	for _, a := range l.apps {
		bounded := false
		for _, config := range a.configs {
			bounded = bounded || config.BoundsMemory()
		}
		needed, has = needed || bounded, has || a.coverage != counted
		if a.coverage == counted && (bounded || filling) && l.able {
			fresh = append(fresh, a)
			space := a.name.In(a.configs[0].Layout)
			for _, start := range append(space.Starts(), space.OtherDatabases()...) {
				words = append(words, "PREFIX", start)
			}
		}
	}
	if has && !needed && (l.maxmemory == 0 || l.used < l.maxmemory/4) {
		return errStartOver // That is the only way to stop the feed.
	}
	if len(fresh) == 0 {
		return nil
	}
	if _, err := l.console.Call(words...); err != nil {
		return err
	}
	for _, a := range fresh {
		a.coverage, a.surveyed, a.building = building, false, map[string]int64{}
		for _, acct := range a.list {
			l.add(acct, -acct.bytes, -acct.keys)
		}
	}
	l.book.Reads.Enable(true)
	l.build, l.census = []byte("0"), census{}
	return nil
}

// A tally is what all gateways have reported of one account.
type tally struct{ bytes, runs int64 }

func (l *leader) takeReports(reports []*message, backendGrowth int64) map[*account]tally {
	reported, all := map[*account]tally{}, tally{}
	for _, m := range reports {
		for _, w := range m.Report {
			name, err := keyspace.Parse(w.Login)
			a := l.apps[name.Stems()[0]]
			if err != nil || a == nil {
				continue
			}
			acct := l.account(a, []byte(name.Tenant))
			sum := reported[acct]
			reported[acct], all = tally{sum.bytes + w.Bytes, sum.runs + w.Runs}, tally{all.bytes + w.Bytes, all.runs + w.Runs}
			a.wanted, acct.want = a.wanted+w.Want, acct.want+w.Want
			l.usePass(m.From, w)
			acct.largestWant = max(acct.largestWant, w.Want)
			if len(acct.unsure) > 0 {
				acct.ran = acct.ran || w.Runs > 0
				a.unsettled, acct.unsettled = a.unsettled+w.Bytes, acct.unsettled+w.Bytes
			}
			l.note(acct)
		}
	}
	l.growth.add(l.at, backendGrowth)
	cost := l.growth.explain(all)
	for acct, sum := range reported {
		if acct.app.coverage != tracked { // All that is known is how the whole backend grew.
			acct.runCost = cost
			if acct.app.coverage == building {
				acct.app.building[acct.name.Tenant] += sum.bytes + acct.want
			}
		}
	}
	return reported
}

func (l *leader) learnCosts(reported map[*account]tally) {
	for acct, sum := range reported {
		if acct.app.coverage == tracked {
			acct.runCost = acct.growth.explain(sum)
		}
	}
}

// A growth is memory that has been seen to be taken, and that no report has
// explained yet. The feed often shows a command's effect before a report names it.
type growth struct {
	bytes int64
	at    time.Time
}

func (g *growth) add(now time.Time, bytes int64) {
	if now.Sub(g.at) > idleRound {
		g.bytes = 0
	}
	if bytes > 0 {
		g.bytes, g.at = g.bytes+bytes, now
	}
}

// explain sets a report against the growth, and returns what each of its runs took.
func (g *growth) explain(sum tally) (runCost int64) {
	if g.bytes = max(g.bytes-sum.bytes, 0); sum.runs > 0 {
		runCost, g.bytes = g.bytes/sum.runs, 0
	}
	return runCost
}

// grant says what has changed, and forgets what held only for this round.
func (l *leader) grant() *limit.Grant {
	g := &limit.Grant{Gateways: int64(len(l.peers) + 1), Bounded: l.maxmemory > 0}
	passes, allEvict := int64(0), true
	for _, a := range l.apps {
		if a.whole && l.known(a) {
			for _, acct := range a.list {
				l.note(acct)
			}
		}
		passes, allEvict = passes+a.wanted, allEvict && a.allEvict
	}
	for _, acct := range l.changed {
		a := acct.app
		if l.known(a) {
			g.Leaves, a.changed = append(g.Leaves, acct.grant()), true
		}
		acct.changed, acct.want, acct.largestWant, acct.tooBig, acct.runCost = false, 0, 0, 0, 0
		l.closeIfEmpty(acct)
	}
	clear(l.changed)
	l.changed = l.changed[:0]
	for _, a := range l.apps {
		if (a.changed || a.whole) && l.known(a) {
			grant := limit.AppGrant{Login: a.name.String(), Pooled: a.pool > 0, Ceiling: a.ceiling, Whole: a.whole && (a.coverage == tracked || a.surveyed)}
			if grant.Live = a.coverage == tracked; a.surveyed {
				grant.Age = time.Since(a.countedAt)
			}
			if a.pool > 0 {
				grant.Room = poolMarks(a.pool).room(a.bytes+a.elsewhere+a.unsettled+a.wanted, a.allEvict) / l.book.Shards()
			}
			g.Apps, a.changed, a.whole = append(g.Apps, grant), false, false
		}
		a.wanted = 0
	}
	if g.Bounded {
		m := backendMarks(l.maxmemory)
		g.EqualShare = m.soft / int64(max(len(l.apps), 1))
		if g.Room = m.room(l.used+passes, allEvict); !l.allTracked() { // Nobody can be made to give way yet.
			g.Room = min(g.Room, max(m.soft-l.used, 0))
		}
	}
	return g
}

// known reports whether an app's figures may be granted on. While its ledger is
// built they are too low, which matters only if it has a limit.
func (l *leader) known(a *app) bool {
	if a.coverage == tracked {
		return true
	}
	for _, config := range a.configs {
		if config.BoundsMemory() {
			return false
		}
	}
	return true
}

func (a *account) grant() limit.LeafGrant {
	g := limit.LeafGrant{
		Login: a.name.String(), Bytes: a.bytes, Keys: a.keys, Limit: a.limits.Memory, Stuck: a.stuck(),
		Pass: a.want, TooBig: a.tooBig, RunCost: a.runCost,
	}
	if g.Limit > 0 {
		g.Room = max(a.hardLimit()-a.bytes-a.unsettled, 0)
	}
	return g
}

// hardLimit is how far writes may run ahead of eviction.
func (a *account) hardLimit() int64 {
	if a.limits.Eviction == limit.NoEviction {
		return a.limits.Memory
	}
	return a.limits.Memory + a.limits.Memory/16
}
