package redistest

import (
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/test/harness/proctest"
)

// A Client is one plain connection. Any I/O error fails the test.
type Client struct {
	Conn net.Conn

	t   proctest.TB
	buf []byte
}

// Dial connects to host:port or unix:PATH until the test ends.
func Dial(t proctest.TB, addr string) *Client {
	t.Helper()
	network := "tcp"
	if path, ok := strings.CutPrefix(addr, "unix:"); ok {
		network, addr = "unix", path
	}
	conn, err := new(net.Dialer).DialContext(t.Context(), network, addr)
	if err != nil {
		t.Fatal(err)
	}
	return Wrap(t, conn)
}

// Wrap makes a Client of an open connection.
func Wrap(t proctest.TB, conn net.Conn) *Client {
	c := &Client{Conn: conn, t: t}
	t.Cleanup(c.Close)
	return c
}

// Close hangs up.
func (c *Client) Close() { _ = c.Conn.Close() }

// Write sends bytes as they are.
func (c *Client) Write(raw string) {
	c.t.Helper()
	_ = c.Conn.SetWriteDeadline(time.Now().Add(Patience))
	if _, err := io.WriteString(c.Conn, raw); err != nil {
		c.t.Fatalf("write: %v", err)
	}
}

// Send sends one command.
func (c *Client) Send(args ...string) {
	c.t.Helper()
	c.Write(string(resp.AppendCommand(nil, args...)))
}

// Receive reads one reply or push.
func (c *Client) Receive() resp.Value {
	c.t.Helper()
	v, err := c.TryReceive()
	if err != nil {
		c.t.Fatalf("read a reply: %v, after %.200q", err, c.buf)
	}
	return v
}

// TryReceive is Receive for a connection that may break.
func (c *Client) TryReceive() (resp.Value, error) {
	var scanner resp.Scanner
	for size := 0; ; {
		n, done, err := scanner.Scan(c.buf[size:])
		size += n
		if done {
			v := resp.Decode(c.buf[:size])
			c.buf = c.buf[size:]
			return v, nil
		}
		if err == nil {
			err = c.fill()
		}
		if err != nil {
			return resp.Value{}, err
		}
	}
}

func (c *Client) fill() error {
	_ = c.Conn.SetReadDeadline(time.Now().Add(Patience))
	if cap(c.buf)-len(c.buf) < 512 {
		c.buf = slices.Grow(c.buf, max(16<<10, len(c.buf)))
	}
	n, err := c.Conn.Read(c.buf[len(c.buf):cap(c.buf)])
	c.buf = c.buf[:len(c.buf)+n]
	if n > 0 {
		return nil
	}
	return err
}

// Do sends one command and reads one reply.
func (c *Client) Do(args ...string) resp.Value {
	c.t.Helper()
	c.Send(args...)
	return c.Receive()
}

// Want sends the words of line as a command, and checks the reply as Expect does.
func (c *Client) Want(line, want string) {
	c.t.Helper()
	if got := c.Do(strings.Fields(line)...).String(); !fits(got, want) {
		c.t.Fatalf("%s\n got %s\nwant %s", line, got, want)
	}
}

// Expect checks the String of the next reply. A want that ends in ... need only start it.
func (c *Client) Expect(want string) {
	c.t.Helper()
	if got := c.Receive().String(); !fits(got, want) {
		c.t.Fatalf("\n got %.500s\nwant %.500s", got, want)
	}
}

func fits(got, want string) bool {
	start, open := strings.CutSuffix(want, "...")
	return got == want || (open && strings.HasPrefix(got, start))
}

// Closed discards input until the server hangs up, and reports whether it did.
func (c *Client) Closed() bool {
	for {
		c.buf = c.buf[:0]
		if err := c.fill(); err != nil {
			return !errors.Is(err, os.ErrDeadlineExceeded)
		}
	}
}
