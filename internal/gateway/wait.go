package gateway

// A waitReason is why a session runs no further command. It may have several at once.
// Only the functions in this file change them.
type waitReason uint16

// The next command has yet to run, and is tried again after these.
const (
	waitReplies   waitReason = 1 << iota // all that the backend owes the session
	waitTurn                             // see package scheduler
	waitTime                             // see awaitTime
	waitMemory                           // a grant of room
	waitRate                             // the limit on ops
	waitTenant                           // that of one tenant, under its app's login
	waitMove                             // the end of its namespace's pause
	waitSubscribe                        // see subscribeOrder
	waitFeed                             // see reader

	// The last command is not done during these.
	waitCommand  // it takes several steps, or later commands depend on its result
	waitBlocked  // the backend holds it until there is data
	waitRedirect // see trackingRedirect

	inProgress = waitFeed | waitCommand | waitBlocked | waitRedirect
)

// suspend keeps the session from running commands until resume. It returns retryLater, for the stages that return that.
func (s *session) suspend(why waitReason) outcome {
	s.waits |= why
	return retryLater
}

// resume ends a wait, if the session is in it.
func (s *session) resume(why waitReason) {
	if s.waits&why != 0 {
		s.waits &^= why
		s.wake()
	}
}

// TakeTurn is for the scheduler, which needs the session to run at once.
func (s *session) TakeTurn() {
	s.waits &^= waitTurn
	s.Run()
}

// wake has the loop call Run once the current event has been handled.
func (s *session) wake() {
	if !s.woken {
		s.woken = true
		s.thread.loop.Defer(s)
	}
}

// ready reports whether the session may start another command.
func (s *session) ready() bool { return s.state == serving && s.waits == 0 && s.out.hasRoom() }

// idle reports whether the session owes its client nothing.
func (s *session) idle() bool { return s.waits&inProgress == 0 && s.out.empty() }

func (s *session) blocked() bool { return s.waits&waitBlocked != 0 }

// setBlocked begins or ends the wait of a blocking command.
func (s *session) setBlocked(blocked bool) {
	switch {
	case blocked == s.blocked():
	case blocked:
		s.ns.counters.Blocked.Add(1)
		s.suspend(waitBlocked)
	default:
		s.ns.counters.Blocked.Add(-1)
		s.resume(waitBlocked)
	}
}

// A waitList is the sessions of a thread that wait for one thing.
type waitList struct {
	why      waitReason
	sessions []*session
}

func (l *waitList) add(s *session) outcome {
	l.sessions = append(l.sessions, s)
	return s.suspend(l.why)
}

func (l *waitList) resumeAll() {
	for _, s := range l.sessions {
		s.resume(l.why)
	}
	clear(l.sessions)
	l.sessions = l.sessions[:0]
}
