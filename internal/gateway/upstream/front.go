package upstream

import "github.com/sublet/sublet/internal/redis/resp"

// A Front stands before a server, and answers some reads in its place. Its methods are those of a Conn.
type Front interface {
	Reserve(sender Receiver, size int) []byte
	Send(appended []byte, replies int)
}

// SetFront gives the pool a front for one protocol. With nil it has none.
func (p *Pool) SetFront(proto resp.Proto, front Front) {
	slot := &p.fronts[proto-resp.RESP2]
	*slot = nil
	if front != nil {
		*slot = &Conn{Proto: proto, pool: p, front: front}
	}
}

// Front returns the way to the pool's front, or else its shared connection.
func (p *Pool) Front(proto resp.Proto) *Conn {
	if c := p.fronts[proto-resp.RESP2]; c != nil {
		return c
	}
	return p.Shared(proto)
}

// Lead has a connection that many clients wait for written before their own, as the shared ones are.
func (c *Conn) Lead() { c.transport.Lead() }

// Retired reports whether the pool's server is no longer used.
func (p *Pool) Retired() bool { return p.retired }

// UseFronts says whether a multi-connection sends to the pools' fronts. It must owe no reply when that changes.
func (c *Conn) UseFronts(use bool) {
	if c.multi != nil {
		c.multi.fronted = use
	}
}

// Fronted reports whether commands go to a front.
func (c *Conn) Fronted() bool {
	return c != nil && (c.front != nil || (c.multi != nil && c.multi.fronted))
}
