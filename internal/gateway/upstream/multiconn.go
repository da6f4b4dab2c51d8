package upstream

import (
	"slices"
	"time"

	"github.com/sublet/sublet/internal/gateway/ring"
	"github.com/sublet/sublet/internal/redis/cluster"
	"github.com/sublet/sublet/internal/redis/resp"
)

// Traits are what a multi-connection must know of the commands in one Send.
type Traits uint16

// The traits.
const (
	// Reads changes nothing.
	Reads Traits = 1 << iota
	// Apart has no order to keep with what is Apart in another slot.
	Apart
	// Fragile can be refused during a migration while a later command on one of its keys is not.
	Fragile
	// Script may touch keys that it does not name, so it waits for a migration to end.
	Script
	// Transaction is MULTI to EXEC.
	Transaction
	Watch
	Unwatch
	// Keeps leaves state on its connection.
	Keeps
	// Keyless names no key, though it is routed to a slot.
	Keyless
	// Probe is answered with a refusal as it came.
	Probe
	// Guard must have run for the next command on keys of its slot to be sent.
	Guard
	// Sole is the only one in its slot, so that thousands need not be compared with each other.
	Sole
	// Patient goes on Pool.Patient, unless it has a dedicated connection. Nothing else may be in flight.
	Patient
)

// A Route says where commands go.
type Route struct {
	Pools *PoolSet
	Slot  int
	// Pool, if set, takes the place of Slot. Such commands go nowhere else.
	Pool   *Pool
	Traits Traits
}

func (r *Route) is(traits Traits) bool { return r.Traits&traits != 0 }

// A multiConn makes one Conn of many: it sends each command to the server that has
// its keys, over a nodeConn, and gives the replies back in order. It sends a command
// again only if no server has run it, or if it only reads.
//
// A command leaves once it cannot overtake an earlier one: when all that are in
// flight went to the same server, or all only read, or all are Apart.
type multiConn struct {
	outer   *Conn // what its user holds
	fronted bool  // see UseFronts
	// For the next Send.
	route     Route
	preload   *preload
	stopwatch *Stopwatch
	sender    Receiver
	party     any
	plain     bool

	buf       []byte // the commands of batches
	base      int    // how many bytes have been cut from its front
	held      int    // bytes of replies that wait for their turn
	batches   ring.Queue[batch]
	first     int64 // the serial of the oldest batch
	unsent    int   // the index of the first that has never left
	nodeConns []*nodeConn
	inFlight

	retries    int // batches that wait to be sent again
	backingOff bool
	working    bool // advance is running
	served     *Pool
	watched    []*nodeConn
	asked      bool // the watched keys are on a node that imports their slot
}

// An inFlight sums up the batches that are on their way.
type inFlight struct {
	count, writes, ordered, fragile, scripts int
	// All are on only, unless that is nil.
	only *nodeConn
	// poolSets has their pool sets' versions as they left.
	poolSets []poolSetVersion
}

type poolSetVersion struct {
	poolSet *PoolSet
	version int
}

type batchState uint8

const (
	waiting batchState = iota
	sent
	retrying
	finished
)

// A batch is the commands of one Send.
type batch struct {
	Route

	receiver     Receiver
	party        any
	preload      *preload
	stopwatch    *Stopwatch
	scriptOwners []any
	generation   int
	from, to     int // its bytes, before any were cut
	replies      int
	plain        bool

	state     batchState
	nodeConn  *nodeConn
	lastReply int64  // which of that one's connection's replies is its last
	received  int    // whole replies
	delivered int    // those of them that the receiver has had
	inReply   bool   // part of one more has come
	streaming bool   // and goes straight to the receiver
	held      []byte // what the receiver has not had
	whole     int    // how much of that is whole replies
	pushes    [][]byte
	fault     Fault

	attempt
}

// An attempt is how a batch has fared with refusals.
type attempt struct {
	refusal     cluster.Refusal
	redirect    *Pool
	refused     bool // the last reply is being swallowed
	asking      bool
	verifying   bool
	watching    bool // it is a transaction that relies on WATCH
	guardFailed bool
	tries       int
	since       time.Time
	resent      time.Time
}

