package gateway

import (
	"slices"

	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/keyspace"
)

// waitOutPause parks a session until the next view.
func (s *session) waitOutPause() {
	s.parked, s.w.paused = true, append(s.w.paused, s)
}

// rests reports whether none of a paused namespace's commands can still reach its
// backend. It brings that about, if it is asked again and again.
func (w *ioThread) rests(name keyspace.Name) bool {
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
		quiet = false
		if s.blocked {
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
		} else if s.ns.home.space.Wide() || !s.covers(nil) {
			s.Strayed(nil)
		}
	}
}

// leaveBehind ends what a session can do without at its namespace's old place.
func (s *session) leaveBehind() {
	for _, m := range slices.Clone(s.misses) {
		m.abandon()
	}
	s.leases = nil
	if s.watching && s.idle() && s.subs == nil && s.tracking == nil && !s.noTouch {
		s.watching, s.watchLost = false, true
		s.dropLink()
	}
	s.releaseLink()
}

// covers reports whether the session's tracking and modes are set on all the servers
// that have its keys, and on one more if that is given.
func (s *session) covers(also *upstream.Pool) bool {
	within := func(stops []stop, set []*upstream.Pool) bool {
		return !slices.ContainsFunc(append(poolsOf(stops), also), func(p *upstream.Pool) bool { return p != nil && !slices.Contains(set, p) })
	}
	return (s.tracking == nil || within(s.ns.reach(s.tracking.bcast), poolsOf(s.tracking.stops))) && (!s.noTouch || within(s.ns.reach(false), s.noTouchAt))
}

// Strayed is for the session's own link. Keys have changed server, or may have: to
// the one given, if that is known.
func (s *session) Strayed(to *upstream.Pool) {
	if s.tracking == nil && !s.noTouch {
		return
	}
	if !s.covers(to) { // The client must connect again, and set them up there.
		s.lose()
	}
	if s.pending.Len() == 0 {
		s.invalidateAll()
	} else { // The server that now has a key does not know who read it.
		s.pending.Back().strayed = true
	}
}
