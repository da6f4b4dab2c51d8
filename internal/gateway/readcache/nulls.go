package readcache

import (
	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/redis/resp"
)

// A nullConverter gives a RESP2 client the RESP3 reply to a GET or MGET. Only the nulls differ.
type nullConverter struct {
	scanner resp.Scanner
	opened  bool // the reply's first line has passed
	inside  bool // a value has begun, and not ended
	out     []byte
}

// relay passes on the next part of a reply.
func (c *nullConverter) relay(to upstream.Receiver, part []byte, last bool) {
	rest := part
	if !c.opened && part[0] == '*' {
		_, rest = resp.Elements(part)
	}
	c.opened = !last
	out, copied := c.out[:0], 0
	for len(rest) > 0 {
		isNull := !c.inside && rest[0] == '_'
		n, whole, _ := c.scanner.Scan(rest)
		if n == 0 { // The connection has scanned it, so only an error could be here.
			break
		}
		if isNull {
			at := len(part) - len(rest)
			out = resp.RESP2.AppendNull(append(out, part[copied:at]...))
			copied = at + n
		}
		rest, c.inside = rest[n:], !whole
	}
	if copied > 0 {
		part = append(out, part[copied:]...)
		c.out = part
	}
	to.Reply(part, last)
}