// NewMultiConn returns a connection that goes wherever SetRoute says. With an owner, it uses
// dedicated connections, as from Pool.Take; without, shared ones.
func NewMultiConn(proto resp.Proto, owner Owner) *Conn {
	c := &Conn{Proto: proto, owner: owner}
	c.multi = &multiConn{outer: c}
	return c
}

// SetRoute says where the commands go that are sent from now on. It does nothing for a connection to one server.
func (c *Conn) SetRoute(route Route) {
	if c.multi != nil {
		c.multi.route = route
	}
}

// IsMulti reports whether the connection came from NewMultiConn.
func (c *Conn) IsMulti() bool { return c.multi != nil }

// Held returns the bytes of replies that wait inside a multi-connection.
func (c *Conn) Held() int {
	if c == nil || c.multi == nil {
		return 0
	}
	return c.multi.held
}

// Served returns the pool from which the reply that is being delivered came.
func (c *Conn) Served() *Pool {
	if c.multi == nil {
		return c.pool
	}
	return c.multi.served
}

// Reached returns the pools whose servers the connection has reached.
func (c *Conn) Reached() (pools []*Pool) {
	if c.multi == nil {
		return []*Pool{c.pool}
	}
	for _, nc := range c.multi.nodeConns {
		pools = append(pools, nc.pool)
	}
	return pools
}

func (m *multiConn) reserve(sender Receiver, party any, plain bool, size int) []byte {
	m.sender, m.party, m.plain = sender, party, plain
	if m.buf == nil {
		m.buf = m.route.Pools.takeBuffer()
	}
	if m.batches.Len() > 0 && len(m.buf)+size > cap(m.buf) {
		if spent := m.batches.Front().from - m.base; spent >= len(m.buf)/2 {
			m.buf = m.buf[:copy(m.buf, m.buf[spent:])]
			m.base += spent
		}
	}
	m.buf = slices.Grow(m.buf, size)
	return m.buf[len(m.buf):]
}

func (m *multiConn) send(appended []byte, replies int) {
	b := m.batches.Push()
	b.Route, b.receiver, b.party, b.plain, b.preload = m.route, m.sender, m.party, m.plain, m.preload
	b.generation = m.route.Pools.generation
	b.replies, b.stopwatch = replies, m.stopwatch
	b.from = m.base + len(m.buf)
	if len(appended) > 0 && cap(m.buf)-len(m.buf) >= len(appended) && &m.buf[:len(m.buf)+1][len(m.buf)] == &appended[0] {
		m.buf = m.buf[:len(m.buf)+len(appended)]
	} else {
		m.buf = append(m.buf, appended...)
	}
	b.to = m.base + len(m.buf)
	if b.is(Script) {
		m.preload = nil
	}
	m.dispatchReady()
	if m.batches.Front().state == finished { // The sender has yet to note what it is owed.
		b.Pools.loop.Defer(m)
	}
}

// Run is for the loop.
func (m *multiConn) Run() { m.advance() }

// advance delivers what is due, and sends what may leave.
func (m *multiConn) advance() {
	if m.working {
		return
	}
	m.working = true
	for more := true; more && !m.outer.closed; more = m.batches.Len() > 0 && m.batches.Front().state == finished {
		m.deliver()
		if m.retries > 0 && m.count == 0 && !m.backingOff && !m.outer.closed {
			m.retry()
		}
		m.dispatchReady()
	}
	m.working = false
}

func (m *multiConn) dispatchReady() {
	for ; m.unsent < m.batches.Len() && m.retries == 0 && !m.outer.closed; m.unsent++ {
		b := m.batches.At(m.unsent)
		pool := b.Pool
		if pool == nil {
			pool = b.Pools.PoolOf(b.Slot)
		}
		if m.count > 0 && !m.mayPipeline(b, pool) {
			return
		}
		m.dispatch(m.unsent, pool)
	}
}

