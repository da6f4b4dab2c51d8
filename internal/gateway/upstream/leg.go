package upstream

import (
	"bytes"
	"slices"

	"github.com/sublet/sublet/internal/gateway/ring"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/cluster"
	"github.com/sublet/sublet/internal/redis/resp"
)

// heldStep is by how much Conn.Held grows between two calls of Payer.Holding.
const heldStep = 64 << 10

// A Payer is a receiver that answers for the memory which its replies take while they wait.
type Payer interface {
	// Holding says that Conn.Held has grown. It must not use the link.
	Holding()
}

// A nodeConn is a span's dealings with one server.
type nodeConn struct {
	span     *multiConn
	pool     *Pool
	link     *Conn
	expected ring.Queue[expectation]
	stateful bool // the span's owner has state on the link
}

// An expectation is the replies to one unit's attempt, or with a serial of -1 to none.
type expectation struct {
	serial int64
	skip   int // replies that come first, to commands of the leg's own
}

func (s *multiConn) legTo(pool *Pool) *nodeConn {
	l := s.link
	at := slices.IndexFunc(s.legs, func(g *nodeConn) bool { return g.pool == pool })
	if at < 0 {
		s.legs = slices.DeleteFunc(s.legs, func(g *nodeConn) bool { return l.owner == nil && g.pool.retired && g.expected.Len() == 0 })
		at, s.legs = len(s.legs), append(s.legs, &nodeConn{span: s, pool: pool})
	}
	g := s.legs[at]
	if l.owner == nil {
		g.link = pool.Shared(l.Proto)
	} else if g.link == nil {
		g.link = pool.Take(l.Proto, g)
		g.link.front = l
	}
	return g
}

// launch sends a unit, or ends it at once.
func (s *multiConn) launch(index int, pool *Pool) {
	u := s.units.At(index)
	u.watching = u.is(Transaction) && len(s.watched) > 0
	if u.watching {
		pool, u.asking = s.watched[0].pool, s.asked
	}
	switch {
	case u.generation != u.Pools.generation || s.link.hungUp:
		s.finish(u, NotSent)
		return
	case u.unguarded:
		if u.watching {
			s.unwatch()
		}
		s.finish(u, Unsettled)
		return
	case u.is(Unwatch):
		s.unwatch()
		s.make(u, "+OK\r\n")
		return
	case u.watching && (len(s.watched) > 1 || (u.asking && u.is(Script))):
		s.unwatch()
		s.make(u, s.link.nullArray())
		return
	case u.watching:
		s.watched = nil
	}
	u.state, u.leg = flying, s.legTo(pool)
	s.add(u, 1)
	u.leg.write(u, s.first+int64(index), s.buf[u.from-s.base:u.to-s.base])
}

func (l *Conn) nullArray() string { return string(l.Proto.AppendNullArray(nil)) }

func (s *multiConn) unwatch() {
	for _, g := range s.watched {
		*g.expected.Push() = expectation{serial: -1, skip: 1}
		g.link.SendOne(g, resp.AppendCommand(nil, "UNWATCH"))
		g.link.Spent = true // Nobody waits to see that it worked.
	}
	s.watched = nil
}

func (g *nodeConn) write(u *unit, serial int64, commands []byte) {
	e, link, replies := g.expected.Push(), g.link, u.replies
	e.serial = serial
	if u.verifying {
		link.SendOne(g, resp.AppendCommand(nil, "EXISTS", keyspace.Anchor(u.Slot)))
		return
	}
	if p := u.preload; p != nil && link.needs(p.digest) {
		e.skip++
		link.SendOne(g, resp.AppendCommand(nil, []byte("SCRIPT"), []byte("LOAD"), p.text))
	}
	size := len(commands)
	if u.asking {
		e.skip, size = e.skip+1, size+u.replies*len(client.AskingCommand)
	}
	out := link.Reserve(g, u.party, u.plain && !u.asking, size)
	for u.asking && len(commands) > 0 { // ASKING holds for one command, or one transaction.
		command, rest := commands, []byte(nil)
		if !u.is(Transaction) {
			command, rest = resp.Cut(commands)
		}
		out, commands, replies = append(append(out, client.AskingCommand...), command...), rest, replies+1
	}
	link.Send(append(out, commands...), replies)
	for _, owner := range u.blames {
		link.Blame(owner)
	}
}

// current returns the unit that the next reply is for, or nil if it is skipped.
func (g *nodeConn) current(last bool) *unit {
	e, s := g.expected.Front(), g.span
	if e.skip == 0 && !s.link.dead {
		return s.units.At(int(e.serial - s.first))
	}
	if last && e.skip > 0 {
		e.skip--
		if e.skip == 0 && e.serial < 0 {
			g.expected.Pop()
		}
	}
	return nil
}

// count notes the end of a reply, and reports whether it was the attempt's last.
func (g *nodeConn) count(u *unit) bool {
	u.got++
	if u.got < u.replies && !u.verifying {
		if u.asking && !u.is(Transaction) {
			g.expected.Front().skip = 1
		}
		return false
	}
	g.expected.Pop()
	g.span.add(u, -1)
	return true
}

