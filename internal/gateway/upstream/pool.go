package upstream

import (
	"context"
	"errors"
	"net"
	"slices"
	"time"

	"github.com/sublet/sublet/internal/gateway/eventloop"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/resp"
)

// keepIdle is how long a released link waits for its next owner.
const keepIdle = 30 * time.Second

var errSilent = errors.New("the server stopped answering")

// A Pool is one loop's links to one server. Only that loop may use it.
//
// Replies differ in shape between the protocols, so each has its own links and
// nothing is converted.
type Pool struct {
	fleet  *PoolSet
	index  int
	node   *Node
	loop   *eventloop.Loop
	shared [2]*Conn
	idle   [2][]*Conn
	links  map[*Conn]struct{}

	now      time.Duration
	orphans  []orphan
	silences int64
	// resting is how much longer commands fail at once after a failed dial, so
	// that a long pipeline does not wait for a dial for each few of them.
	resting time.Duration
	muted   time.Duration // until the next warning
	retired bool
	evictAt time.Duration // set once the server is no longer a primary
}

func newPool(f *PoolSet, n *Node) *Pool {
	return &Pool{fleet: f, node: n, loop: f.loop, links: map[*Conn]struct{}{}, silences: n.silences.Load()}
}

// Node returns the pool's server.
func (p *Pool) Node() *Node { return p.node }

// Index returns the pool's place among its fleet's, for as long as it is one of those.
func (p *Pool) Index() int { return p.index }

// Slot is Node.Slot by the fleet's shape, which may be older than the backend's.
func (p *Pool) Slot() int {
	if at := slices.Index(p.fleet.pools, p); at >= 0 {
		return p.fleet.shape.SlotOf(at)
	}
	return -1
}

// Ranges is Node.Ranges by the fleet's shape.
func (p *Pool) Ranges() string {
	if at := slices.Index(p.fleet.pools, p); at >= 0 {
		return p.fleet.shape.Primaries[at].Ranges
	}
	return ""
}

// Route returns the aim at just this pool's server.
func (p *Pool) Route(traits Traits) Route { return Route{Pools: p.fleet, Pool: p, Traits: traits} }

// Shared returns the link for commands that neither block nor leave state behind.
func (p *Pool) Shared(proto resp.Proto) *Conn {
	slot := &p.shared[proto-resp.RESP2]
	if *slot == nil {
		*slot = p.open(proto)
	}
	return *slot
}

// Take returns a link that is owner's alone until it is released or closed.
func (p *Pool) Take(proto resp.Proto, owner Owner) *Conn {
	var l *Conn
	if idle := &p.idle[proto-resp.RESP2]; len(*idle) > 0 {
		last := len(*idle) - 1
		l = (*idle)[last]
		*idle = slices.Delete(*idle, last, last+1)
	} else {
		l = p.open(proto)
	}
	l.owner = owner
	return l
}

// A refusal fails a link once its first commands have been queued.
type refusal struct{ link *Conn }

func (r refusal) Run() { r.link.fail(NotSent, nil) }

func (p *Pool) open(proto resp.Proto) *Conn {
	l := &Conn{Proto: proto, pool: p, scanner: resp.Scanner{StopAtPush: true}}
	l.conn.Init(p.loop, l)
	p.links[l] = struct{}{}
	if p.resting > 0 || p.node.health.Load().closed {
		p.loop.Defer(refusal{l})
	} else {
		go p.dial(l, proto, p.fleet.generation)
	}
	return l
}

var errMissedMove = errors.New("a namespace moved while the gateway was cut off")

func (p *Pool) dial(l *Conn, proto resp.Proto, generation int) {
	backend := p.node.backend
	ctx, cancel := context.WithTimeout(p.node.life, min(backend.Timeout(), maxDial))
	defer cancel()
	socket, id, err := prepare(ctx, p.node.endpoint(), p.loop, proto)
	if err == nil {
		if err = backend.hooks.Vouch(ctx); err != nil {
			socket.Close()
		}
	}
	posted := p.loop.Post(func() {
		switch {
		case err != nil:
			p.resting = retryEvery
			l.fail(NotSent, err)
			return
		case generation != p.fleet.generation:
			socket.Close()
			l.fail(NotSent, errMissedMove)
			return
		}
		l.id, l.quiet = id, 0
		l.conn.Attach(socket)
	})
	if !posted && err == nil {
		socket.Close()
	}
}

func (p *Pool) forget(l *Conn) {
	delete(p.links, l)
	if l.conn.Attached() {
		l.suspects(func(owner any) { p.orphans = append(p.orphans, orphan{owner, p.node.answers.Load()}) })
	}
	for i := range p.shared {
		if p.shared[i] == l {
			p.shared[i] = nil
		}
		if at := slices.Index(p.idle[i], l); at >= 0 {
			p.idle[i] = slices.Delete(p.idle[i], at, at+1)
		}
	}
}

func (p *Pool) warn(cause error) {
	if p.muted <= 0 {
		p.muted = time.Second
		p.node.backend.logger.Warn("backend connection failed", p.node.LogAttrs("error", cause)...)
	}
}

// Tick tells the pool that time has passed. Time is counted rather than read
// from a clock, so that a pause of the gateway is not blamed on the backend.
func (p *Pool) Tick(elapsed time.Duration) {
	p.now += elapsed
	// The second answer since is to a probe that was sent after the link closed.
	p.orphans = slices.DeleteFunc(p.orphans, func(o orphan) bool { return p.node.answers.Load() >= o.answers+2 })
	stalled := len(p.orphans) > 0
	p.resting, p.muted = max(p.resting-elapsed, 0), max(p.muted-elapsed, 0)
	timeout, silences := p.node.backend.Timeout(), p.node.silences.Load()
	silent := silences != p.silences
	p.silences = silences
	var late, refused []*Conn
	for l := range p.links {
		owing := l.claims.Len() > 0
		l.quiet += elapsed
		if l.fence.refused > 0 {
			l.fence.refused += elapsed
		}
		if l.fence.skipping {
			l.fence.skipped += elapsed
		}
		stalled = stalled || (l.blames.Len() > 0 && l.quiet >= stallAfter)
		switch {
		case !l.conn.Attached():
		case l.fence.refused > stallAfter: // The secret will never come.
			refused = append(refused, l)
		case (p.evictAt > 0 && p.now >= p.evictAt) || silent || l.fence.skipped > timeout || (owing && !l.modes().Blocking && l.quiet > timeout):
			late = append(late, l)
		case owing || l.owner != nil:
		case p.retired || l.Spent || (l.quiet > keepIdle && l != p.shared[l.Proto-resp.RESP2]):
			l.Close()
		}
	}
	if stalled {
		nudge(p.node.hurry)
	}
	for _, l := range refused {
		l.fail(Busy, nil)
	}
	for _, l := range late { // Their receivers may open new links.
		l.fail(TimedOut, errSilent)
	}
}

// prepare opens a connection for a loop.
func prepare(ctx context.Context, e *client.Endpoint, l *eventloop.Loop, proto resp.Proto) (socket *eventloop.Socket, id int, err error) {
	conn, err := e.Dial(ctx)
	if err != nil {
		return nil, 0, err
	}
	socket, err = l.Prepare(ctx, conn, eventloop.Setup{Secure: e.Secure(), Greet: func(conn net.Conn) (err error) {
		id, err = e.Greet(conn, proto)
		return err
	}})
	return socket, id, err
}