// mayPipeline reports whether a batch can leave while others are in flight.
func (m *multiConn) mayPipeline(b *batch, pool *Pool) bool {
	for _, f := range m.poolSets {
		if f.poolSet.version != f.version {
			return false
		}
	}
	reads := b.is(Reads) && m.writes == 0
	switch {
	case b.is(Unwatch) || (b.is(Transaction) && m.outer.owner != nil) || !b.Pools.steady(b.Slot):
		return false
	case !reads && (m.only == nil || m.only.pool != pool) && (!b.is(Apart) || m.ordered > 0):
		return false
	case reads || b.is(Sole) || !b.Pools.shape.Cluster || (m.fragile == 0 && (m.scripts == 0 || (b.is(Script) && !b.is(Fragile)))):
		return true
	}
	for i := range m.unsent {
		other := m.batches.At(i)
		if other.state == sent && other.Slot == b.Slot && other.is(Fragile|Script) && b.Traits&other.Traits&Reads == 0 && (!b.is(Script) || (b.Traits|other.Traits)&Fragile != 0) {
			return false
		}
	}
	return true
}

// add counts a batch in or out.
func (f *inFlight) add(b *batch, n int) {
	if f.count == 0 {
		f.only, f.poolSets = b.nodeConn, f.poolSets[:0]
	} else if n > 0 && f.only != b.nodeConn {
		f.only = nil
	}
	if now := (poolSetVersion{b.Pools, b.Pools.version}); n > 0 && !slices.Contains(f.poolSets, now) {
		f.poolSets = append(f.poolSets, now)
	}
	f.count += n
	if !b.is(Reads) {
		f.writes += n
	}
	if !b.is(Apart) {
		f.ordered += n
	}
	if b.is(Fragile) {
		f.fragile += n
	} else if b.is(Script) {
		f.scripts += n
	}
}

// deliver gives the receivers what has come for the oldest batches.
func (m *multiConn) deliver() {
	for m.batches.Len() > 0 && !m.outer.closed {
		b := m.batches.Front()
		if b.state != finished && (b.state != sent || b.received < b.replies-1 || !b.inReply || b.refused || b.streaming) {
			return
		}
		// A receiver may send more, which moves the batches.
		receiver, fault, done, pushes := b.receiver, b.fault, b.state == finished, b.pushes
		whole, part, undelivered := b.held[:b.whole], b.held[b.whole:], b.replies-b.delivered
		m.held -= len(b.held)
		b.held, b.whole = nil, 0
		b.delivered = b.received
		b.streaming = !done
		m.served = nil
		if b.nodeConn != nil {
			m.served = b.nodeConn.pool
		}
		if done {
			m.pop()
		}
		for ; len(whole) > 0; undelivered-- {
			var frame []byte
			frame, whole = resp.Cut(whole)
			receiver.Reply(frame, true)
		}
		if !done {
			receiver.Reply(part, false)
			return
		}
		for ; undelivered > 0; undelivered-- {
			receiver.Unanswered(fault)
		}
		for _, push := range pushes {
			if owner := m.outer.owner; owner != nil {
				owner.Pushed(push)
			}
		}
	}
}

func (m *multiConn) pop() {
	poolSet := m.batches.Front().Pools
	m.batches.Pop()
	m.first, m.unsent = m.first+1, m.unsent-1
	if m.batches.Len() == 0 {
		poolSet.giveBuffer(m.buf)
		m.buf, m.base = nil, 0
	}
}

// finish ends a batch that is not in flight. Replies that it lacks are the fault.
func (m *multiConn) finish(b *batch, fault Fault) {
	m.held -= len(b.held) - b.whole
	b.state = finished
	b.fault = fault
	b.held = b.held[:b.whole]
	if fault != "" && b.is(Guard) {
		m.blockGuarded(b)
	}
}

// finishWith ends a batch with a last reply that no server gave.
func (m *multiConn) finishWith(b *batch, last string) {
	m.dropReplies(b)
	for range b.replies - 1 {
		b.held = append(b.held, "+OK\r\n"...)
	}
	b.held = append(b.held, last...)
	b.whole, b.received = len(b.held), b.replies
	m.held += len(b.held)
	m.finish(b, "")
}

// dropReplies drops the replies to an attempt.
func (m *multiConn) dropReplies(b *batch) {
	m.held -= len(b.held)
	b.held, b.whole, b.received, b.inReply, b.refused = nil, 0, 0, false, false
}