// Reply is for the leg's link.
func (g *nodeConn) Reply(part []byte, last bool) {
	s, u := g.span, g.current(last)
	if u == nil {
		if resp.IsError(part) { // A script may have failed to load.
			clear(g.link.scripts)
		}
		return
	}
	if u.verifying {
		if last {
			g.verified(u, part)
		}
		return
	}
	if !u.inReply {
		g.judge(u, part)
		u.streaming = u.replies == 1 && !u.refused && u == s.units.Front()
	}
	u.inReply = !last
	if !u.streaming {
		u.held, s.held = append(u.held, part...), s.held+len(part)
		if last {
			u.whole = len(u.held)
		}
		if s.held/heldStep != (s.held-len(part))/heldStep {
			if payer, ok := u.receiver.(Payer); ok {
				payer.Holding()
			}
		}
	}
	receiver, streams := u.receiver, u.streaming
	if last && g.count(u) {
		if u.refused {
			s.bounce(u)
		} else if u.state = finished; streams {
			s.served = g.pool
			s.pop()
		}
	}
	if streams {
		receiver.Reply(part, last)
	}
	if s.units.Len() > 0 && (s.fresh < s.units.Len() || s.bounced > 0 || s.units.Front().state != flying || s.units.Front().inReply) {
		s.advance()
	}
}

// judge reads the start of a reply.
func (g *nodeConn) judge(u *unit, start []byte) {
	s, failed, shape := g.span, resp.IsError(start), u.Pools.shape
	if failed && shape.Shifting && !u.is(Probe) && u.refusal == cluster.None && (shape.Cluster || !u.is(Script) || u.is(Transaction)) {
		var spelled string
		u.refusal, spelled = cluster.Refused(start)
		u.detour = u.Pools.Redirect(g.pool, spelled)
	}
	if u.got < u.replies-1 {
		return
	}
	u.refused = u.refusal != cluster.None && (failed || !u.is(Transaction))
	if u.refused || failed {
		return
	}
	g.stateful = g.stateful || u.is(Keeps|Watch)
	if u.is(Watch) && !slices.Contains(s.watched, g) {
		s.watched, s.asked = append(s.watched, g), u.asking
	}
}

// Unanswered is for the leg's link.
func (g *nodeConn) Unanswered(fault Fault) {
	s, u := g.span, g.current(true)
	if u == nil || !g.count(u) {
		return
	}
	u.Pools.backend.Hurry()
	safe := fault == NotSent || (u.is(Reads) && fault != Busy)
	if u.verifying && (fault == NotSent || g.pool.retired) { // No script can stop its server.
		u.verifying, safe, fault = false, true, Unsettled
	}
	if u.Pools.shape.Shifting && safe && !u.streaming && !u.verifying && u.Pool == nil && !u.watching {
		u.refusal, u.detour, u.fault = cluster.Later, nil, fault
		s.postpone(u)
	} else {
		if u.verifying {
			s.forget(u)
		}
		s.finish(u, fault)
	}
	s.advance()
}

// Pushed is for a leg's own link. An invalidation must not overtake the reply that it outdates.
func (g *nodeConn) Pushed(frame []byte) bool {
	s := g.span
	if bytes.HasPrefix(frame, []byte(">2\r\n$10\r\ninvalidate\r\n")) {
		for i := s.fresh - 1; i >= 0; i-- {
			if u := s.units.At(i); u.leg == g && u.state == finished {
				u.pushes = append(u.pushes, bytes.Clone(frame))
				return true
			}
		}
	}
	return s.link.owner == nil || s.link.owner.Pushed(frame)
}

// Lost is for a leg's own link.
func (g *nodeConn) Lost() {
	s := g.span
	s.legs = slices.DeleteFunc(s.legs, func(other *nodeConn) bool { return other == g })
	if !g.stateful || s.link.dead {
		return
	}
	for i := range s.units.Len() {
		if u := s.units.At(i); u.state == flying {
			s.finish(u, Broken)
		} else if u.state != finished {
			s.finish(u, NotSent)
		}
	}
	s.fresh, s.bounced, s.link.hungUp = s.units.Len(), 0, true
	s.deliver()
	s.link.Close()
	if s.link.owner != nil {
		s.link.owner.Lost()
	}
}

// flying returns the links that owe a reply.
func (s *multiConn) flying() (links []*Conn) {
	for _, g := range s.legs {
		if g.expected.Len() > 0 {
			links = append(links, g.link)
		}
	}
	return links
}

// eachOwn hands each of an owned span's links its modes back, and to visit.
func (s *multiConn) eachOwn(visit func(*Conn)) {
	for _, g := range s.legs {
		if l, front := g.link, s.link; l.front == front {
			l.front, l.Proto, l.Blocking, l.Subscribed, l.Spent = nil, front.Proto, front.Blocking, front.Subscribed, l.Spent || front.Spent || slices.Contains(s.watched, g)
			visit(l)
		}
	}
	s.link.dead, s.legs = true, nil
}
