package gateway

import (
	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/redis/resp"
)

// invalidationChannel is what a RESP2 client subscribes to for redirected invalidations.
const invalidationChannel = "__redis__:invalidate"

// A courier carries one session's invalidations to the client that it redirects
// to. That client may be on another loop and need have no link, so the backend
// redirects to a link of the courier's own.
type courier struct {
	from      *session
	links     map[*upstream.Pool]*upstream.Conn
	target    *session // only its own loop may look inside
	candidate *session // the target, once the backend has agreed
	awaited   bool     // the session waits for the link to open
	broken    bool
}

// A continuation is a receiver for one short reply.
type continuation func(fault upstream.Fault)

// A receiver must be comparable, and a function is not.
type waiter struct{ next continuation }

func (w *waiter) Unanswered(fault upstream.Fault) { w.next(fault) }

func (w *waiter) Reply(_ []byte, last bool) {
	if last {
		w.next("")
	}
}

// whenOpen calls next once the backend has answered all that was sent on link.
func whenOpen(link *upstream.Conn, next continuation) {
	link.SendOne(&waiter{next}, resp.AppendCommand(nil, "PING"))
}

// findTarget goes on with a CLIENT TRACKING that has REDIRECT.
func (s *session) findTarget(next *tracking) {
	var target *session
	s.visitPeers(func(peer *session) {
		if peer.id == next.redirect {
			target = peer
		}
	}, func(out []byte) []byte {
		if target == nil || s.state != serving {
			return resp.AppendError(out, errNoTarget)
		}
		if s.courier == nil {
			s.courier = &courier{from: s, links: map[*upstream.Pool]*upstream.Conn{}}
		}
		s.courier.candidate = target
		s.courier.open(next, s.ns.reach(next.bcast))
		return out
	})
}

// open starts the tracking once the courier has a link to each server.
func (c *courier) open(next *tracking, stops []stop) {
	s, left, failure := c.from, len(stops), upstream.Fault("")
	s.held, c.awaited = true, true
	for _, to := range stops {
		if c.links[to.pool] == nil {
			c.links[to.pool] = to.pool.Take(resp.RESP3, c)
		}
		whenOpen(c.links[to.pool], func(fault upstream.Fault) {
			left--
			if fault == "" && c.links[to.pool].ID() == 0 {
				fault = "-ERR REDIRECT needs CLIENT ID, which the backend did not answer\r\n"
			}
			if failure != "" || (left > 0 && fault == "") {
				return
			}
			s.held, c.awaited, failure = false, false, fault
			s.wake()
			if fault != "" {
				s.say(string(fault))
			} else if s.state == serving {
				s.startTracking(next, stops)
			}
		})
	}
}

func (c *courier) close() {
	for _, link := range c.links {
		link.Close()
	}
}

// Pushed is for the courier's link.
func (c *courier) Pushed(frame []byte) bool {
	_, values := resp.Elements(frame)
	if kind, stored, _ := resp.CutBulk(values); string(kind) == "invalidate" {
		c.from.passOn(stored, c.deliver)
	}
	return true
}

// Lost is for the courier's link.
func (c *courier) Lost() {
	s := c.from
	if s.tracking != nil {
		s.lose()
	}
	s.endTracking(true)
}

func (c *courier) deliver(keys []byte) {
	from, name, target := c.from, c.from.ns.name, c.target
	if target == nil {
		target = c.candidate // The backend's agreement is still on its way.
	}
	target.w.loop.Post(func() {
		if target.state < closing && target.ns != nil && target.ns.name == name {
			target.invalidate(keys)
			return
		}
		from.w.loop.Post(func() {
			c.broken = true
			if from.courier == c && from.proto == resp.RESP3 && from.state < closing {
				from.push(resp.AppendInt(resp.AppendBulk(from.proto.AppendPush(nil, 2), "tracking-redir-broken"), target.id))
			}
		})
	})
}
