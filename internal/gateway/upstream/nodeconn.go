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
	// Holding says that Conn.Held has grown. It must not use the connection.
	Holding()
}

// A nodeConn is the part of a multi-connection that talks to one server.
type nodeConn struct {
	multi    *multiConn
	pool     *Pool
	conn     *Conn
	expected ring.Queue[expectation]
	stateful bool // the owner has state on conn
}

// An expectation is the replies to one batch's attempt, or with a serial of -1 to none.
type expectation struct {
	serial int64
	skip   int // replies that come first, to commands that the node connection added
}

func (m *multiConn) nodeConnTo(pool *Pool, patient bool) *nodeConn {
	c := m.outer
	at := slices.IndexFunc(m.nodeConns, func(nc *nodeConn) bool { return nc.pool == pool })
	if at < 0 {
		m.nodeConns = slices.DeleteFunc(m.nodeConns, func(nc *nodeConn) bool { return c.owner == nil && nc.pool.retired && nc.expected.Len() == 0 })
		at = len(m.nodeConns)
		m.nodeConns = append(m.nodeConns, &nodeConn{multi: m, pool: pool})
	}
	nc := m.nodeConns[at]
	switch {
	case m.fronted && nc.expected.Len() > 0: // The pool may have got a front since, which could overtake.
	case m.fronted:
		nc.conn = pool.Front(c.Proto)
	case c.owner == nil && patient:
		nc.conn = pool.Patient(c.Proto)
	case c.owner == nil:
		nc.conn = pool.Shared(c.Proto)
	case nc.conn == nil:
		nc.conn = pool.Take(c.Proto, nc)
		nc.conn.parent = c
	}
	return nc
}

// dispatch sends a batch, or ends it at once.
func (m *multiConn) dispatch(index int, pool *Pool) {
	b := m.batches.At(index)
	b.watching = b.is(Transaction) && len(m.watched) > 0
	if b.watching {
		pool = m.watched[0].pool
		b.asking = m.asked
	}
	switch {
	case b.generation != b.Pools.generation || m.outer.hungUp:
		m.finish(b, NotSent)
		return
	case b.guardFailed:
		if b.watching {
			m.unwatch()
		}
		m.finish(b, Unsettled)
		return
	case b.is(Unwatch):
		m.unwatch()
		m.finishWith(b, "+OK\r\n")
		return
	case b.watching && (len(m.watched) > 1 || (b.asking && b.is(Script))):
		m.unwatch()
		m.finishWith(b, m.outer.nullArray())
		return
	case b.watching:
		m.watched = nil
	}
	b.state = sent
	b.nodeConn = m.nodeConnTo(pool, b.is(Patient))
	m.add(b, 1)
	b.nodeConn.conn.Time(b.stopwatch, b.party, func() { b.nodeConn.write(b, m.first+int64(index), m.buf[b.from-m.base:b.to-m.base]) })
}

func (c *Conn) nullArray() string { return string(c.Proto.AppendNullArray(nil)) }

func (m *multiConn) unwatch() {
	for _, nc := range m.watched {
		*nc.expected.Push() = expectation{serial: -1, skip: 1}
		nc.conn.SendOne(nc, resp.AppendCommand(nil, "UNWATCH"))
		nc.conn.Spent = true // Nobody waits to see that it worked.
	}
	m.watched = nil
}

func (nc *nodeConn) write(b *batch, serial int64, commands []byte) {
	e, conn, replies := nc.expected.Push(), nc.conn, b.replies
	e.serial = serial
	if b.verifying {
		conn.SendOne(nc, resp.AppendCommand(nil, "EXISTS", keyspace.Anchor(b.Slot)))
		return
	}
	if p := b.preload; p != nil && conn.needs(p.digest) {
		e.skip++
		conn.SendOne(nc, resp.AppendCommand(nil, []byte("SCRIPT"), []byte("LOAD"), p.text))
	}
	size := len(commands)
	if b.asking {
		e.skip++
		size += b.replies * len(client.AskingCommand)
	}
	out := conn.Reserve(nc, b.party, b.plain && !b.asking, size)
	for b.asking && len(commands) > 0 { // ASKING holds for one command, or one transaction.
		command, rest := commands, []byte(nil)
		if !b.is(Transaction) {
			command, rest = resp.Cut(commands)
		}
		out = append(append(out, client.AskingCommand...), command...)
		commands = rest
		replies++
	}
	conn.Send(append(out, commands...), replies)
	b.lastReply = conn.asked
	for _, owner := range b.scriptOwners {
		conn.SetScriptOwner(owner)
	}
}

// current returns the batch that the next reply is for, or nil if it is skipped.
func (nc *nodeConn) current(last bool) *batch {
	e, m := nc.expected.Front(), nc.multi
	if e.skip == 0 && !m.outer.closed {
		return m.batches.At(int(e.serial - m.first))
	}
	if last && e.skip > 0 {
		e.skip--
		if e.skip == 0 && e.serial < 0 {
			nc.expected.Pop()
		}
	}
	return nil
}

// countReply notes the end of a reply, and reports whether it was the attempt's last.
func (nc *nodeConn) countReply(b *batch) bool {
	b.received++
	if b.received < b.replies && !b.verifying {
		if b.asking && !b.is(Transaction) {
			nc.expected.Front().skip = 1
		}
		return false
	}
	nc.expected.Pop()
	nc.multi.add(b, -1)
	return true
}

