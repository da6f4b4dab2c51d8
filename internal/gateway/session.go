package gateway

import (
	"errors"
	"io"
	"time"

	"github.com/sublet/sublet/internal/gateway/eventloop"
	"github.com/sublet/sublet/internal/gateway/ring"
	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/redis/resp"
)

const (
	// A closing session waits stallTimeout for its client to read more of the
	// last replies, and then lingerTimeout for the client to hang up.
	stallTimeout  = 10 * time.Second
	lingerTimeout = 500 * time.Millisecond
	// drainPatience is how long a drain lets a blocking command wait for data.
	drainPatience = 2 * time.Second
	// idleTrim is how long a session keeps spare memory that it does not use.
	idleTrim = 5 * time.Second
)

type sessionState uint8

// A session only moves down this list.
const (
	serving  sessionState = iota
	quitting              // runs nothing more, and waits for the replies that it owes
	closing               // writes the last of its output
	closed
)

// A session is one client's connection. Each part has a file of its own. An idle client costs little more than this.
type session struct {
	conn   eventloop.Conn
	thread *ioThread
	index  int32 // in thread.sessions
	state  sessionState
	waits  waitReason
	woken  bool

	cacheUse   cacheUse
	monitoring bool // it is in thread.monitors

	login
	clientOptions
	client clientInfo

	in      input
	attempt *attempt // of the command that waits at the front of in, if it has got anywhere
	out     output
	backend backendConns
	memory  memoryUse

	tx       *transaction // nil outside MULTI
	watch    watch
	pubsub   pubsub
	tracking tracking
	shield   shieldState
	// fastReads are the hashes of the keys whose fast reads are pending, oldest first. It is nil until the first.
	fastReads *ring.Queue[uint64]
}

// clientOptions are what a client chooses for its connection, and RESET undoes.
type clientOptions struct {
	db        int
	name      string
	proto     resp.Proto
	replyMode replyMode
	noEvict   bool
	noTouch   bool
}

// clientInfo is what CLIENT LIST shows beside those. Its times are the thread's.
type clientInfo struct {
	id              int64
	addr, localAddr string
	libName, libVer string
	born, active    time.Duration
	deadline        time.Duration // to log in, or to close
	lastCommand     *command.Spec
}

func newSession(t *ioThread, listener *Listener) *session {
	s := &session{thread: t, login: login{listener: listener}, clientOptions: clientOptions{proto: resp.RESP2}}
	s.in = input{s: s, starved: true}
	s.out = output{s: s, window: firstWindow}
	s.backend.s, s.memory.s, s.pubsub.s, s.tracking.s, s.shield.s = s, s, s, s, s
	return s
}

func (s *session) start(socket *eventloop.Socket) {
	t := s.thread
	if t.draining {
		socket.Close()
		return
	}
	s.client.id = t.gateway.nextID()
	s.client.born, s.client.active = t.now, t.now
	s.client.deadline = t.now + t.snapshot.loginTimeout
	t.add(s)
	s.conn.Init(t.loop, s)
	if refusal := s.preAuthenticate(); refusal != "" {
		s.out.replyError(refusal)
		s.quit()
	}
	s.conn.Attach(socket)
}

// Received is for the loop.
func (s *session) Received(data []byte) {
	if s.state == serving {
		s.client.active = s.thread.now
		s.in.receive(data)
		s.settle()
	}
}

// Sent is for the loop.
func (s *session) Sent(int) {
	switch {
	case s.state == closing:
		s.client.deadline = s.thread.now + stallTimeout
	case !s.in.starved || s.memory.granules > 0:
		s.wake()
	}
}

// Ended is for the loop. Commands that have arrived still run, as in Redis: a
// client may write and hang up without waiting.
func (s *session) Ended(err error) {
	s.in.ended, s.out.gone = true, !errors.Is(err, io.EOF)
	switch {
	case s.state == closing:
		s.close()
	case !s.blocked():
		s.wake()
	// The backend must hear of it at once, or it would pop an element for nobody.
	// One that it has popped already still reaches a client that can read.
	case !s.out.gone && s.backend.dedicated.HangUp():
		s.backend.dedicated.Blocking = false
		s.quit()
	default:
		s.close()
	}
}

