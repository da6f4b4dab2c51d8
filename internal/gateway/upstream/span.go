package upstream

import (
	"slices"
	"time"

	"github.com/sublet/sublet/internal/gateway/ring"
	"github.com/sublet/sublet/internal/redis/cluster"
	"github.com/sublet/sublet/internal/redis/resp"
)

// Traits are what a span must know of the commands in one Send.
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
	// Keyless names no key, though it is aimed at a slot.
	Keyless
	// Probe is answered with a refusal as it came.
	Probe
	// Guard must have run for the next command on keys of its slot to be sent.
	Guard
	// Sole is the only one in its slot, so that thousands need not be compared with each other.
	Sole
)

// An Route says where commands go.
type Route struct {
	Pools *PoolSet
	Slot  int
	// Pool, if set, takes the place of Slot. Such commands go nowhere else.
	Pool   *Pool
	Traits Traits
}

func (a *Route) is(traits Traits) bool { return a.Traits&traits != 0 }

// A multiConn is what makes a link of many: it sends each command to the server that has
// its keys, over a leg, and gives the replies back in order. It sends a command
// again only if no server has run it, or if it only reads.
//
// A command leaves once it cannot overtake an earlier one: when all that are in
// flight went to the same server, or all only read, or all are Apart.
type multiConn struct {
	link *Conn
	// For the next Send.
	aim     Route
	preload *preload
	sender  Receiver
	party   any
	plain   bool

	buf   []byte // the commands of units
	base  int    // how many bytes have been cut from its front
	held  int    // bytes of replies that wait for their turn
	units ring.Queue[unit]
	first int64 // the serial of the oldest unit
	fresh int   // the index of the first that has never left
	legs  []*nodeConn
	flight

	bounced int
	resting bool
	working bool // in advance
	served  *Pool
	watched []*nodeConn
	asked   bool // the watched keys are on a node that imports their slot
}

// A flight sums up the units that are on their way.
type flight struct {
	count, writes, ordered, fragile, scripts int
	// All are on only, unless that is nil.
	only *nodeConn
	// fleets has their fleets' versions as they left.
	fleets []fleetVersion
}

type fleetVersion struct {
	fleet   *PoolSet
	version int
}

type unitState uint8

const (
	waiting unitState = iota
	flying
	bounced
	finished
)

type preload struct {
	digest [40]byte
	text   []byte
}

// A unit is the commands of one Send.
type unit struct {
	Route

	receiver   Receiver
	party      any
	preload    *preload
	blames     []any
	generation int
	from, to   int // its bytes, before any were cut
	replies    int
	plain      bool

	state     unitState
	leg       *nodeConn
	got       int    // whole replies
	told      int    // those of them that the receiver has had
	inReply   bool   // part of one more has come
	streaming bool   // and goes straight to the receiver
	held      []byte // what the receiver has not had
	whole     int    // how much of that is whole replies
	pushes    [][]byte
	fault     Fault

	attempt
}

// An attempt is how a unit has fared with refusals.
type attempt struct {
	refusal   cluster.Refusal
	detour    *Pool
	refused   bool // the last reply is being swallowed
	asking    bool
	verifying bool
	watching  bool // it is a transaction that relies on WATCH
	unguarded bool // its Guard has failed
	tries     int
	since     time.Time
	resent    time.Time
}

// NewMultiConn returns a link that goes wherever Aim says. With an owner, its legs are
// that owner's alone, as from Pool.Take; without, they are shared links.
func NewMultiConn(proto resp.Proto, owner Owner) *Conn {
	l := &Conn{Proto: proto, owner: owner}
	l.span = &multiConn{link: l}
	return l
}

// SetRoute says where the commands go that are sent from now on. It does nothing for a link to one server.
func (l *Conn) SetRoute(aim Route) {
	if l.span != nil {
		l.span.aim = aim
	}
}

// IsMulti reports whether the link came from NewMultiConn.
func (l *Conn) IsMulti() bool { return l.span != nil }

// Held returns the bytes of replies that wait inside a span.
func (l *Conn) Held() int {
	if l == nil || l.span == nil {
		return 0
	}
	return l.span.held
}

// Served returns the pool from which the reply that is being delivered came.
func (l *Conn) Served() *Pool {
	if l.span == nil {
		return l.pool
	}
	return l.span.served
}

// Reached returns the pools in which the link has a connection.
func (l *Conn) Reached() (pools []*Pool) {
	if l.span == nil {
		return []*Pool{l.pool}
	}
	for _, g := range l.span.legs {
		pools = append(pools, g.pool)
	}
	return pools
}

func (s *multiConn) reserve(sender Receiver, party any, plain bool, size int) []byte {
	s.sender, s.party, s.plain = sender, party, plain
	if s.buf == nil {
		s.buf = s.aim.Pools.takeBuffer()
	}
	if s.units.Len() > 0 && len(s.buf)+size > cap(s.buf) {
		if spent := s.units.Front().from - s.base; spent >= len(s.buf)/2 {
			s.buf, s.base = s.buf[:copy(s.buf, s.buf[spent:])], s.base+spent
		}
	}
	s.buf = slices.Grow(s.buf, size)
	return s.buf[len(s.buf):]
}

