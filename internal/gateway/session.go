package gateway

import (
	"errors"
	"io"
	"time"

	"github.com/sublet/sublet/internal/gateway/eventloop"
	"github.com/sublet/sublet/internal/gateway/ring"
	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/internal/telemetry/counter"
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

// A session is one client's connection. It is most of what an idle client costs, so its small fields stand together.
type session struct {
	conn     eventloop.Conn
	w        *ioThread
	index    int // in w.sessions
	state    sessionState
	woken    bool
	eof      bool // no more input will come
	gone     bool // and no output can leave
	budgeted bool

	// Who the client is.
	ns              *namespace // nil before login
	vouched         bool       // the door logged it in, and not a password
	isOperator      bool       // see Gateway.Operate
	proof           settings.Proof
	door            *Listener
	id              int64
	addr, localAddr string
	born, active    time.Duration
	deadline        time.Duration // to log in, or to close
	clientOptions

	// Commands on their way in.
	in          input
	parser      resp.Parser
	starved     bool  // the input holds no whole command
	held        bool  // a command is under way that later ones must wait for
	parked      bool  // the next command waits for something that will wake the session
	subscribing bool  // a SUBSCRIBE has arrived, and has not yet left on an open link
	opening     bool  // the session is among its namespace's openings
	stalled     bool  // the next command waits until nothing is pending
	muted       bool  // the current command's reply is dropped
	more        bool  // input follows the current command
	called      bool  // it is the session's turn in its lane
	behind      int64 // the last of its namespace's openings that it waits for
	openedAt    time.Duration
	last        *command.Spec
	charged     *counter.Set // whom the current command counts against
	aiming
	scriptRead
	credit
	backendState
	shielding

	// Replies on their way out.
	pending   ring.Queue[pending]
	window    int    // the most entries that pending may have
	inFlight  int    // bytes of the commands in pending
	queued    int    // bytes of the gateway's own replies in pending
	partial   []byte // the start of a reply that is needed whole
	streaming bool   // a value is being passed on as it arrives
	begun     bool   // the client has the start of the oldest pending reply
	gaps      ring.Queue[*gap]
	tally     tally

	// The links. All that is pending is on link, so replies come in order.
	link         *upstream.Conn
	own          *upstream.Conn
	span         *upstream.Conn // its way to the shared links, if its namespace has no one server
	noTouchAt    []*upstream.Pool
	unblock      string // the reason to give CLIENT UNBLOCK, once one is wanted
	watchAim     upstream.Route
	watchTenant  []byte
	blocked      bool
	watching     bool
	watchLost    bool // a WATCH has failed, or its namespace has moved since, so EXEC must fail
	tx           *transaction
	subs         *subscriptions
	tracking     *tracking
	courier      *courier
	reader       *reader
	prefixCharge prefixCharge

	stored   int // bytes held by tx, subs and a pass over the keys
	granules int
}

// clientOptions are what a client chooses for its connection, and RESET undoes.
type clientOptions struct {
	db              int
	name            string
	libName, libVer string
	proto           resp.Proto
	replies         replyMode
	noEvict         bool
	noTouch         bool
}

func (s *session) start(socket *eventloop.Socket) {
	w := s.w
	if w.draining {
		socket.Close()
		return
	}
	s.id, s.born, s.active = w.g.nextID(), w.now, w.now
	s.proto, s.window, s.starved = resp.RESP2, firstWindow, true
	s.deadline = w.now + w.view.loginTimeout
	w.add(s)
	s.conn.Init(w.loop, s)
	if refusal := s.enterByDoor(); refusal != "" {
		s.fail(refusal)
		s.quit()
	}
	s.conn.Attach(socket)
}

// Sent is for the loop.
func (s *session) Sent(int) {
	switch {
	case s.state == closing:
		s.deadline = s.w.now + stallTimeout
	case !s.starved || s.granules > 0:
		s.wake()
	}
}

// Ended is for the loop. Commands that have arrived still run, as in Redis: a
// client may write and hang up without waiting.
func (s *session) Ended(err error) {
	s.eof, s.gone = true, !errors.Is(err, io.EOF)
	switch {
	case s.state == closing:
		s.close()
	case !s.blocked:
		s.wake()
	// The backend must hear of it at once, or it would pop an element for nobody.
	// One that it has popped already still reaches a client that can read.
	case !s.gone && s.own.HangUp():
		s.own.Blocking = false
		s.quit()
	default:
		s.close()
	}
}

// wake has the loop call Run once the current event has been handled.
func (s *session) wake() {
	if !s.woken {
		s.woken = true
		s.w.loop.Defer(s)
	}
}

// Run is for the loop.
func (s *session) Run() {
	s.woken = false
	if s.state == serving && s.in.len() > 0 {
		s.releaseLink()
		s.resume()
	}
	s.settle()
}

func (s *session) idle() bool { return s.pending.Len() == 0 && !s.held && s.gaps.Len() == 0 }

// settle draws the consequences of whatever has just happened to the session.
func (s *session) settle() {
	if s.state >= closing {
		return
	}
	s.releaseLink()
	if s.ns != nil && (s.opening || s.subscribing || s.subs != nil) {
		s.ns.openings.update(s)
	}
	if s.counted > 0 {
		s.countState()
	}
	spent := s.starved && s.eof
	between := s.w.draining && s.in.len() == 0 && s.tx == nil && !s.watching
	if s.idle() && (s.state == quitting || spent || between) {
		s.finish()
		return
	}
	// Reading pauses only while the backend is what the session waits for. A
	// client may write a whole pipeline before it reads, and one that is
	// blocked must be seen to leave.
	s.conn.Pause(s.in.len() > readAhead && !s.starved && !s.blocked && !s.backlogged())
	s.account()
}

// quit ends the session once it has delivered the replies that it owes.
func (s *session) quit() {
	if s.state == serving {
		s.state = quitting
		s.wake()
	}
}

func (s *session) finish() {
	if s.gone {
		s.close()
		return
	}
	s.state, s.deadline = closing, s.w.now+stallTimeout
	s.dropLink()
	s.conn.Finish()
}

// drop closes the session against the client's will.
func (s *session) drop(reason string) {
	if s.state != closed {
		s.log("client dropped", reason)
		s.endTracking(true)
		s.close()
	}
}

// close ends the session now. Replies that the shared link still owes it are discarded.
func (s *session) close() {
	if s.state == closed {
		return
	}
	s.state = closed
	s.conn.Close()
	s.dropLink()
	s.span.Desist()
	for ; s.pending.Len() > 0; s.pending.Pop() {
		s.retire(s.pending.Front())
	}
	s.release()
	if s.ns != nil {
		s.ns.endStep(s)
		s.countState()
		s.leaveLeases()
	}
	s.w.leave(s.ns)
	s.w.remove(s)
	if s.budgeted {
		s.w.g.budget.forget(s)
	}
	s.in, s.partial, s.pending = input{}, nil, ring.Queue[pending]{}
}

// sweep does what waits on time.
func (s *session) sweep() {
	now := s.w.now
	switch {
	case s.state == closing:
		if s.conn.Buffered() == 0 {
			s.deadline = min(s.deadline, now+lingerTimeout)
		}
		if now >= s.deadline {
			s.close()
		}
	case s.ns == nil && now > s.deadline:
		s.drop("it did not log in within `timeouts.login`")
	case s.blocked && s.unblock != "":
		s.interrupt(s.unblock)
	case s.blocked && s.w.draining && now-s.w.drainStart >= drainPatience:
		s.interrupt("TIMEOUT")
	case now-s.active > idleTrim:
		s.pending.Shrink()
		if s.idle() && s.link == s.span {
			s.link, s.span = nil, nil
		}
	}
}

func (s *session) log(message, reason string) {
	login := ""
	if s.ns != nil {
		login = s.ns.name.String()
	}
	s.w.warn(message, "addr", s.addr, "login", login, "reason", reason)
}

// facts returns what is known of the session's backend.
func (s *session) facts() *upstream.ServerInfo {
	if s.ns == nil {
		return s.w.g.unprobed
	}
	return s.place().Info()
}
