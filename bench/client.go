package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"

	"github.com/sublet/sublet/internal/redis/resp"
)

// An endpoint is where a client connects, and how it logs in.
type endpoint struct {
	bus            string // the port on which a Cluster's node hears the others
	addr           string
	user, password string
}

// A client is one connection with one command in flight. It has no deadlines: a server that hangs is killed when
// its rig's context ends, and that ends the read.
type client struct {
	conn io.ReadWriteCloser
	buf  []byte
}

func (e endpoint) dial(ctx context.Context) (*client, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", e.addr)
	if err != nil {
		return nil, err
	}
	c := &client{conn: conn}
	if e.user != "" {
		if _, err := c.do("AUTH", e.user, e.password); err != nil {
			c.close()
			return nil, err
		}
	}
	return c, nil
}

func (c *client) close() { _ = c.conn.Close() }

// block takes the connection out of Go's poller. Its wake-ups would add the same time to every server's round
// trip, and so pull a ratio of two towards 1.
func (c *client) block() error {
	file, err := c.conn.(*net.TCPConn).File()
	if err != nil {
		return err
	}
	file.Fd() // This sets blocking mode.
	c.close()
	c.conn = file
	return nil
}

func (c *client) do(args ...string) (resp.Value, error) {
	frame, err := c.exchange(resp.AppendCommand(nil, args...))
	if err != nil {
		return resp.Value{}, fmt.Errorf("%s: %w", args[0], err)
	}
	return resp.Decode(frame), nil
}

// exchange sends one request and returns the reply, which is valid until the next. An error reply is an error.
func (c *client) exchange(request []byte) ([]byte, error) {
	if _, err := c.conn.Write(request); err != nil {
		return nil, err
	}
	var scanner resp.Scanner
	c.buf = c.buf[:0]
	for scanned, done := 0, false; !done; {
		c.buf = slices.Grow(c.buf, 512)
		n, err := c.conn.Read(c.buf[len(c.buf):cap(c.buf)])
		if err != nil {
			return nil, err
		}
		c.buf = c.buf[:len(c.buf)+n]
		if n, done, err = scanner.Scan(c.buf[scanned:]); err != nil {
			return nil, err
		}
		scanned += n
	}
	if resp.IsError(c.buf) {
		return nil, fmt.Errorf("error reply: %s", resp.Decode(c.buf).Text)
	}
	return c.buf, nil
}

// fill writes every key of a scenario, so that each GET is a hit and each SET an overwrite.
func (e endpoint) fill(ctx context.Context, s scenario) error {
	c, err := e.dial(ctx)
	if err != nil {
		return err
	}
	defer c.close()
	const batch = 100
	value := strings.Repeat("x", s.valueSize)
	for first := 0; first < s.keys; first += batch {
		args := []string{"MSET"}
		for i := first; i < min(first+batch, s.keys); i++ {
			args = append(args, keyName(i), value)
		}
		if _, err := c.do(args...); err != nil {
			return err
		}
	}
	return nil
}
