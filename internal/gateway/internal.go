package gateway

import (
	"bytes"

	"github.com/sublet/sublet/internal/gateway/ban"
	"github.com/sublet/sublet/internal/gateway/notify"
	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/redis/resp"
)

// This file has the ways to send commands of the gateway's own making. The methods use the
// connection that backendConns.use has picked, and keep their order with the session's other commands.

// An onReply is given a whole reply, and returns what the client gets, if anything. A fault arrives as an error reply.
type onReply func(frame []byte) []byte

func passOn(frame []byte) []byte { return frame }
func ignore([]byte) []byte       { return nil }

// write sends commands, and leaves it to the caller to expect their replies.
func (b *backendConns) write(route upstream.Route, commands []byte, replies int, owner *ban.Owner) {
	b.current.SetRoute(route)
	b.current.Send(append(b.current.Reserve(&b.s.out, b.s.ns, false, len(commands)), commands...), replies)
	if owner == nil {
		return
	}
	t := b.s.thread
	if t.scriptOwner != *owner {
		t.scriptOwner = *owner
	}
	b.current.SetScriptOwner(t.scriptOwner)
}

// sendInternal sends commands, and gives each of their replies to then.
func (b *backendConns) sendInternal(route upstream.Route, commands []byte, replies int, then onReply) {
	b.write(route, commands, replies, nil)
	p := b.s.out.expect(route, len(commands))
	p.replies, p.onReply = replies, then
}

// sendAndWait is sendInternal for one step of a command. No later command runs before then has.
func (b *backendConns) sendAndWait(route upstream.Route, command []byte, then onReply) {
	b.s.suspend(waitCommand)
	b.sendInternal(route, command, 1, func(frame []byte) []byte {
		b.s.resume(waitCommand)
		return then(frame)
	})
}

// sendGuard sends a command that must run before the next, on the node that has the
// whole slot. If a migration or a failover keeps it from that, the next one fails.
func (b *backendConns) sendGuard(route upstream.Route, command []byte) {
	route.Traits = route.Traits&upstream.Apart | upstream.Script | upstream.Fragile | upstream.Guard
	b.sendInternal(route, command, 1, ignore)
}

// resend sends one more command for the only pending entry, from its onReply.
func (b *backendConns) resend(route upstream.Route, request []byte, owner *ban.Owner) {
	b.write(route, request, 1, owner)
	b.s.out.pending.Front().replies++
}

// sendToEach is sendAndWait for some servers. It gives then the first error or else
// the first reply, and does so at once if there is no server.
func (b *backendConns) sendToEach(pools []*upstream.Pool, traits upstream.Traits, request func(i int) []byte, then onReply) {
	if len(pools) == 0 {
		b.s.out.reply(then([]byte(replyOK)))
		return
	}
	var reply []byte
	left := len(pools)
	b.s.suspend(waitCommand)
	for i, pool := range pools {
		b.sendInternal(pool.Route(traits|upstream.Apart|upstream.Keyless), request(i), 1, func(frame []byte) []byte {
			if reply == nil || (resp.IsError(frame) && !resp.IsError(reply)) {
				reply = bytes.Clone(frame)
			}
			left--
			if left > 0 {
				return nil
			}
			b.s.resume(waitCommand)
			return then(reply)
		})
	}
}

// sendToAll is sendToEach with one command for all.
func (b *backendConns) sendToAll(pools []*upstream.Pool, traits upstream.Traits, request []byte, then onReply) {
	b.sendToEach(pools, traits, func(int) []byte { return request }, then)
}

// aside returns a connection for commands that keep no order with any session's.
func aside(route upstream.Route, proto resp.Proto) *upstream.Conn {
	if !route.Pools.Shape().Shifting {
		return route.Pools.All()[0].Shared(proto)
	}
	conn := upstream.NewMultiConn(proto, nil)
	conn.SetRoute(route)
	return conn
}

// sendAndForget sends a command whose reply nobody needs.
func sendAndForget(route upstream.Route, proto resp.Proto, request []byte) {
	aside(route, proto).SendOne(upstream.Discard{}, request)
}

// sendAside sends a command that no session waits for.
func sendAside(route upstream.Route, proto resp.Proto, request []byte, then func(frame []byte)) {
	aside(route, proto).SendOne(&collector{then: then}, request)
}

// A collector puts one reply together. A fault arrives as an error reply.
type collector struct {
	frame []byte
	then  func(frame []byte)
}

func (c *collector) Reply(part []byte, last bool) {
	c.frame = append(c.frame, part...)
	if last {
		c.then(c.frame)
	}
}

func (c *collector) Unanswered(fault upstream.Fault) { c.then([]byte(fault)) }

// whenAnswered calls next once the backend has answered all that was sent on conn, or has failed to.
func whenAnswered(conn notify.Conn, next func(fault upstream.Fault)) {
	conn.SendOne(&barrier{next}, resp.AppendCommand(nil, "PING"))
}

// A barrier is a receiver for one short reply. A receiver must be comparable, and a function is not.
type barrier struct{ next func(fault upstream.Fault) }

func (b *barrier) Unanswered(fault upstream.Fault) { b.next(fault) }

func (b *barrier) Reply(_ []byte, last bool) {
	if last {
		b.next("")
	}
}
