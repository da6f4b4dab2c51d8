package gateway

import (
	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/redis/resp"
)

const (
	// largeRequest is the size from which a request takes a dedicated connection, so that
	// other clients' commands do not queue behind its bytes.
	largeRequest = 512 << 10
	// hugeRequest is the size from which that is then closed, since the backend would keep a buffer as large for it.
	hugeRequest = 4 << 20
)

// backendConns are a session's connections to its backends. All that is pending is on
// the current one, so replies come in order.
type backendConns struct {
	s       *session
	current *upstream.Conn
	// dedicated is the session's own, for blocking commands and for state that the backend keeps.
	dedicated *upstream.Conn
	// multi is its way to the shared connections, if its namespace has no one server.
	multi *upstream.Conn

	noTouchOn     []*upstream.Pool // the servers that have been given CLIENT NO-TOUCH
	unblockReason string           // for CLIENT UNBLOCK, once one is wanted
}

// use picks the connection for the next command: the dedicated one if the session has or
// needs one, and otherwise a shared one. It reports false if the command must
// wait, because replies are still due on another and could be overtaken.
func (b *backendConns) use(dedicated bool) bool {
	s := b.s
	owed := s.out.pending.Len() > 0
	switch {
	case b.dedicated != nil:
	case dedicated && owed:
		return false
	case dedicated:
		b.dedicate()
	default:
		shared := b.shared()
		if owed && (shared != b.current || shared.Fronted()) {
			return false
		}
		shared.UseFronts(false)
		b.current = shared
		return true
	}
	b.current = b.dedicated
	return true
}

// useFront is use for a read that may go to the read cache, by a session with no dedicated connection.
func (b *backendConns) useFront() bool {
	s := b.s
	var front *upstream.Conn
	if s.ns.direct != nil {
		front = s.ns.direct.Front(s.proto)
	} else {
		front = b.shared()
	}
	if s.out.pending.Len() > 0 {
		return front == b.current && front.Fronted()
	}
	front.UseFronts(true)
	b.current = front
	return true
}

// dedicate gives the session a dedicated connection, and makes that the current one.
func (b *backendConns) dedicate() {
	if s := b.s; s.ns.direct == nil {
		b.dedicated = upstream.NewMultiConn(s.proto, b)
	} else {
		b.dedicated = s.ns.direct.Take(s.proto, b)
	}
	b.current = b.dedicated
}

func (b *backendConns) shared() *upstream.Conn {
	s := b.s
	if s.ns.direct != nil {
		return s.ns.direct.Shared(s.proto)
	}
	if b.multi == nil || b.multi.Proto != s.proto {
		b.multi = upstream.NewMultiConn(s.proto, nil)
	}
	return b.multi
}

// mayResend reports whether an earlier command may yet have to be sent again. A
// multi-connection does that only once nothing is in flight, so no command may block meanwhile.
func (b *backendConns) mayResend() bool { return b.s.ns.direct == nil && b.s.out.pending.Len() > 0 }

// pinned reports whether the backend holds state for the dedicated connection.
func (b *backendConns) pinned() bool {
	s := b.s
	return s.watch.active || s.pubsub.active() || s.noTouch || s.tracking.on()
}

// release returns the dedicated connection to its pool if it is no longer needed.
func (b *backendConns) release() {
	if b.dedicated != nil && b.s.idle() && !b.pinned() {
		b.dedicated.Release()
		b.dedicated = nil
	}
}

// drop closes the dedicated connection, and with it all state on the backend.
func (b *backendConns) drop() {
	b.s.pubsub.end()
	b.s.tracking.end(false)
	if b.dedicated != nil {
		b.dedicated.Abandon()
		b.dedicated = nil
	}
}

// trim frees what an idle session need not keep.
func (b *backendConns) trim() {
	if b.s.idle() && b.current == b.multi {
		b.current, b.multi = nil, nil
	}
}

// Holder is for the dedicated connection.
func (b *backendConns) Holder() keyspace.Name {
	if b.s.isOperator {
		return keyspace.Name{}
	}
	return b.s.ns.name
}

// Lost is for the dedicated connection.
func (b *backendConns) Lost() {
	b.dedicated = nil
	if b.pinned() {
		b.s.lose()
		b.s.tracking.end(true)
	}
}

// Pushed is for the dedicated connection.
func (b *backendConns) Pushed(frame []byte) bool {
	s := b.s
	_, values := resp.Elements(frame)
	switch kind, rest, _ := resp.CutBulk(values); string(kind) {
	case "invalidate":
		if frame[0] == '>' {
			s.tracking.relay(rest, s.tracking.invalidate)
		}
	case "message", "pmessage", "smessage":
		s.pubsub.deliver(frame, rest)
		return true
	case "sunsubscribe":
		return s.pubsub.slotMoved()
	case "subscribe", "psubscribe", "ssubscribe", "unsubscribe", "punsubscribe":
		return false
	}
	return frame[0] == '>' // A push that the gateway does not know may hold names, and is dropped.
}

// block notes that the command just sent on the dedicated connection may wait for data.
func (b *backendConns) block() {
	s := b.s
	s.setBlocked(true)
	b.dedicated.Blocking = true
	p := s.out.pending.Back()
	p.blocks = true
	p.weigh(-p.load)
	p.charge = p.charge.SettleEarly()
	s.memory.blocked = p.size
	s.memory.countBackendState()
}

func (b *backendConns) unblocked() {
	b.s.setBlocked(false)
	b.unblockReason = ""
	if b.dedicated != nil {
		b.dedicated.Blocking = false
	}
}

// interrupt ends a blocking command early. Only the backend can do that without
// the risk of losing an element. The request can overtake the command, so sweep
// repeats it for as long as the session stays blocked.
func (b *backendConns) interrupt(reason string) {
	b.unblockReason = reason
	if b.dedicated != nil {
		b.dedicated.Unblock(reason)
	}
}
