package gateway

import (
	"slices"

	"github.com/sublet/sublet/internal/keyspace"
	"github.com/sublet/sublet/internal/upstream"
)

// waitOutPause parks a session until the next view.
func (s *session) waitOutPause() {
	s.parked, s.w.paused = true, append(s.w.paused, s)
}

// rests reports whether none of a paused namespace's commands can still reach its
// backend. It brings that about, if it is asked again and again.
func (w *worker) rests(name keyspace.Name) bool {
	if w.view.directory.Policy(name) == nil {
		return true
	} else if !w.view.pauses(name) {
		return false
	}
	quiet := true
	w.each(func(s *session) {
		if s.ns == nil || !s.ns.paused || s.ns.name.AppName() != name.AppName() || s.idle() {
			return
		}
		if quiet = false; s.blocked {
			s.interrupt("TIMEOUT")
		}
		for _, m := range slices.Clone(s.misses) {
			m.giveUp()
		}
	})
	if !quiet {
		return false
	}
	// Clients that have left may still have commands on the shared links.
	passed := w.barriers[name]
	if passed == nil {
		passed = new(bool)
		w.barriers[name] = passed
		b, _ := w.view.home(name)
		w.sites[b].AfterSharedLinks(func() { *passed = true })
	}
	return *passed
}

// reviewState drops a session whose state on the backend a new view has made wrong.
func (s *session) reviewState(moved, reloaded bool) {
	if s.ns == nil {
		return
	}
	if moved {
		s.leaveBehind()
	}
	switch {
	case moved && (s.own != nil || s.held):
		s.drop("its namespace moved to another backend, where its state cannot follow")
	case reloaded && ((s.subs != nil && !s.subscriptionsAllowed()) || (s.tracking != nil && s.checkPrefixes(s.tracking) != "")):
		s.drop("it holds a subscription or tracks a prefix that its app's rules no longer allow")
	case s.own != nil && slices.ContainsFunc(s.ns.places, func(p *place) bool { return p.reshaped }):
		if s.subs != nil && !s.hearsAll() {
			s.lose()
		} else if s.ns.home.space.Wide() || !s.primedFor(s.ns.reach(s.tracking != nil && s.tracking.bcast)) {
			s.Strayed()
		}
	}
}

// leaveBehind ends what a session can do without at its namespace's old place.
func (s *session) leaveBehind() {
	for _, m := range slices.Clone(s.misses) {
		m.abandon()
	}
	if s.leases = nil; s.watching && s.idle() && s.subs == nil && s.tracking == nil && !s.noTouch {
		s.watching, s.watchLost = false, true
		s.dropLink()
	}
	s.releaseLink()
}

// prime notes the servers on which tracking or a mode has just been set.
func (s *session) prime(pools []*upstream.Pool) {
	if s.tracking == nil && !s.noTouch {
		s.primed = pools
	}
	s.primed = slices.DeleteFunc(slices.Clone(s.primed), func(p *upstream.Pool) bool { return !slices.Contains(pools, p) })
}

func (s *session) primedFor(stops []stop) bool {
	return s.ns.direct != nil || !slices.ContainsFunc(append(poolsOf(stops), s.own.Reached()...), func(p *upstream.Pool) bool { return !slices.Contains(s.primed, p) })
}

// checkReach covers a change of shape while tracking was being set up.
func (s *session) checkReach() {
	if s.tracking != nil && s.own != nil && !s.primedFor(s.ns.reach(s.tracking.bcast)) {
		s.Strayed()
	}
}

// Strayed is for the session's own link. Keys have changed server, or may have.
func (s *session) Strayed() {
	switch {
	case s.tracking == nil && !s.noTouch:
	case s.pending.Len() == 0:
		s.afterStraying()
	default:
		s.pending.Back().strayed = true
	}
}

// afterStraying has a client drop all that it has cached: the server that now has a
// key does not know who read it. If that server does not track for the client at
// all, the client must connect again.
func (s *session) afterStraying() {
	if s.own == nil || (s.tracking == nil && !s.noTouch) {
		return
	}
	if s.invalidateAll(); !s.primedFor(s.ns.reach(s.tracking != nil && s.tracking.bcast)) {
		s.lose()
	}
}
