package upstream

import (
	"bytes"
	"errors"
	"time"

	"github.com/sublet/sublet/internal/gateway/eventloop"
	"github.com/sublet/sublet/internal/gateway/ring"
	"github.com/sublet/sublet/internal/redis/resp"
)

// A Fault is the error frame that stands in for a reply that will never come.
// Each says whether a retry is safe.
type Fault string

// The faults.
const (
	NotSent   Fault = "-ERR the backend cannot be reached; the command was not sent\r\n"
	Broken    Fault = "-ERR the connection to the backend was lost; the command may or may not have run\r\n"
	TimedOut  Fault = "-ERR the backend did not answer in time; the command may or may not have run\r\n"
	Unsettled Fault = "-TRYAGAIN the backend is resharding or failing over; the command did not run\r\n"
	Busy      Fault = "-BUSY the backend is running a long script; the command may or may not have run\r\n"
)

// A Receiver gets the replies to the commands that it sent.
type Receiver interface {
	// Reply delivers the next part of a reply. The first part holds the whole
	// first line. The bytes are valid only during the call.
	Reply(part []byte, last bool)
	// Unanswered ends a reply, begun or not, that the link can no longer deliver.
	Unanswered(fault Fault)
}

// An Owner has a link to itself.
type Owner interface {
	// Pushed offers a whole frame that may have come unasked. If it reports
	// false, the frame is the reply to a command.
	Pushed(frame []byte) bool
	// Lost reports that the link has failed, after all its receivers have been told.
	Lost()
}

// A claim is a run of replies that one receiver waits for.
type claim struct {
	receiver Receiver
	replies  int
}

type frameState uint8

const (
	between   frameState = iota
	replying             // parts go to the oldest claim
	gathering            // parts are kept until the frame is whole
)

// A Conn is one connection to a server, or else a span of several, used on one loop.
// It queues commands from the moment it is made, while a connection is still being opened.
type Conn struct {
	// Proto is the link's protocol. An owner that sends HELLO updates it.
	Proto resp.Proto
	// Blocking exempts the link from the timeout.
	Blocking bool
	// Subscribed makes the link offer arrays to its owner, as it does pushes.
	Subscribed bool
	// Spent keeps the link from being used again after Release.
	Spent bool

	span            *multiConn
	front           *Conn // the span of which it is an owned leg
	scripts         map[[40]byte]bool
	conn            eventloop.Conn
	pool            *Pool
	owner           Owner
	id              int
	fence           fence
	claims          ring.Queue[claim]
	blames          ring.Queue[blame]
	asked, answered int64 // replies
	scanner         resp.Scanner
	aside           *resp.Scanner // for a push inside a reply
	state           frameState
	line            []byte // an unfinished line
	frame           []byte // an unfinished push
	quiet           time.Duration
	stalledAt       time.Duration // when it last heard again after a silence with a script unanswered
	hungUp          bool
	dead            bool
}

// ID returns the server's id for the connection, or 0 while it is not known.
func (l *Conn) ID() int { return l.id }

// Open reports whether commands leave at once.
func (l *Conn) Open() bool { return l.conn.Attached() }

// Send queues the commands appended to the slice from Reserve, whose sender will
// get that many replies.
func (l *Conn) Send(appended []byte, replies int) {
	if l.span != nil {
		l.span.send(appended, replies)
		return
	}
	receiver := l.fence.sender
	l.conn.Commit(appended)
	l.asked += int64(replies)
	if l.claims.Len() == 0 {
		l.quiet = 0
	} else if last := l.claims.Back(); last.receiver == receiver {
		last.replies += replies
		return
	}
	*l.claims.Push() = claim{receiver: receiver, replies: replies}
}

// SendOne sends one command of the gateway's own.
func (l *Conn) SendOne(sender Receiver, command []byte) {
	l.Send(append(l.Reserve(sender, nil, true, len(command)), command...), 1)
}

// next returns the receiver of the reply that is being read.
func (l *Conn) next(last bool) Receiver {
	first := l.claims.Front()
	receiver := first.receiver
	if last {
		first.replies--
		if first.replies == 0 {
			l.claims.Pop()
		}
		for l.answered++; l.blames.Len() > 0 && l.blames.Front().reply <= l.answered; {
			l.blames.Pop()
		}
	}
	return receiver
}

// Received is for the loop.
func (l *Conn) Received(data []byte) {
	if l.quiet > 0 && l.blames.Len() > 0 {
		l.stalledAt = l.pool.now
	}
	for l.quiet = 0; len(data) > 0 && !l.dead; {
		before, after, found := l.fence.cut(data)
		l.parse(before)
		if found && !l.dead {
			l.passFence()
		}
		data = after
	}
}

func (l *Conn) parse(data []byte) {
	if len(l.line) > 0 && !l.fence.skipping {
		l.line = append(l.line, data...)
		if bytes.IndexByte(data, '\n') < 0 {
			return
		}
		data, l.line = l.line, nil
	}
	for len(data) > 0 && !l.dead && !l.skips(data) {
		scanner, deliver := &l.scanner, l.deliver
		if l.aside != nil {
			scanner, deliver = l.aside, l.deliverAside
		}
		n, last, err := scanner.Scan(data)
		if n > 0 {
			deliver(data[:n], last)
			data = data[n:]
		}
		switch {
		case errors.Is(err, resp.ErrNestedPush) && l.owner != nil && l.state == replying:
			l.aside = new(resp.Scanner)
		case err != nil:
			l.derail(err)
		case n == 0:
			l.line = append(l.line, data...)
			return
		}
	}
}

func (l *Conn) deliverAside(part []byte, last bool) {
	l.frame = append(l.frame, part...)
	if last {
		frame := l.frame
		l.frame, l.aside = nil, nil
		if !l.owner.Pushed(frame) {
			l.fail(Broken, resp.ErrNestedPush)
		}
	}
}

func (l *Conn) deliver(part []byte, last bool) {
	if l.state == between {
		l.state = replying
		if l.owner != nil && (part[0] == '>' || (part[0] == '*' && l.modes().Subscribed && l.modes().Proto == resp.RESP2)) {
			l.state = gathering
		}
	}
	if l.state == gathering {
		if !last || l.frame != nil {
			l.frame = append(l.frame, part...)
			part = l.frame
		}
		if !last {
			return
		}
		l.frame, l.state = nil, between
		if l.owner.Pushed(part) || l.dead {
			return
		}
	}
	if l.claims.Len() == 0 {
		l.fail(Broken, errOutOfStep)
		return
	}
	if l.blames.Len() > 0 {
		l.watchForKill(part)
	}
	if last {
		l.state = between
	}
	l.next(last).Reply(part, last)
}

// Sent is for the loop. Only a long write counts as progress: a frozen server's
// kernel goes on taking short ones.
func (l *Conn) Sent(int) {
	if l.conn.Buffered() > 0 && l.owner != nil {
		l.quiet = 0
	}
}

// Ended is for the loop.
func (l *Conn) Ended(err error) { l.fail(Broken, err) }

// fail closes the link, since the order of its replies can no longer be trusted.
func (l *Conn) fail(fault Fault, cause error) {
	if l.dead {
		return
	}
	if !l.conn.Attached() {
		fault = NotSent
	}
	if cause != nil && l.claims.Len() > 0 && !l.hungUp {
		l.pool.warn(cause)
	}
	l.Close()
	for l.claims.Len() > 0 {
		l.next(true).Unanswered(fault)
	}
	if l.owner != nil {
		l.owner.Lost()
	}
}
