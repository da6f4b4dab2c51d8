package client

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/sublet/sublet/internal/redis/resp"
)

// A Conn is a blocking RESP2 connection, for work that no client waits on.
// After any error it can only be closed.
type Conn struct {
	conn    net.Conn
	raw     net.Conn
	stop    func() bool
	timeout time.Duration
	id      int
	buf     []byte
	start   int // of what has not been returned
	idle    keepAlive
}

// NewConn makes a Conn of a connection that needs no greeting. It closes
// when ctx ends, and waits for no reply longer than timeout.
func NewConn(ctx context.Context, conn net.Conn, timeout time.Duration) *Conn {
	return &Conn{conn: conn, raw: conn, timeout: timeout, stop: context.AfterFunc(ctx, func() { _ = conn.Close() })}
}

// Open connects: to the primary that Sentinels name, or else to the first
// address. See NewConn for ctx and timeout.
func (e *Endpoint) Open(ctx context.Context, timeout time.Duration) (*Conn, error) {
	if e.Sentinel != nil {
		v := e.AskSentinels(ctx)
		if v.Err != nil {
			return nil, v.Err
		}
		e = e.At(v.Address)
	}
	dialing, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, err := e.Dial(dialing)
	if err != nil {
		return nil, err
	}
	c := NewConn(ctx, conn, timeout)
	if secure := e.Secure(); secure != nil {
		c.conn = secure(conn)
	}
	_ = conn.SetDeadline(time.Now().Add(timeout))
	if c.id, _, err = e.Greet(c.conn, resp.RESP2); err != nil {
		c.Close()
		return nil, e.hintAtScheme(c.conn, err)
	}
	c.startKeepAlive()
	return c, nil
}

// ID returns the server's id for the connection, or 0 if it would not say.
func (c *Conn) ID() int { return c.id }

// Do runs one command.
func (c *Conn) Do(command ...string) (reply resp.Value, err error) {
	err = c.Pipeline(resp.AppendCommand(nil, command...), 1, func(frame []byte) { reply = resp.Decode(frame) })
	return reply, err
}

// Call is Do, but turns an error reply into an error.
func (c *Conn) Call(command ...string) (resp.Value, error) {
	reply, err := c.Do(command...)
	return reply, errors.Join(err, errorOf(command[0], reply))
}

// Pipeline sends commands and gives each reply to visit, for the length of the call.
func (c *Conn) Pipeline(commands []byte, replies int, visit func(frame []byte)) error {
	return c.PipelineWhile(commands, func() {}, replies, visit)
}

// PipelineWhile is Pipeline, and does other work while the server does its own. That work may not use c.
func (c *Conn) PipelineWhile(commands []byte, work func(), replies int, visit func(frame []byte)) error {
	c.idle.mu.Lock()
	defer c.idle.rest()
	_ = c.conn.SetDeadline(time.Now().Add(c.timeout))
	if _, err := c.conn.Write(commands); err != nil {
		return err
	}
	work()
	if err := c.readPingReply(); err != nil {
		return err
	}
	for range replies {
		frame, err := c.read()
		if err != nil {
			return err
		}
		visit(frame)
	}
	return nil
}

// Send implements Sender.
func (c *Conn) Send(commands []Command, visit func(i int, frame []byte)) error {
	size := 0
	for _, command := range commands {
		size += len(command.Bytes)
	}
	request := make([]byte, 0, size)
	for _, command := range commands {
		request = append(request, command.Bytes...)
	}
	i := 0
	return c.Pipeline(request, len(commands), func(frame []byte) {
		visit(i, frame)
		i++
	})
}

// Await waits as long as it takes for a message, which is valid until the next call.
func (c *Conn) Await() ([]byte, error) {
	c.stopKeepAlive()
	_ = c.conn.SetDeadline(time.Time{})
	return c.read()
}

func (c *Conn) read() ([]byte, error) {
	var scanner resp.Scanner
	for size := 0; ; {
		n, done, err := scanner.Scan(c.buf[c.start+size:])
		size += n
		if done {
			c.start += size
			return c.buf[c.start-size : c.start], nil
		}
		if err == nil {
			err = c.fill()
		}
		if err != nil {
			return nil, fmt.Errorf("read from the server: %w", err)
		}
	}
}

func (c *Conn) fill() error {
	if c.start == len(c.buf) && cap(c.buf) > 1<<20 {
		c.buf, c.start = nil, 0
	}
	if c.start > 0 {
		c.buf, c.start = c.buf[:copy(c.buf, c.buf[c.start:])], 0
	}
	c.buf = slices.Grow(c.buf, 16<<10)
	n, err := c.conn.Read(c.buf[len(c.buf):cap(c.buf)])
	c.buf = c.buf[:len(c.buf)+n]
	if n > 0 {
		return nil
	}
	return err
}

// Close closes the connection. Any goroutine may call it.
func (c *Conn) Close() {
	c.stop()
	if c.idle.timer != nil {
		c.idle.timer.Stop()
	}
	_ = c.raw.Close()
}

// OnClose has Close call release too.
func (c *Conn) OnClose(release func()) {
	stop := c.stop
	c.stop = func() bool {
		defer release()
		return stop()
	}
}

// SetTimeout changes how long a reply is waited for.
func (c *Conn) SetTimeout(timeout time.Duration) { c.timeout = timeout }