func (s *multiConn) send(appended []byte, replies int) {
	u := s.units.Push()
	u.Route, u.receiver, u.party, u.plain, u.preload = s.aim, s.sender, s.party, s.plain, s.preload
	u.generation, u.replies, u.from = s.aim.Pools.generation, replies, s.base+len(s.buf)
	if len(appended) > 0 && cap(s.buf)-len(s.buf) >= len(appended) && &s.buf[:len(s.buf)+1][len(s.buf)] == &appended[0] {
		s.buf = s.buf[:len(s.buf)+len(appended)]
	} else {
		s.buf = append(s.buf, appended...)
	}
	u.to = s.base + len(s.buf)
	if u.is(Script) {
		s.preload = nil
	}
	s.depart()
	if s.units.Front().state == finished { // The sender has yet to note what it is owed.
		u.Pools.loop.Defer(s)
	}
}

// Run is for the loop.
func (s *multiConn) Run() { s.advance() }

// advance delivers what is due, and sends what may leave.
func (s *multiConn) advance() {
	if s.working {
		return
	}
	s.working = true
	for more := true; more && !s.link.dead; more = s.units.Len() > 0 && s.units.Front().state == finished {
		s.deliver()
		if s.bounced > 0 && s.count == 0 && !s.resting && !s.link.dead {
			s.retry()
		}
		s.depart()
	}
	s.working = false
}

func (s *multiConn) depart() {
	for ; s.fresh < s.units.Len() && s.bounced == 0 && !s.link.dead; s.fresh++ {
		u := s.units.At(s.fresh)
		pool := u.Pool
		if pool == nil {
			pool = u.Pools.PoolOf(u.Slot)
		}
		if s.count > 0 && !s.mayJoin(u, pool) {
			return
		}
		s.launch(s.fresh, pool)
	}
}

// mayJoin reports whether a unit can leave while others are in flight.
func (s *multiConn) mayJoin(u *unit, pool *Pool) bool {
	for _, f := range s.fleets {
		if f.fleet.version != f.version {
			return false
		}
	}
	reads := u.is(Reads) && s.writes == 0
	switch {
	case u.is(Unwatch) || (u.is(Transaction) && s.link.owner != nil) || !u.Pools.steady(u.Slot):
		return false
	case !reads && (s.only == nil || s.only.pool != pool) && (!u.is(Apart) || s.ordered > 0):
		return false
	case reads || u.is(Sole) || !u.Pools.shape.Cluster || (s.fragile == 0 && (s.scripts == 0 || (u.is(Script) && !u.is(Fragile)))):
		return true
	}
	for i := range s.fresh {
		v := s.units.At(i)
		if v.state == flying && v.Slot == u.Slot && v.is(Fragile|Script) && u.Traits&v.Traits&Reads == 0 && (!u.is(Script) || (u.Traits|v.Traits)&Fragile != 0) {
			return false
		}
	}
	return true
}

// add counts a unit in or out.
func (f *flight) add(u *unit, n int) {
	if f.count == 0 {
		f.only, f.fleets = u.leg, f.fleets[:0]
	} else if n > 0 && f.only != u.leg {
		f.only = nil
	}
	if now := (fleetVersion{u.Pools, u.Pools.version}); n > 0 && !slices.Contains(f.fleets, now) {
		f.fleets = append(f.fleets, now)
	}
	f.count += n
	if !u.is(Reads) {
		f.writes += n
	}
	if !u.is(Apart) {
		f.ordered += n
	}
	if u.is(Fragile) {
		f.fragile += n
	} else if u.is(Script) {
		f.scripts += n
	}
}

// deliver gives the receivers what has come for the oldest units.
func (s *multiConn) deliver() {
	for s.units.Len() > 0 && !s.link.dead {
		u := s.units.Front()
		if u.state != finished && (u.state != flying || u.got < u.replies-1 || !u.inReply || u.refused || u.streaming) {
			return
		}
		// A receiver may send more, which moves the units.
		receiver, fault, done, pushes := u.receiver, u.fault, u.state == finished, u.pushes
		whole, part, untold := u.held[:u.whole], u.held[u.whole:], u.replies-u.told
		s.held, u.held, u.whole, u.told, u.streaming = s.held-len(u.held), nil, 0, u.got, !done
		s.served = nil
		if u.leg != nil {
			s.served = u.leg.pool
		}
		if done {
			s.pop()
		}
		for ; len(whole) > 0; untold-- {
			var frame []byte
			frame, whole = resp.Cut(whole)
			receiver.Reply(frame, true)
		}
		if !done {
			receiver.Reply(part, false)
			return
		}
		for ; untold > 0; untold-- {
			receiver.Unanswered(fault)
		}
		for _, push := range pushes {
			if owner := s.link.owner; owner != nil {
				owner.Pushed(push)
			}
		}
	}
}

func (s *multiConn) pop() {
	fleet := s.units.Front().Pools
	s.units.Pop()
	s.first, s.fresh = s.first+1, s.fresh-1
	if s.units.Len() == 0 {
		fleet.giveBuffer(s.buf)
		s.buf, s.base = nil, 0
	}
}

// finish ends a unit that is not in flight. Replies that it lacks are the fault.
func (s *multiConn) finish(u *unit, fault Fault) {
	s.held -= len(u.held) - u.whole
	u.state, u.fault, u.held = finished, fault, u.held[:u.whole]
	if fault != "" && u.is(Guard) {
		s.unguard(u)
	}
}

// make ends a unit with a last reply of the span's own.
func (s *multiConn) make(u *unit, last string) {
	s.forget(u)
	for range u.replies - 1 {
		u.held = append(u.held, "+OK\r\n"...)
	}
	u.held = append(u.held, last...)
	u.whole, u.got, s.held = len(u.held), u.replies, s.held+len(u.held)
	s.finish(u, "")
}

// forget drops the replies to an attempt.
func (s *multiConn) forget(u *unit) {
	s.held, u.held, u.whole, u.got, u.inReply, u.refused = s.held-len(u.held), nil, 0, 0, false, false
}
