package upstream

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sublet/sublet/internal/loop"
	"github.com/sublet/sublet/internal/resp"
)

// keepIdle is how long a released link waits for its next owner.
const keepIdle = 30 * time.Second

var errSilent = errors.New("the server stopped answering")

// A Pool is one loop's links to one backend. Only that loop may use it.
//
// Replies differ in shape between the protocols, so each has its own links and
// nothing is converted.
type Pool struct {
	backend *Backend
	loop    *loop.Loop
	shared  [2]*Link
	idle    [2][]*Link
	links   map[*Link]struct{}

	now      time.Duration
	orphans  []orphan
	silences int64
	// resting is how much longer commands fail at once after a failed dial, so
	// that a long pipeline does not wait for a dial for each few of them.
	resting time.Duration
	muted   time.Duration // until the next warning
	retired bool
}

// NewPool returns a pool that has no links yet.
func NewPool(backend *Backend, l *loop.Loop) *Pool {
	return &Pool{backend: backend, loop: l, links: map[*Link]struct{}{}, silences: backend.silences.Load()}
}

// Facts returns what the backend last said of itself.
func (p *Pool) Facts() *Facts { return p.backend.Facts() }

// Shared returns the link for commands that neither block nor leave state behind.
func (p *Pool) Shared(proto resp.Proto) *Link {
	slot := &p.shared[proto-resp.RESP2]
	if *slot == nil {
		*slot = p.open(proto)
	}
	return *slot
}

// Take returns a link that is owner's alone until it is released or closed.
func (p *Pool) Take(proto resp.Proto, owner Owner) *Link {
	var l *Link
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
type refusal struct{ link *Link }

func (r refusal) Run() { r.link.fail(NotSent, nil) }

func (p *Pool) open(proto resp.Proto) *Link {
	l := &Link{Proto: proto, pool: p, scanner: resp.Scanner{StopAtPush: true}}
	l.conn.Init(p.loop, l)
	p.links[l] = struct{}{}
	if p.resting > 0 || p.backend.health.Load().closed {
		p.loop.Defer(refusal{l})
	} else {
		go p.dial(l, proto)
	}
	return l
}

func (p *Pool) dial(l *Link, proto resp.Proto) {
	settings := p.backend.settings.Load()
	ctx, cancel := context.WithTimeout(p.backend.life, min(settings.Timeout, maxDial))
	defer cancel()
	socket, id, err := settings.Endpoint.prepare(ctx, p.loop, proto)
	posted := p.loop.Post(func() {
		if err != nil {
			p.resting = retryEvery
			l.fail(NotSent, err)
			return
		}
		l.id, l.quiet = id, 0
		l.conn.Attach(socket)
	})
	if !posted && err == nil {
		socket.Close()
	}
}

func (p *Pool) forget(l *Link) {
	delete(p.links, l)
	if l.conn.Attached() {
		l.suspects(func(owner any) { p.orphans = append(p.orphans, orphan{owner, p.backend.answers.Load()}) })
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
		p.backend.logger.Warn("backend connection failed", "backend", p.backend.settings.Load().Name, "error", cause)
	}
}

// Tick tells the pool that time has passed. Time is counted rather than read
// from a clock, so that a pause of the gateway is not blamed on the backend.
func (p *Pool) Tick(elapsed time.Duration) {
	p.now += elapsed
	// The second answer since is to a probe that was sent after the link closed.
	p.orphans = slices.DeleteFunc(p.orphans, func(o orphan) bool { return p.backend.answers.Load() >= o.answers+2 })
	stalled := len(p.orphans) > 0
	p.resting, p.muted = max(p.resting-elapsed, 0), max(p.muted-elapsed, 0)
	timeout, silences := p.backend.settings.Load().Timeout, p.backend.silences.Load()
	silent := silences != p.silences
	p.silences = silences
	var late, refused []*Link
	for l := range p.links {
		owing := l.claims.Len() > 0
		if l.quiet += elapsed; l.fence.refused > 0 {
			l.fence.refused += elapsed
		}
		if l.fence.skipping {
			l.fence.skipped += elapsed
		}
		switch stalled = stalled || (l.blames.Len() > 0 && l.quiet >= stallAfter); {
		case !l.conn.Attached():
		case l.fence.refused > stallAfter: // The secret will never come.
			refused = append(refused, l)
		case silent || l.fence.skipped > timeout || (owing && !l.Blocking && l.quiet > timeout):
			late = append(late, l)
		case owing || l.owner != nil:
		case p.retired || l.Spent || (l.quiet > keepIdle && l != p.shared[l.Proto-resp.RESP2]):
			l.Close()
		}
	}
	if stalled {
		p.backend.probeNow()
	}
	for _, l := range refused {
		l.fail(Busy, nil)
	}
	for _, l := range late { // Their receivers may open new links.
		l.fail(TimedOut, errSilent)
	}
}

// Retire has the pool close each link once it owes nothing.
func (p *Pool) Retire() { p.retired = true }

// Empty reports whether the pool has no links.
func (p *Pool) Empty() bool { return len(p.links) == 0 }

// Close closes every link without telling anyone.
func (p *Pool) Close() {
	for l := range p.links {
		l.Close()
	}
}