// Run is for the loop.
func (s *session) Run() {
	s.woken = false
	if s.state == serving && s.in.len() > 0 {
		s.backend.release()
		s.in.runWaiting()
	}
	s.settle()
}

// settle draws the consequences of whatever has just happened to the session.
func (s *session) settle() {
	// A turn that it could not use must not keep others waiting. It is kept during a step that the command itself needs.
	if s.waits&(waitTime|waitCommand) == 0 {
		s.attempt.passTurn()
	}
	if s.state >= closing {
		return
	}
	s.backend.release()
	s.pubsub.updateOrder()
	if s.memory.counted > 0 {
		s.memory.countBackendState()
	}
	spent := s.in.starved && s.in.ended
	between := s.thread.draining && s.in.len() == 0 && s.tx == nil && !s.watch.active
	if s.idle() && (s.state == quitting || spent || between) {
		s.finish()
		return
	}
	// Reading pauses only while the backend is what the session waits for. A
	// client may write a whole pipeline before it reads, and one that is
	// blocked must be seen to leave.
	s.conn.Pause(s.in.full() && !s.blocked() && !s.out.backlogged())
	s.memory.enforce()
}

// quit ends the session once it has delivered the replies that it owes.
func (s *session) quit() {
	if s.state == serving {
		s.state = quitting
		s.wake()
	}
}

// lose disconnects a client whose state went with a backend connection, as Redis
// would, so that it sets that state up again.
func (s *session) lose() {
	if s.state != serving {
		return
	}
	s.log("client dropped", "its WATCH, subscriptions, tracking or modes were lost with a backend connection")
	s.quit()
	if s.blocked() && s.backend.dedicated != nil {
		s.backend.interrupt("TIMEOUT")
	}
}

func (s *session) finish() {
	if s.out.gone {
		s.close()
		return
	}
	s.state = closing
	s.client.deadline = s.thread.now + stallTimeout
	s.backend.drop()
	s.conn.Finish()
}

// drop closes the session against the client's will.
func (s *session) drop(reason string) {
	if s.state != closed {
		s.log("client dropped", reason)
		s.tracking.end(true)
		s.close()
	}
}

// close ends the session now. Replies that a shared connection still owes it are discarded.
func (s *session) close() {
	if s.state == closed {
		return
	}
	s.state = closed
	s.conn.Close()
	s.backend.drop()
	s.backend.multi.Desist()
	s.out.discard()
	s.stopMonitoring()
	s.endAttempt()
	if s.ns != nil {
		s.ns.scanSteps.End(s)
		s.shield.releaseLeases()
	}
	s.memory.release()
	s.setBlocked(false)
	s.thread.flushes.abandon(s)
	s.thread.leave(s.ns)
	s.thread.remove(s)
	s.in.clear()
}

// sweep does what waits on time.
func (s *session) sweep() {
	t := s.thread
	s.out.narrow()
	switch {
	case s.state == closing:
		if s.conn.Buffered() == 0 {
			s.client.deadline = min(s.client.deadline, t.now+lingerTimeout)
		}
		if t.now >= s.client.deadline {
			s.close()
		}
	case s.ns == nil && t.now > s.client.deadline:
		s.drop("it did not log in within `timeouts.login`")
	case s.blocked() && s.backend.unblockReason != "":
		s.backend.interrupt(s.backend.unblockReason)
	case s.blocked() && t.draining && t.now-t.drainStart >= drainPatience:
		s.backend.interrupt("TIMEOUT")
	case t.now-s.client.active > idleTrim:
		s.out.pending.Shrink()
		s.backend.trim()
		s.shield.trim()
	}
}

func (s *session) log(message, reason string) {
	login := ""
	if s.ns != nil {
		login = s.who().String()
	}
	s.thread.warn(message, "addr", s.client.addr, "login", login, "reason", reason)
}

// serverInfo returns what is known of the backend that is the session's home.
func (s *session) serverInfo() *upstream.ServerInfo {
	if s.ns == nil {
		return s.thread.gateway.unprobed
	}
	return s.ns.locations.Home.Pools.Info()
}