// Reply is for the connection to the server.
func (nc *nodeConn) Reply(part []byte, last bool) {
	m, b := nc.multi, nc.current(last)
	if b == nil {
		if resp.IsError(part) { // A script may have failed to load.
			clear(nc.conn.scripts)
		}
		return
	}
	if b.verifying {
		if last {
			nc.onVerified(b, part)
		}
		return
	}
	if !b.inReply {
		nc.inspectReply(b, part)
		b.streaming = b.replies == 1 && !b.refused && b == m.batches.Front()
	}
	b.inReply = !last
	if !b.streaming {
		b.held = append(b.held, part...)
		m.held += len(part)
		if last {
			b.whole = len(b.held)
		}
		if m.held/heldStep != (m.held-len(part))/heldStep {
			if payer, ok := b.receiver.(Payer); ok {
				payer.Holding()
			}
		}
	}
	receiver, streams := b.receiver, b.streaming
	if last && nc.countReply(b) {
		if b.refused {
			m.onRefusal(b)
		} else {
			b.state = finished
			if streams {
				m.served = nc.pool
				m.pop()
			}
		}
	}
	if streams {
		receiver.Reply(part, last)
	}
	if m.batches.Len() > 0 && (m.unsent < m.batches.Len() || m.retries > 0 || m.batches.Front().state != sent || m.batches.Front().inReply) {
		m.advance()
	}
}

// inspectReply reads the start of a reply.
func (nc *nodeConn) inspectReply(b *batch, start []byte) {
	m, failed, shape := nc.multi, resp.IsError(start), b.Pools.shape
	if failed && shape.Shifting && !b.is(Probe) && b.refusal == cluster.None && (shape.Cluster || !b.is(Script) || b.is(Transaction)) {
		var spelled string
		b.refusal, spelled = cluster.Refused(start)
		b.redirect = b.Pools.Redirect(nc.pool, spelled)
	}
	if b.received < b.replies-1 {
		return
	}
	b.refused = b.refusal != cluster.None && (failed || !b.is(Transaction))
	if b.refused || failed {
		return
	}
	nc.stateful = nc.stateful || b.is(Keeps|Watch)
	if b.is(Watch) && !slices.Contains(m.watched, nc) {
		m.watched = append(m.watched, nc)
		m.asked = b.asking
	}
}

// Unanswered is for the connection to the server.
func (nc *nodeConn) Unanswered(fault Fault) {
	m, b := nc.multi, nc.current(true)
	if b == nil || !nc.countReply(b) {
		return
	}
	b.Pools.backend.Hurry()
	safe := fault == NotSent || (b.is(Reads) && fault != Busy && !fault.Unsent())
	if b.verifying && (fault == NotSent || nc.pool.retired) { // No script can stop its server.
		b.verifying = false
		safe = true
		fault = Unsettled
	}
	if b.Pools.shape.Shifting && safe && !b.streaming && !b.verifying && b.Pool == nil && !b.watching {
		b.refusal, b.redirect, b.fault = cluster.Later, nil, fault
		m.scheduleRetry(b)
	} else {
		if b.verifying {
			m.dropReplies(b)
		}
		m.finish(b, fault)
	}
	m.advance()
}

// Holder is for a dedicated connection to the server.
func (nc *nodeConn) Holder() keyspace.Name { return nc.multi.outer.owner.Holder() }

// Pushed is for a dedicated connection to the server. An invalidation must not overtake the reply that it outdates.
func (nc *nodeConn) Pushed(frame []byte) bool {
	m := nc.multi
	if bytes.HasPrefix(frame, []byte(">2\r\n$10\r\ninvalidate\r\n")) {
		for i := m.unsent - 1; i >= 0; i-- {
			if b := m.batches.At(i); b.nodeConn == nc && b.state == finished {
				b.pushes = append(b.pushes, bytes.Clone(frame))
				return true
			}
		}
	}
	return m.outer.owner == nil || m.outer.owner.Pushed(frame)
}

// Lost is for a dedicated connection to the server.
func (nc *nodeConn) Lost() {
	m := nc.multi
	m.nodeConns = slices.DeleteFunc(m.nodeConns, func(other *nodeConn) bool { return other == nc })
	if !nc.stateful || m.outer.closed {
		return
	}
	for i := range m.batches.Len() {
		if b := m.batches.At(i); b.state == sent {
			m.finish(b, Broken)
		} else if b.state != finished {
			m.finish(b, NotSent)
		}
	}
	m.unsent = m.batches.Len()
	m.retries = 0
	m.outer.hungUp = true
	m.deliver()
	m.outer.Close()
	if m.outer.owner != nil {
		m.outer.owner.Lost()
	}
}

// awaited returns the connections that owe a reply.
func (m *multiConn) awaited() (conns []*Conn) {
	for _, nc := range m.nodeConns {
		if nc.expected.Len() > 0 {
			conns = append(conns, nc.conn)
		}
	}
	return conns
}

// detachDedicated ends the multi-connection. It gives each dedicated connection the modes that
// held for all of them, and passes it to visit.
func (m *multiConn) detachDedicated(visit func(*Conn)) {
	for _, nc := range m.nodeConns {
		if c, parent := nc.conn, m.outer; c.parent == parent {
			c.parent = nil
			c.Proto, c.Blocking, c.Subscribed = parent.Proto, parent.Blocking, parent.Subscribed
			c.Spent = c.Spent || parent.Spent || slices.Contains(m.watched, nc)
			visit(c)
		}
	}
	m.outer.closed = true
	m.nodeConns = nil
}
