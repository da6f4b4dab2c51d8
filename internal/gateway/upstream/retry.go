package upstream

import (
	"cmp"
	"time"

	"github.com/sublet/sublet/internal/redis/cluster"
)

// maxRest is the longest wait between two attempts.
const maxRest = 25 * time.Millisecond

// bounce takes a unit that a server has refused.
func (s *multiConn) bounce(u *unit) {
	if u.is(Script) && !u.is(Transaction) && u.Pool == nil {
		// A script can return a refusal's words after it has run. So the server is asked
		// whether it really refuses the slot, and its reply is kept in case it does not.
		u.verifying, u.state = true, bounced
		s.bounced++
		return
	}
	s.accept(u)
}

// verified takes the answer to that question.
func (g *nodeConn) verified(u *unit, reply []byte) {
	s := g.span
	g.count(u)
	kind, spelled := cluster.Refused(reply)
	u.verifying = false
	if kind == cluster.None {
		s.finish(u, "")
	} else {
		u.refusal, u.detour = kind, u.Pools.Redirect(g.pool, spelled)
		s.accept(u)
	}
	s.advance()
}

// accept acts on a refusal that is known to be the server's.
func (s *multiConn) accept(u *unit) {
	f := u.Pools
	if u.refusal != cluster.Ask || u.detour == nil {
		f.backend.Hurry()
	}
	if u.refusal == cluster.Moved && u.Pool == nil {
		f.note(u.Slot, u.detour)
	} else if u.Pool == nil {
		f.note(u.Slot, nil)
	}
	if u.refusal == cluster.Ask && u.is(Script) {
		u.refusal, u.detour = cluster.Later, nil
	}
	u.fault = Unsettled
	switch {
	case u.watching: // EXEC has ended the WATCH. The client tries again, as after any conflict.
		s.make(u, s.link.nullArray())
	case u.Pool != nil:
		s.forget(u)
		s.finish(u, Unsettled)
	default:
		s.postpone(u)
	}
}

func (s *multiConn) postpone(u *unit) {
	s.forget(u)
	if u.since.IsZero() {
		u.since = time.Now()
	} else if s.link.Blocking && !u.resent.IsZero() { // It may have waited for data as long as it liked.
		u.since, u.resent = u.since.Add(time.Since(u.resent)), time.Time{}
	}
	u.state = bounced
	s.bounced++
	if wanderer, ok := s.link.owner.(Wanderer); ok {
		wanderer.Strayed(u.detour)
	}
	u.tries++
	if (u.detour != nil && u.tries <= 3) || s.resting {
		return
	}
	s.resting = true
	l := u.Pools.loop
	time.AfterFunc(min(time.Duration(u.tries)*time.Millisecond, maxRest), func() {
		l.Post(func() {
			s.resting = false
			s.advance()
		})
	})
}

// A Wanderer is an owner that wants to know when a command may go to another server than was meant.
type Wanderer interface{ Strayed(to *Pool) }

// retry sends the oldest unit that has bounced. None is in flight.
func (s *multiConn) retry() {
	index := 0
	for s.units.At(index).state != bounced {
		index++
	}
	u := s.units.At(index)
	s.bounced--
	switch {
	case u.verifying && u.leg.pool == u.Pools.PoolOf(u.Slot):
		s.launch(index, u.leg.pool)
	case u.verifying: // The slot is known to be elsewhere.
		u.verifying, u.detour = false, nil
		s.accept(u)
	case time.Since(u.since) > u.Pools.backend.Timeout() || s.overtaken(index):
		s.finish(u, u.fault)
	default:
		pool := cmp.Or(u.detour, u.Pools.PoolOf(u.Slot))
		u.asking, u.refusal, u.detour = u.refusal == cluster.Ask && u.detour != nil, cluster.None, nil
		u.resent = time.Now()
		s.launch(index, pool)
	}
	if u.state == finished && s.bounced > 0 {
		s.retry()
	}
}

// unguard keeps back the command that relies on a Guard.
func (s *multiConn) unguard(guard *unit) {
	behind := false
	for i := range s.units.Len() {
		u := s.units.At(i)
		if behind && u.Pools == guard.Pools && u.Slot == guard.Slot && !u.is(Guard|Keyless) {
			u.unguarded = true
			return
		}
		behind = behind || u == guard
	}
}

// overtaken reports whether a later command on the same keys may have run, so that
// running this one now would change their order. After ASK none has: this one's keys
// had all left the node, and those of the later one were all there.
func (s *multiConn) overtaken(index int) bool {
	u := s.units.At(index)
	for i := index + 1; i < s.fresh && u.refusal != cluster.Ask && !u.is(Sole); i++ {
		v := s.units.At(i)
		ran := v.state == finished && v.fault != NotSent && (v.got > 0 || v.fault != Unsettled)
		if ran && v.Pools == u.Pools && v.Slot == u.Slot && v.Pool == nil && !v.is(Keyless) && u.Traits&v.Traits&Reads == 0 {
			return true
		}
	}
	return false
}
