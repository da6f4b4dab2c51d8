package gateway

import (
	"time"

	"github.com/sublet/sublet/internal/ring"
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
	load      int
	replyLoad int  // what its last reply weighed
	busy      *int // how many of its app's lanes have a load
	line      ring.Queue[*session]
	woken     bool

	// One step of a pass over the keys is in flight at a time.
	stepper *session
	steps   ring.Queue[waitingStep]
}

type waitingStep struct {
	s    *session
	take func()
}

func (ns *namespace) hasRoom() bool {
	if ns.load < leastLoad {
		return true
	}
	if ns.w.now >= ns.w.contendedUntil {
		return ns.load < loneLoad
	}
	return ns.load**ns.busy < sharedLoad+int(ns.home.Facts().RoundTrip/loadPer)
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

func (ns *namespace) addLoad(load int) {
	if ns.load == 0 && load > 0 {
		*ns.busy++
	}
	if ns.load += load; ns.load == 0 && load < 0 {
		*ns.busy--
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
		if ns.steps.Pop(); next.s.state != closed {
			ns.stepper = next.s
			next.s.route(false)
			next.take()
		}
	}
}
