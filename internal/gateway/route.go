package gateway

import (
	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/limits/admission"
	"github.com/sublet/sublet/internal/redis/resp"
)

// largeRequest is the size from which a request takes a link of its own, so that
// other clients' commands do not queue behind its bytes.
const largeRequest = 512 << 10

// hugeRequest is the size from which that link is then closed, since the backend would keep a buffer as large for it.
const hugeRequest = 4 << 20

// route picks the link for the next command: the session's own if it has or
// needs one, and otherwise the shared one. It reports false if the command must
// wait, because replies are still due on another link and could be overtaken.
func (s *session) route(alone bool) bool {
	switch {
	case s.own != nil:
		s.link = s.own
	case alone && s.pending.Len() > 0:
		return false
	case alone && s.ns.direct == nil:
		s.own = upstream.NewMultiConn(s.proto, s)
		s.link = s.own
	case alone:
		s.own = s.ns.direct.Take(s.proto, s)
		s.link = s.own
	default:
		shared := s.shared()
		if shared != s.link && s.pending.Len() > 0 {
			return false
		}
		s.link = shared
	}
	return true
}

func (s *session) shared() *upstream.Conn {
	if s.ns.direct != nil {
		return s.ns.direct.Shared(s.proto)
	}
	if s.span == nil || s.span.Proto != s.proto {
		s.span = upstream.NewMultiConn(s.proto, nil)
	}
	return s.span
}

// aside returns a link for commands that keep no order with the session's.
func (s *session) aside(aim upstream.Route) *upstream.Conn { return aside(aim, s.proto) }

func aside(aim upstream.Route, proto resp.Proto) *upstream.Conn {
	if !aim.Pools.Shape().Shifting {
		return aim.Pools.All()[0].Shared(proto)
	}
	link := upstream.NewMultiConn(proto, nil)
	link.SetRoute(aim)
	return link
}

// ask sends commands of the gateway's own making on the link that route picked.
// See treatment for then.
func (s *session) ask(commands []byte, replies int, then func(frame []byte) []byte) {
	s.write(commands, replies, nil)
	p := s.expect(len(commands))
	p.replies, p.then = replies, then
}

// guard sends a command that must run before the current one, on the node that has the
// whole slot. If a migration or a failover keeps it from that, the current one fails.
func (s *session) guard(command []byte) {
	aim := s.aim
	s.aim.Traits = aim.Traits&upstream.Apart | upstream.Script | upstream.Fragile | upstream.Guard
	s.ask(command, 1, func([]byte) []byte { return nil })
	s.aim = aim
}

// pinned reports whether the backend holds state for the session's own link.
func (s *session) pinned() bool { return s.watching || s.subs != nil || s.noTouch || s.tracking != nil }

// releaseLink returns the session's own link to the pool if it is no longer needed.
func (s *session) releaseLink() {
	if s.own != nil && s.idle() && !s.pinned() {
		s.own.Release()
		s.own = nil
	}
}

// dropLink closes the session's own link, and with it all state on the backend.
func (s *session) dropLink() {
	s.endSubscriptions()
	s.endTracking(false)
	if s.own != nil {
		s.own.Abandon()
		s.own = nil
	}
}

// Lost is for the session's own link.
func (s *session) Lost() {
	s.own = nil
	if s.pinned() {
		s.lose()
		s.endTracking(true)
	}
}

// lose disconnects a client whose state went with a link, as Redis would, so that
// it sets that state up again.
func (s *session) lose() {
	if s.state != serving {
		return
	}
	s.log("client dropped", "its WATCH, subscriptions, tracking or modes were lost with a backend connection")
	s.quit()
	if s.blocked && s.own != nil {
		s.interrupt("TIMEOUT")
	}
}

// mayBeResending reports whether an earlier command may yet have to be sent again. A
// span does that only once nothing is in flight, so no command may block meanwhile.
func (s *session) mayBeResending() bool { return s.ns.direct == nil && s.pending.Len() > 0 }

// block notes that the command just sent on the session's own link may wait for data.
func (s *session) block() {
	s.held, s.blocked, s.own.Blocking = true, true, true
	p := s.pending.Back()
	p.blocks = true
	s.weigh(-p.load)
	p.charge.Settle() // It may wait for ever.
	p.charge, s.blockedBytes = admission.Charge{}, p.size
	s.countState()
}

func (s *session) unblocked() {
	s.held, s.blocked, s.unblock = false, false, ""
	if s.own != nil {
		s.own.Blocking = false
	}
}

// interrupt ends a blocking command early. Only the backend can do that without
// the risk of losing an element. The request can overtake the command, so sweep
// repeats it for as long as the session stays blocked.
func (s *session) interrupt(reason string) {
	s.unblock = reason
	if s.own != nil {
		s.own.Unblock(reason)
	}
}
