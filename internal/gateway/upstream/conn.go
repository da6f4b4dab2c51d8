package upstream

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/sublet/sublet/internal/namespace/keyspace"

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
	Crowded   Fault = "-ERR max number of clients reached: the namespace has its share of the backend's connections; the command was not sent\r\n"
	Full      Fault = "-ERR max number of clients reached: the backend has no connection left; the command was not sent\r\n"
	Busy      Fault = "-BUSY the backend is running a long script; the command may or may not have run\r\n"
)

// Unsent reports whether the fault says that the command has not left the gateway.
func (f Fault) Unsent() bool { return f == NotSent || f == Crowded || f == Full }

// IsFault reports whether a frame is one of those.
func IsFault(frame []byte) bool {
	switch Fault(frame) {
	case NotSent, Broken, TimedOut, Unsettled, Crowded, Full, Busy:
		return true
	}
	return false
}

// A Receiver gets the replies to the commands that it sent.
type Receiver interface {
	// Reply delivers the next part of a reply. The first part holds the whole
	// first line. The bytes are valid only during the call.
	Reply(part []byte, last bool)
	// Unanswered ends a reply, begun or not, that the connection can no longer deliver.
	Unanswered(fault Fault)
}

// An Owner has a dedicated connection.
type Owner interface {
	// Holder returns the namespace whose share of the connections it takes from, or the zero name for none.
	Holder() keyspace.Name
	// Pushed offers a whole frame that may have come unasked. If it reports
	// false, the frame is the reply to a command.
	Pushed(frame []byte) bool
	// Lost reports that the connection has failed, after all its receivers have been told.
	Lost()
}

// A replyRun is a run of replies that one receiver waits for.
type replyRun struct {
	receiver Receiver
	replies  int
}

type frameState uint8

const (
	between   frameState = iota
	replying             // parts go to the oldest replyRun
	gathering            // parts are kept until the frame is whole
)

// A Conn is one connection to a server, or else a multi-connection to several, used on one loop.
// It queues commands from the moment it is made, while a connection is still being opened.
type Conn struct {
	// Proto is the connection's protocol. An owner that sends HELLO updates it.
	Proto resp.Proto
	// Blocking exempts the connection from the timeout.
	Blocking bool
	// Subscribed makes the connection offer arrays to its owner, as it does pushes.
	Subscribed bool
	// Spent keeps the connection from being used again after Release.
	Spent bool

	multi           *multiConn // nil for a connection to one server
	front           Front      // set for the way to one
	parent          *Conn      // the multi-connection of which it is a dedicated part
	scripts         map[[40]byte]bool
	transport       eventloop.Conn
	pool            *Pool
	owner           Owner
	holder          keyspace.Name
	held            bool               // it counts as the holder's
	refusal         Fault              // why it is never attached, if that is more than NotSent says
	stopDial        context.CancelFunc // set once the dial has begun
	reached         origin             // set once it is attached
	id              int
	separator       separator
	pending         ring.Queue[replyRun]
	scriptRuns      ring.Queue[scriptRun]
	asked, answered int64 // replies
	scanner         resp.Scanner
	pushScanner     *resp.Scanner // for a push inside a reply
	state           frameState
	line            []byte        // an unfinished line
	frame           []byte        // an unfinished push
	quiet           time.Duration // since the server was last heard
	answersThen     int64         // the node's answers when that silence began
	stalledAt       time.Duration // when it last heard again after a silence with a script unanswered
	releasedAt      time.Duration
	hungUp          bool
	closed          bool
}

// ID returns the server's id for the connection, or 0 while it is not known.
func (c *Conn) ID() int { return c.id }

// Open reports whether commands leave at once.
func (c *Conn) Open() bool { return c.transport.Attached() }

// patient reports whether the connection waits for messages or data, which a slow server only delays.
func (c *Conn) patient() bool { return c.modes().Blocking || c.modes().Subscribed }

// Send queues the commands appended to the slice from Reserve, whose sender will
// get that many replies.
func (c *Conn) Send(appended []byte, replies int) {
	if c.multi != nil {
		c.multi.send(appended, replies)
		return
	}
	if c.front != nil {
		c.front.Send(appended, replies)
		return
	}
	receiver := c.separator.sender
	c.transport.Commit(appended)
	c.asked += int64(replies)
	if c.pending.Len() > 0 && c.pending.Back().receiver == receiver {
		c.pending.Back().replies += replies
		return
	}
	if c.pending.Len() == 0 || c.onlyPinged() {
		c.quiet = 0
	}
	*c.pending.Push() = replyRun{receiver: receiver, replies: replies}
}

