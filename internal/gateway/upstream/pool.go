package upstream

import (
	"maps"
	"slices"
	"time"

	"github.com/sublet/sublet/internal/gateway/eventloop"
	"github.com/sublet/sublet/internal/redis/resp"
)

// keepIdle is how long a released connection waits for its next owner.
const keepIdle = 30 * time.Second

// A Pool is one loop's connections to one server. Only that loop may use it.
//
// Replies differ in shape between the protocols, so each has its own connections and
// nothing is converted.
type Pool struct {
	poolSet *PoolSet
	index   int
	node    *Node
	loop    *eventloop.Loop
	shared  [4]*Conn // for each protocol, and then the patient ones
	fronts  [2]*Conn
	idle    [2][]*Conn
	conns   map[*Conn]struct{}

	now     time.Duration
	orphans []orphan
	// dialBackoff is how much longer commands fail at once after a failed dial, so
	// that a long pipeline does not wait for a dial for each few of them.
	dialBackoff time.Duration
	dialFault   Fault         // what they get, if that is more than NotSent says
	warnAgainIn time.Duration // until the next warning
	retired     bool
	deposed     bool          // the server has lost all its slots
	evictAt     time.Duration // set once the server is no longer a primary
}

func newPool(ps *PoolSet, n *Node) *Pool {
	return &Pool{poolSet: ps, node: n, loop: ps.loop, conns: map[*Conn]struct{}{}}
}

// Node returns the pool's server.
func (p *Pool) Node() *Node { return p.node }

// Index returns the pool's position in its pool set, for as long as it is there.
func (p *Pool) Index() int { return p.index }

// Slot is Node.Slot by the pool set's shape, which may be older than the backend's.
func (p *Pool) Slot() int {
	if at := slices.Index(p.poolSet.pools, p); at >= 0 {
		return p.poolSet.shape.SlotOf(at)
	}
	return -1
}

// Ranges is Node.Ranges by the pool set's shape.
func (p *Pool) Ranges() string {
	if at := slices.Index(p.poolSet.pools, p); at >= 0 {
		return p.poolSet.shape.Primaries[at].Ranges
	}
	return ""
}

// Route returns the route to just this pool's server.
func (p *Pool) Route(traits Traits) Route { return Route{Pools: p.poolSet, Pool: p, Traits: traits} }

// Shared returns the connection for commands that neither block nor leave state behind.
func (p *Pool) Shared(proto resp.Proto) *Conn {
	slot := &p.shared[proto-resp.RESP2]
	if *slot == nil {
		*slot = p.open(proto)
		(*slot).transport.Lead()
	}
	return *slot
}

// Patient returns a shared connection that outlasts a slow server, as a blocked one does. It is for
// commands that stand in for blocking ones: after a timeout, what they popped would be lost.
func (p *Pool) Patient(proto resp.Proto) *Conn {
	slot := &p.shared[2+proto-resp.RESP2]
	if *slot == nil {
		*slot = p.open(proto)
		(*slot).Blocking = true
	}
	(*slot).releasedAt = p.now // It is closed once it has long been unused.
	return *slot
}

// Take returns a connection that is dedicated to owner until it is released or closed.
// If the owner's namespace has its share of them, the connection fails with Crowded.
func (p *Pool) Take(proto resp.Proto, owner Owner) *Conn {
	holder := owner.Holder()
	var c *Conn
	if idle := &p.idle[proto-resp.RESP2]; len(*idle) > 0 && p.node.shares.take(holder) {
		last := len(*idle) - 1
		c = (*idle)[last]
		*idle = slices.Delete(*idle, last, last+1)
		c.held = true
	} else {
		c = p.open(proto) // Its dial asks for the share.
	}
	c.owner, c.holder = owner, holder
	return c
}

func (p *Pool) open(proto resp.Proto) *Conn {
	c := &Conn{Proto: proto, pool: p, scanner: resp.Scanner{StopAtPush: true}}
	c.transport.Init(p.loop, c)
	p.conns[c] = struct{}{}
	p.loop.Defer(dialStart{c, proto, p.poolSet.generation})
	return c
}

