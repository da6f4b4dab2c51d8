package gateway

import (
	"slices"

	"github.com/sublet/sublet/internal/gateway/routing"
	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/keyspace"
)

// rests reports whether none of a paused namespace's commands can still reach its
// backend. It brings that about, if it is asked again and again.
func (t *ioThread) rests(name keyspace.Name) bool {
	if t.snapshot.directory.Policy(name) == nil {
		return true
	}
	if !t.snapshot.pauses(name) {
		return false
	}
	quiet := true
	t.each(func(s *session) {
		if s.ns == nil || !s.ns.paused || s.ns.name.AppName() != name.AppName() || s.idle() {
			return
		}
		quiet = false
		if s.blocked() {
			s.backend.interrupt("TIMEOUT")
		}
		for _, m := range slices.Clone(s.shield.misses) {
			m.giveUp()
		}
	})
	if !quiet {
		return false
	}
	// Clients that have left may still have commands on the shared connections.
	passed := t.barriers[name]
	if passed == nil {
		passed = new(bool)
		t.barriers[name] = passed
		b, _ := t.snapshot.home(name)
		t.sites[b].AfterSharedLinks(func() { *passed = true })
	}
	return *passed
}

// reviewState drops a session whose state on the backend a new snapshot has made wrong.
func reviewState(s *session, moved, reloaded bool) {
	if s.ns == nil {
		return
	}
	if s.ns.disabledMore {
		s.shutOutDisabled()
	}
	if s.state == closed {
		return
	}
	if moved {
		leaveOldLocation(s)
	}
	reshaped := func(at *routing.Location) bool { return s.ns.sites[at].reshaped }
	switch dedicated := s.backend.dedicated != nil; {
	case moved && (dedicated || s.waits&inProgress != 0):
		s.drop("its namespace moved to another backend, where its state cannot follow")
	case reloaded && (!s.pubsub.allowed() || !s.tracking.allowed()):
		s.drop("it holds a subscription or tracks a prefix that its app's rules no longer allow")
	case s.monitoring && s.ns.policy.Denies(s.thread.table.Named("monitor")):
		s.drop("it is a monitor, and MONITOR is now on its app's deny list")
	case !dedicated || !slices.ContainsFunc(s.ns.locations.All, reshaped):
	case !s.pubsub.hearsAll():
		s.lose()
	case s.ns.locations.Home.Space.Wide() || !s.backend.covers(nil):
		s.backend.Strayed(nil)
	}
}

// leaveOldLocation ends what a session can do without where its namespace was.
func leaveOldLocation(s *session) {
	for _, m := range slices.Clone(s.shield.misses) {
		m.abandon()
	}
	s.shield.loads = nil
	if s.watch.active && s.idle() && !s.pubsub.active() && !s.tracking.on() && !s.noTouch {
		s.watch = watch{lost: true}
		s.backend.drop()
	}
	s.backend.release()
}

// covers reports whether the session's tracking and modes are set on all the servers
// that have its keys, and on one more if that is given.
func (b *backendConns) covers(also *upstream.Pool) bool {
	within := func(all bool, set []*upstream.Pool) bool {
		needed := append(routing.Pools(b.s.ns.locations.Servers(all)), also)
		return !slices.ContainsFunc(needed, func(p *upstream.Pool) bool { return p != nil && !slices.Contains(set, p) })
	}
	mode := b.s.tracking.mode
	return (mode == nil || within(mode.bcast, routing.Pools(mode.servers))) && (!b.s.noTouch || within(false, b.noTouchOn))
}

// Strayed is for the dedicated connection. Keys have changed server, or may have: to
// the one given, if that is known.
func (b *backendConns) Strayed(to *upstream.Pool) {
	s := b.s
	if !s.tracking.on() && !s.noTouch {
		return
	}
	if !b.covers(to) { // The client must connect again, and set them up there.
		s.lose()
	}
	if s.out.pending.Len() == 0 {
		s.tracking.invalidateAll()
	} else { // The server that now has a key does not know who read it.
		s.out.pending.Back().strayed = true
	}
}
