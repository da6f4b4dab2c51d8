package gateway

import (
	"github.com/sublet/sublet/internal/resp"
	"github.com/sublet/sublet/internal/upstream"
)

// invalidationChannel is what a RESP2 client subscribes to for redirected invalidations.
const invalidationChannel = "__redis__:invalidate"

// A courier carries one session's invalidations to the client that it redirects
// to. That client may be on another loop and need have no link, so the backend
// redirects to a link of the courier's own.
type courier struct {
	from      *session
	link      *upstream.Link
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
func whenOpen(link *upstream.Link, next continuation) {
	link.Tell(&waiter{next}, resp.AppendCommand(nil, "PING"))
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
			s.courier = &courier{from: s}
			s.courier.link = s.ns.pool.Take(resp.RESP3, s.courier)
		}
		c := s.courier
		s.held, c.awaited, c.candidate = true, true, target
		whenOpen(c.link, func(fault upstream.Fault) {
			s.held, c.awaited = false, false
			switch s.wake(); {
			case fault != "":
				s.say(string(fault))
			case c.link.ID() == 0:
				s.fail("ERR REDIRECT needs CLIENT ID, which the backend did not answer")
			case s.state == serving:
				s.startTracking(next)
			}
		})
		return out
	})
}

// Pushed is for the courier's link.
func (c *courier) Pushed(frame []byte) bool {
	_, values := resp.Elements(frame)
	if kind, stored, _ := resp.CutBulk(values); string(kind) == "invalidate" {
		if keys, found := c.from.bareKeys(stored); found {
			c.deliver(keys)
		}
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
			if c.broken = true; from.courier == c && from.proto == resp.RESP3 && from.state < closing {
				from.push(resp.AppendInt(resp.AppendBulk(from.proto.AppendPush(nil, 2), "tracking-redir-broken"), target.id))
			}
		})
	})
}
