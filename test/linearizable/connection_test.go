package linearizable

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/test/harness/redistest"
)

// The connections below directConnection go to the gateways. The last one is for what a fault does to the keys.
const (
	directConnection = 5
	faultConnection  = 6
)

// A connection sends pipelines for one round, and connects again whenever it has to.
type connection struct {
	generator

	world   *world
	history *history
	// route gives where to connect now, and what precedes the keys' names there.
	route func() (to client.Endpoint, stem string)
	setup [][]string

	conn    *client.Conn
	address string
	// served counts the pipelines in which nothing failed.
	served atomic.Int64
}

func (c *connection) run(ctx context.Context) {
	defer c.hangUp()
	for n := 0; ctx.Err() == nil; n++ {
		// The pauses grow, so that a long fault leaves a history that is still quick to check.
		time.Sleep(time.Duration(c.IntN(300+10*n)) * time.Microsecond)
		if c.send() {
			c.served.Add(1)
		} else {
			time.Sleep(5 * time.Millisecond)
		}
	}
}

// send plays one pipeline, and reports whether nothing failed.
func (c *connection) send() bool {
	gate := &c.world.gatewayWrites
	if c.connection == directConnection {
		gate = &c.world.directWrites
	}
	mayWrite := gate.TryRLock()
	if !mayWrite && c.connection == directConnection {
		return false
	}
	steps := c.pipeline(mayWrite)
	if mayWrite {
		defer gate.RUnlock()
	}
	to, stem := c.route()
	if c.connect(to) != nil {
		return false
	}
	return c.exchange(steps, stem)
}

func (c *connection) connect(to client.Endpoint) error {
	if c.conn != nil && c.address == to.Address {
		return nil
	}
	c.hangUp()
	conn, err := to.Open(c.world.Context(), redistest.Patience)
	if err != nil {
		return err
	}
	c.conn, c.address = conn, to.Address
	for _, words := range c.setup {
		if _, err := conn.Call(words...); err != nil {
			c.hangUp()
			return err
		}
	}
	return nil
}

func (c *connection) hangUp() {
	if c.conn != nil {
		c.conn.Close()
		c.conn = nil
	}
}

// exchange sends some pipelines in two pieces, so that commands also arrive while earlier ones are under way.
func (c *connection) exchange(steps []step, stem string) (ok bool) {
	var request []byte
	var ends []int // how many replies there are up to each step's own
	replies := 0
	for _, s := range steps {
		for _, words := range s.wire(stem) {
			request = resp.AppendCommand(request, words...)
			replies++
		}
		ends = append(ends, replies)
	}
	sent := c.history.now()
	var err error
	if cut := c.IntN(4 * len(request)); cut < len(request) {
		err = c.conn.Pipeline(request[:cut], 0, nil)
		request = request[cut:]
		time.Sleep(20 * time.Microsecond)
	}
	ok = true
	received, answered := 0, 0
	if err == nil {
		err = c.conn.Pipeline(request, replies, func(frame []byte) {
			received++
			if received == ends[answered] {
				failed := c.history.record(steps[answered], sent, resp.Decode(frame))
				ok = ok && !failed
				answered++
			}
		})
	}
	if err == nil {
		return ok
	}
	c.hangUp()
	for _, s := range steps[answered:] {
		c.history.record(s, sent, resp.Value{Kind: '-', Text: err.Error()})
	}
	return false
}
