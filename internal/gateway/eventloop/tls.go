package eventloop

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"time"
)

// encryptAhead bounds the records that wait for the socket, so that a long
// queue is not held twice.
const encryptAhead = 256 << 10

// A tlsLayer is the transport under a tls.Conn. During the handshake it is the
// blocking socket. Once attached, it reads what the loop has read and writes to
// a queue, so crypto/tls runs on the loop and never blocks.
type tlsLayer struct {
	net.Conn
	session     *tls.Conn
	pool        *pool // set once attached
	in          []byte
	out         buffer
	alertQueued bool // the closing alert has been queued
}

// noInputError tells crypto/tls to keep its partial record: it gives up on a
// connection after any error that is not temporary.
type noInputError struct{}

func (noInputError) Error() string   { return "no more input yet" }
func (noInputError) Timeout() bool   { return true }
func (noInputError) Temporary() bool { return true }

func (t *tlsLayer) attach(p *pool) { t.pool = p }

func (t *tlsLayer) Read(p []byte) (int, error) {
	if t.pool == nil {
		return t.Conn.Read(p)
	}
	if len(t.in) == 0 {
		return 0, noInputError{}
	}
	n := copy(p, t.in)
	t.in = t.in[n:]
	return n, nil
}

func (t *tlsLayer) Write(p []byte) (int, error) {
	if t.pool == nil {
		return t.Conn.Write(p)
	}
	t.out.write(t.pool, p)
	return len(p), nil
}

// SetWriteDeadline does nothing: crypto/tls sets one to send its closing alert.
func (t *tlsLayer) SetWriteDeadline(time.Time) error { return nil }

func (c *Conn) decrypt(records []byte) {
	if c.loop.plain == nil {
		c.loop.plain = make([]byte, 16<<10)
	}
	t := c.tls
	t.in = records
	for c.state == open {
		n, err := t.session.Read(c.loop.plain)
		if n > 0 {
			c.handler.Received(c.loop.plain[:n])
		}
		if err != nil {
			if !errors.Is(err, noInputError{}) {
				c.ended(err)
			}
			break
		}
	}
	t.in = nil
	if t.out.size > 0 {
		c.markDirty()
	}
}

func (c *Conn) encrypt() error {
	t := c.tls
	for c.out.size > 0 && t.out.size < encryptAhead {
		text := c.out.head.data[c.out.head.sent:]
		n, err := t.session.Write(text[:min(len(text), encryptAhead)])
		if err != nil {
			return fmt.Errorf("encrypt: %w", err)
		}
		c.out.consume(t.pool, n)
	}
	if c.state == finishing && c.out.size == 0 && !t.alertQueued {
		t.alertQueued = true
		_ = t.session.CloseWrite() // It only queues the alert.
	}
	return nil
}