// SendOne sends one command of the gateway's own.
func (c *Conn) SendOne(sender Receiver, command []byte) {
	c.Send(append(c.Reserve(sender, nil, true, len(command)), command...), 1)
}

// next returns the receiver of the reply that is being read.
func (c *Conn) next(last bool) Receiver {
	first := c.pending.Front()
	receiver := first.receiver
	if last {
		first.replies--
		if first.replies == 0 {
			c.pending.Pop()
		}
		c.answered++
		for c.scriptRuns.Len() > 0 && c.scriptRuns.Front().reply <= c.answered {
			c.scriptRuns.Pop()
		}
	}
	return receiver
}

// Received is for the loop.
func (c *Conn) Received(data []byte) {
	if c.quiet > 0 && c.scriptRuns.Len() > 0 {
		c.stalledAt = c.pool.now
	}
	c.quiet = 0
	for len(data) > 0 && !c.closed {
		before, after, found := c.separator.cut(data)
		c.parse(before)
		if found && !c.closed {
			c.passSeparator()
		}
		data = after
	}
}

func (c *Conn) parse(data []byte) {
	if len(c.line) > 0 && !c.separator.skipping {
		c.line = append(c.line, data...)
		if bytes.IndexByte(data, '\n') < 0 {
			return
		}
		data, c.line = c.line, nil
	}
	for len(data) > 0 && !c.closed && !c.shouldSkip(data) {
		scanner, deliver := &c.scanner, c.deliver
		if c.pushScanner != nil {
			scanner, deliver = c.pushScanner, c.deliverNestedPush
		}
		n, last, err := scanner.Scan(data)
		if n > 0 {
			deliver(data[:n], last)
			data = data[n:]
		}
		switch {
		case errors.Is(err, resp.ErrNestedPush) && c.owner != nil && c.state == replying:
			c.pushScanner = new(resp.Scanner)
		case err != nil:
			c.desync(err)
		case n == 0:
			c.line = append(c.line, data...)
			return
		}
	}
}

func (c *Conn) deliverNestedPush(part []byte, last bool) {
	c.frame = append(c.frame, part...)
	if last {
		frame := c.frame
		c.frame, c.pushScanner = nil, nil
		if !c.owner.Pushed(frame) {
			c.fail(Broken, resp.ErrNestedPush)
		}
	}
}

func (c *Conn) deliver(part []byte, last bool) {
	if c.state == between {
		c.state = replying
		if c.owner != nil && (part[0] == '>' || (part[0] == '*' && c.modes().Subscribed && c.modes().Proto == resp.RESP2)) {
			c.state = gathering
		}
	}
	if c.state == gathering {
		if !last || c.frame != nil {
			c.frame = append(c.frame, part...)
			part = c.frame
		}
		if !last {
			return
		}
		c.frame, c.state = nil, between
		if c.owner.Pushed(part) || c.closed {
			return
		}
	}
	if c.pending.Len() == 0 {
		c.fail(Broken, errOutOfStep)
		return
	}
	if c.scriptRuns.Len() > 0 {
		c.watchForKill(part)
	}
	if last {
		c.state = between
	}
	c.next(last).Reply(part, last)
}

// Sent is for the loop. Only a long write counts as progress: a frozen server's
// kernel goes on taking short ones.
func (c *Conn) Sent(int) {
	if c.transport.Buffered() > 0 && c.owner != nil {
		c.quiet = 0
	}
}

// Ended is for the loop.
func (c *Conn) Ended(err error) { c.fail(Broken, err) }

// FailIfOutdated fails a connection to a server that its node has left, and reports whether it did.
func (c *Conn) FailIfOutdated() bool {
	if !c.reached.outdated(c.pool.node) {
		return false
	}
	fault, cause := Broken, context.Cause(c.reached.term)
	if errors.Is(cause, errSilent) {
		fault = TimedOut
	}
	c.fail(fault, cause)
	return true
}

// fail closes the connection, since the order of its replies can no longer be trusted.
func (c *Conn) fail(fault Fault, cause error) {
	if c.closed {
		return
	}
	if !c.transport.Attached() {
		fault = cmp.Or(c.refusal, NotSent)
	}
	if cause != nil && c.pending.Len() > 0 && !c.hungUp {
		c.pool.warn(cause)
	}
	c.Close()
	for c.pending.Len() > 0 {
		c.next(true).Unanswered(fault)
	}
	if c.owner != nil {
		c.owner.Lost()
	}
}
