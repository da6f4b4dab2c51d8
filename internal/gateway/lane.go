package gateway

import (
	"time"

	"github.com/sublet/sublet/internal/gateway/ring"
	"github.com/sublet/sublet/internal/limits/admission"
	"github.com/sublet/sublet/internal/namespace/keyspace"
)

// A backend runs commands in the order in which they come, so a quiet client
// waits behind whatever its neighbours have in flight. These bound that, in units
// of one small command or one KiB.
const (
	// loneLoad is for a namespace that has had the loop to itself for contendedFor.
	loneLoad     = 2048
	contendedFor = 30 * time.Second
	// sharedLoad is otherwise divided among an app's busy namespaces. A distant
	// backend needs more in flight to be kept busy: one more for each loadPer of
	// the round trip.
	sharedLoad = 96
	loadPer    = 4 * time.Microsecond
	leastLoad  = 2
	scriptLoad = 8
)

// A lane is one namespace's share of the way to the backend. Its sessions take
// turns, and those that must wait do so in the gateway, where they delay nobody else.
type lane struct {
	tracks    []*track // by the shard's index
	fullest   *track   // of those that have changed since it did
	replyLoad int      // what its last reply weighed
	line      ring.Queue[*session]
	woken     bool

	// One step of a pass over the keys is in flight at a time.
	stepper *session
	steps   ring.Queue[waitingStep]
}

// A track is what a lane has in flight to one shard. Each shard has its own queue, and so its own bound.
type track struct {
	ns   *namespace
	load int
	busy *int // how many of its app's tracks to that shard have a load

	// What is known of the shard's replies, for as long as it has that book.
	book    *admission.Controller
	replies *admission.AppReplies
	rooms   *replyRooms
}

type trackKey struct {
	app   keyspace.Name
	shard int
}

type waitingStep struct {
	s    *session
	take func()
}

func (ns *namespace) hasRoom() bool {
	t := ns.fullest
	if t.load < leastLoad {
		return true
	}
	if ns.w.now >= ns.w.contendedUntil {
		return t.load < loneLoad
	}
	return t.weight() < sharedLoad+int(ns.home.Info().RoundTrip/loadPer)
}

func (t *track) weight() int { return t.load * *t.busy }

func (ns *namespace) trackTo(shard int) *track {
	if shard >= len(ns.tracks) || ns.tracks[shard] == nil {
		key, busy := trackKey{ns.name.AppName(), shard}, ns.w.busy
		if busy[key] == nil {
			busy[key] = new(int)
		}
		ns.tracks = append(ns.tracks, make([]*track, max(0, shard+1-len(ns.tracks)))...)
		ns.tracks[shard] = &track{ns: ns, busy: busy[key]}
	}
	return ns.tracks[shard]
}

// track returns the one for the current command.
func (s *session) track() *track {
	switch aim := &s.aim; {
	case s.ns.direct != nil || aim.Pools == nil:
		return s.ns.tracks[0]
	case aim.Pool != nil:
		return s.ns.trackTo(aim.Pool.Index())
	default:
		return s.ns.trackTo(aim.Pools.IndexOf(aim.Slot))
	}
}

// hasTurn reports whether the session may run a command, and otherwise puts it in line.
func (s *session) hasTurn() bool {
	ns := s.ns
	if ns == nil {
		return true
	}
	if w := s.w; w.lastLane != ns {
		if w.lastLane != nil && w.lastLane.name != ns.name {
			w.contendedUntil = w.now + contendedFor
		}
		w.lastLane = ns
	}
	if (s.called || ns.line.Len() == 0) && ns.hasRoom() {
		return true
	}
	s.parked, *ns.line.Push() = true, s
	ns.callNext()
	return false
}

func (t *track) add(load int) {
	ns := t.ns
	if t.load == 0 && load > 0 {
		*t.busy++
	}
	t.load += load
	if t.load == 0 && load < 0 {
		*t.busy--
	}
	if t != ns.fullest && t.weight() > ns.fullest.weight() {
		ns.fullest = t
	}
	if load < 0 && ns.line.Len() > 0 {
		ns.callNext()
	}
}

func (ns *namespace) callNext() {
	if !ns.woken && ns.hasRoom() {
		ns.woken = true
		ns.w.loop.Defer(ns)
	}
}

// Run is for the loop.
func (ns *namespace) Run() {
	for ns.line.Len() > 0 && ns.hasRoom() {
		s := *ns.line.Front()
		ns.line.Pop()
		s.parked, s.called = false, true
		s.Run()
		s.called = false
	}
	ns.woken = false
}

// takeStep has take send one step of a pass, when the namespace's others have had their turn.
func (s *session) takeStep(take func()) {
	*s.ns.steps.Push() = waitingStep{s, take}
	s.ns.nextStep()
}

func (ns *namespace) endStep(s *session) {
	if ns.stepper == s {
		ns.stepper = nil
		ns.nextStep()
	}
}

func (ns *namespace) nextStep() {
	for ns.stepper == nil && ns.steps.Len() > 0 {
		next := *ns.steps.Front()
		ns.steps.Pop()
		if next.s.state != closed {
			ns.stepper = next.s
			next.s.route(false)
			next.take()
		}
	}
}

// pace slows a client down to its limit on ops. The command has gone out; it is
// the next that waits.
func (s *session) pace(login bool) {
	if delay := s.ns.gate.Tenant(s.w.owner).Pace(time.Now(), login); delay > 0 {
		s.charged.Slowed.Add(1)
		s.parked = true
		time.AfterFunc(delay, func() {
			s.w.loop.Post(func() {
				s.parked = false
				s.wake()
			})
		})
	}
}
