package gateway

import (
	"strconv"

	"github.com/sublet/sublet/internal/limit"
	"github.com/sublet/sublet/internal/resp"
)

// largeRequest is the size from which a request takes a link of its own, so that
// other clients' commands do not queue behind its bytes.
const largeRequest = 512 << 10

// route picks the link for the next command: the session's own if it has or
// needs one, and otherwise the shared one. It reports false if the command must
// wait, because replies are still due on another link and could be overtaken.
func (s *session) route(alone bool) bool {
	switch {
	case s.own != nil:
		s.link = s.own
	case alone && s.pending.Len() > 0:
		return false
	case alone:
		s.own = s.ns.pool.Take(s.proto, s)
		s.link = s.own
	default:
		shared := s.ns.pool.Shared(s.proto)
		if shared != s.link && s.pending.Len() > 0 {
			return false
		}
		s.link = shared
	}
	return true
}

// ask sends commands of the gateway's own making on the link that route picked.
// See treatment for then.
func (s *session) ask(commands []byte, replies int, then func(frame []byte) []byte) {
	s.write(commands, replies, nil)
	p := s.expect(len(commands))
	p.replies, p.then = replies, then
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
	if s.own = nil; s.pinned() {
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
	if s.quit(); s.blocked && s.own != nil {
		s.interrupt("TIMEOUT")
	}
}

// block notes that the command just sent on the session's own link may wait for data.
func (s *session) block() {
	s.held, s.blocked, s.own.Blocking = true, true, true
	p := s.pending.Back()
	p.blocks = true
	s.weigh(-p.load)
	p.charge.Settle() // It may wait for ever.
	p.charge, s.blockedBytes = limit.Charge{}, p.size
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
	if s.own == nil || s.own.ID() == 0 {
		return
	}
	s.own.Spent = true // A late request must not hit the link's next owner.
	s.tell(resp.AppendCommand(nil, "CLIENT", "UNBLOCK", strconv.Itoa(s.own.ID()), reason))
}

// reviewState drops a session whose state on the backend a reload has made wrong.
func (s *session) reviewState(moved bool) {
	switch {
	case moved && (s.own != nil || s.held):
		s.drop("its app moved to another backend, where its state cannot follow")
	case (s.subs != nil && !s.subscriptionsAllowed()) || (s.tracking != nil && s.checkPrefixes(s.tracking) != ""):
		s.drop("it holds a subscription or tracks a prefix that its app's rules no longer allow")
	}
}
