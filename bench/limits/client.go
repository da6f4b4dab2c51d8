package main

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"

	"github.com/sublet/sublet/internal/redis/resp"
)

// A client is one connection. It has no deadlines: it is closed when its rig ends.
type client struct {
	rig           *rig
	conn          net.Conn
	queued, input []byte
	owed          int
}

func (r *rig) dial(at endpoint) *client {
	conn, err := new(net.Dialer).DialContext(r.ctx, "tcp", at.addr)
	if err == nil {
		context.AfterFunc(r.ctx, func() { _ = conn.Close() })
	}
	c := &client{rig: r, conn: conn}
	if r.check(err) && at.user != "" {
		c.do("AUTH", at.user, at.password)
	}
	return c
}

func (c *client) queue(args ...string) {
	c.queued = resp.AppendCommand(c.queued, args...)
	c.owed++
}

// exchange sends what is queued, and gives each reply to visit, which may not keep it.
func (c *client) exchange(visit func(frame []byte)) {
	request, owed := c.queued, c.owed
	c.queued, c.owed, c.input = c.queued[:0], 0, c.input[:0]
	if owed == 0 || !c.rig.ok() {
		return
	}
	_, err := c.conn.Write(request)
	var scanner resp.Scanner
	for start, scanned := 0, 0; owed > 0 && err == nil; {
		var n int
		var done bool
		if scanned < len(c.input) {
			n, done, err = scanner.Scan(c.input[scanned:])
		}
		scanned += n
		if done {
			visit(c.input[start:scanned])
			start, owed, scanner = scanned, owed-1, resp.Scanner{}
		} else if err == nil {
			c.input = slices.Grow(c.input, 16*kb)
			n, err = c.conn.Read(c.input[len(c.input):cap(c.input)])
			c.input = c.input[:len(c.input)+n]
		}
	}
	c.rig.check(err)
}

// accept fails the rig on an error reply.
func (c *client) accept(frame []byte) {
	if resp.IsError(frame) {
		c.rig.cancel(fmt.Errorf("error reply: %s", resp.Decode(frame).Text))
	}
}

func (c *client) do(args ...string) (reply resp.Value) {
	c.queue(args...)
	c.exchange(func(frame []byte) {
		c.accept(frame)
		reply = resp.Decode(slices.Clone(frame))
	})
	return reply
}

// load runs n commands, all of which must succeed.
func (c *client) load(n int, command func(i int) []string) {
	for i := 0; i < n && c.rig.ok(); i++ {
		c.queue(command(i)...)
		if len(c.queued) > 64*kb || i == n-1 {
			c.exchange(c.accept)
		}
	}
}

func (c *client) info() figures { return parseFigures(c.do("INFO", "everything").Text, ":") }

func key(stem string, i int) string { return stem + strconv.Itoa(i) }