// letGo ends a namespace's hold on a connection.
func (p *Pool) letGo(c *Conn) {
	if c.held {
		c.held = false
		p.node.shares.give(c.holder)
	}
}

func (p *Pool) remove(c *Conn) {
	delete(p.conns, c)
	p.letGo(c)
	if c.stopDial != nil {
		c.stopDial()
	}
	if c.reached.term != nil {
		p.node.shares.closed()
	}
	if c.transport.Attached() {
		c.suspects(func(owner any) { p.orphans = append(p.orphans, orphan{owner, p.node.answers.Load()}) })
	}
	for i := range p.shared {
		if p.shared[i] == c {
			p.shared[i] = nil
		}
	}
	for i := range p.idle {
		if at := slices.Index(p.idle[i], c); at >= 0 {
			p.idle[i] = slices.Delete(p.idle[i], at, at+1)
		}
	}
}

func (p *Pool) warn(cause error) {
	if p.warnAgainIn <= 0 {
		p.warnAgainIn = time.Second
		p.node.backend.logger.Warn("backend connection failed", p.node.LogAttrs("error", cause)...)
	}
}

// Tick tells the pool that time has passed. Time is counted rather than read
// from a clock, so that a pause of the gateway is not held against the backend.
func (p *Pool) Tick(elapsed time.Duration) {
	p.now += elapsed
	// The second answer since is to a probe that was sent after the connection closed.
	p.orphans = slices.DeleteFunc(p.orphans, func(o orphan) bool { return p.node.answers.Load() >= o.answers+2 })
	stalled := len(p.orphans) > 0
	p.dialBackoff = max(p.dialBackoff-elapsed, 0)
	p.warnAgainIn = max(p.warnAgainIn-elapsed, 0)
	scarce := p.node.shares.scarce()
	var late, refused []*Conn
	pauses := p.pingPauses()
	for c := range p.conns {
		if c.quiet == 0 {
			c.answersThen = p.node.answers.Load()
		}
		c.quiet += elapsed
		c.keepAlive(pauses)
		owing := c.pending.Len() > 0
		if c.separator.refused > 0 {
			c.separator.refused += elapsed
		}
		if c.separator.skipping {
			c.separator.skipped += elapsed
		}
		stalled = stalled || (owing && c.quiet >= stallAfter && (c.scriptRuns.Len() > 0 || !c.patient()))
		switch {
		case c.separator.refused > stallAfter: // The secret will never come.
			refused = append(refused, c)
		case p.overdue(c):
			late = append(late, c)
		case owing || c.owner != nil || !c.transport.Attached():
		case p.retired || c.Spent || ((p.now-c.releasedAt > keepIdle || scarce) && c != p.shared[c.Proto-resp.RESP2]):
			c.Close()
		}
	}
	if stalled {
		nudge(p.node.hurry)
	}
	for _, c := range refused {
		c.fail(Busy, nil)
	}
	for _, c := range late { // Their receivers may open new connections.
		if !c.transport.Attached() {
			p.dialBackoff, p.dialFault = retryEvery, ""
		}
		c.fail(TimedOut, errSilent)
	}
}

// overdue reports whether a connection has waited long enough for its server. One that waits for
// messages or data cannot tell: it lasts until the node's term ends.
func (p *Pool) overdue(c *Conn) bool {
	b, owing := p.node.backend, c.pending.Len() > 0
	switch {
	case p.evictAt > 0 && (p.now >= p.evictAt || p.node.suspect.Load()):
		return true
	case p.deposed && owing && p.node.suspect.Load():
		return true
	case c.separator.skipped > b.Timeout():
		return true
	case c.onlyPinged() && p.node.answers.Load() < c.answersThen+2: // The server is as slow for its probes.
	case !c.patient():
		return (owing || !c.transport.Attached()) && c.quiet > b.Timeout()
	}
	return ((owing && !c.modes().Blocking) || !c.transport.Attached()) && c.quiet > b.patience()
}

// dropOutdated fails the connections to a server that the node has left.
func (p *Pool) dropOutdated() {
	for _, c := range slices.Collect(maps.Keys(p.conns)) { // Their receivers may open new connections.
		c.FailIfOutdated()
	}
}
