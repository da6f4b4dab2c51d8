package eventloop

import (
	"errors"
	"io"
)

// directSize is the size from which a write skips the queue: below it, one
// system call for the whole turn is worth more than the copy saved.
const directSize = 8 << 10

// A Handler receives a connection's events, on the loop.
type Handler interface {
	// Received delivers input. The bytes are valid only during the call.
	Received(data []byte)
	// Sent reports that queued output has been written.
	Sent(n int)
	// Ended reports io.EOF, after which the connection can still be written,
	// or a fault, after which it is closed. It is not called after Close.
	Ended(err error)
}

type connState uint8

const (
	open      connState = iota
	finishing           // writes what is queued, and discards input
	lingering           // has sent the end of the stream, and discards input
	closed
)

// A Conn is one connection of a loop. Its writes never block: they are queued,
// and go out at the end of the turn.
type Conn struct {
	loop       *Loop
	handler    Handler
	driverConn driverConn
	tls        *tlsLayer
	out        buffer
	state      connState
	dirty      bool
	paused     bool
	eof        bool

	leads   bool
	commits uint8 // since it was last written, if it leads

	gathering bool
	listed    bool  // among the loop's gathered
	steps     uint8 // how many gatherSteps its output has waited in
}

// Init readies c, which queues what it is given until Attach.
func (c *Conn) Init(l *Loop, handler Handler) { *c = Conn{loop: l, handler: handler} }

// Attach gives c its socket, which Prepare made for the same loop.
func (c *Conn) Attach(s *Socket) {
	if c.state == closed {
		s.Close()
		return
	}
	c.driverConn = s.driverConn
	if err := c.driverConn.attach(c); err != nil {
		c.fail(err)
		return
	}
	c.updateReading()
	c.markDirty()
	c.tls = s.tls
	if c.tls != nil {
		c.tls.attach(&c.loop.pool)
		c.received(nil) // The handshake may have read past its own end.
	}
}

// Attached reports whether c has had a socket. Until then, nothing has left.
func (c *Conn) Attached() bool { return c.driverConn != nil }

// Buffered returns how many bytes wait to be written.
func (c *Conn) Buffered() int {
	if c.tls != nil {
		return c.out.size + c.tls.out.size
	}
	return c.out.size
}

// Write queues a copy of data. After Finish or Close it does nothing.
func (c *Conn) Write(data []byte) {
	if c.state != open {
		return
	}
	if len(data) >= directSize && c.out.size == 0 && c.tls == nil && c.driverConn != nil {
		data = data[c.driverConn.sendNow(data):]
	}
	if len(data) > 0 {
		c.out.write(&c.loop.pool, data)
		c.markDirty()
	}
}

// Reserve returns an empty slice at the end of the queue. Append at most n bytes
// to it, and pass the result to Commit before any other use of c.
func (c *Conn) Reserve(n int) []byte {
	data := c.out.reserve(&c.loop.pool, n).data
	return data[len(data):]
}

// Commit queues what was appended to the slice from Reserve.
func (c *Conn) Commit(appended []byte) {
	if c.state == open {
		tail := c.out.tail
		tail.data = tail.data[:len(tail.data)+len(appended)]
		c.out.size += len(appended)
		c.countCommit()
		c.markDirty()
	}
}

// Pause stops or resumes reading. Input that is already on its way may still arrive.
func (c *Conn) Pause(paused bool) {
	if c.paused != paused {
		c.paused = paused
		c.updateReading()
	}
}

func (c *Conn) updateReading() {
	if c.driverConn != nil && c.state != closed {
		c.driverConn.setReading(!c.eof && (!c.paused || c.state != open))
	}
}

// Finish writes what is queued, ends the stream, and closes once the peer has
// too; Ended then reports io.ErrClosedPipe. Closing at once would reset a peer
// that is still sending, and lose it the last reply. The caller bounds the wait.
func (c *Conn) Finish() {
	if c.state == open {
		c.state = finishing
		c.updateReading()
		c.markDirty()
	}
}

// CloseWrite ends the stream now, and goes on reading. It reports false, and
// does nothing, if c has output that has not left.
func (c *Conn) CloseWrite() bool {
	if c.state != open || c.driverConn == nil || c.Buffered() > 0 {
		return false
	}
	c.driverConn.closeWrite()
	return true
}

// Close closes c now, and drops what is queued.
func (c *Conn) Close() {
	if c.state == closed {
		return
	}
	c.state = closed
	if c.driverConn != nil {
		c.driverConn.close()
	}
	// The chunks are left to the collector: a portable write may still read them.
	c.out = buffer{}
	if c.tls != nil {
		c.tls.out = buffer{}
	}
}

func (c *Conn) fail(err error) {
	if c.state != closed {
		c.Close()
		c.handler.Ended(err)
	}
}

func (c *Conn) markDirty() {
	if !c.dirty {
		c.dirty = true
		c.loop.dirty = append(c.loop.dirty, c)
	}
}

// received is the driver's report of input.
func (c *Conn) received(data []byte) {
	switch {
	case c.state != open:
	case c.tls != nil:
		c.decrypt(data)
	default:
		c.handler.Received(data)
	}
}

// ended is the driver's report that reading has stopped.
func (c *Conn) ended(err error) {
	switch {
	case c.state == closed:
	case !errors.Is(err, io.EOF):
		c.fail(err)
	case c.state == lingering:
		c.fail(io.ErrClosedPipe)
	case !c.eof:
		c.eof = true
		c.updateReading()
		if c.state == open {
			c.handler.Ended(io.EOF)
		}
	}
}

func (c *Conn) flush() {
	if c.driverConn == nil || c.state >= lingering {
		return
	}
	sent, err := c.send()
	switch {
	case err != nil:
		c.fail(err)
	case c.state == finishing && c.Buffered() == 0 && c.eof:
		c.fail(io.ErrClosedPipe)
	case c.state == finishing && c.Buffered() == 0:
		c.state = lingering
		c.driverConn.closeWrite()
	case sent > 0:
		c.handler.Sent(sent)
	}
}

// send writes what the socket takes of the queue.
func (c *Conn) send() (sent int, err error) {
	before, queue := c.Buffered(), &c.out
	for again := true; again; {
		if c.tls != nil {
			queue = &c.tls.out
			err = c.encrypt()
			before = max(before, c.Buffered()+1) // Records add bytes, which must not hide progress.
		}
		if err == nil {
			err = c.driverConn.send(queue)
		}
		again = err == nil && queue.size == 0 && c.out.size > 0
	}
	return before - c.Buffered(), err
}
