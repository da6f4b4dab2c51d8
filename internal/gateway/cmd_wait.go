package gateway

import (
	"bytes"
	"slices"

	"github.com/sublet/sublet/internal/gateway/routing"
	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/redis/hashslot"
	"github.com/sublet/sublet/internal/redis/resp"
)

// cmdWait runs WAIT or WAITAOF. They cover the writes of their own connection, and
// the session's were made on others: one more write, which follows them all in
// the replication stream, makes the answer true of those too. With several
// servers, the answer is the least of theirs.
func cmdWait(c *call) outcome {
	s, args := c.s, c.args
	if s.in.ended {
		s.quit()
		return done
	}
	if s.backend.mayResend() || !s.backend.use(true) {
		return s.suspend(waitReplies)
	}
	servers := slices.DeleteFunc(s.ns.locations.Servers(false), func(to routing.Server) bool { return to.Pool.Slot() < 0 && to.At.Space.Wide() && to.At.Cluster })
	var least []byte
	left := len(servers)
	for _, to := range servers {
		fenceKey := keyspace.Record("fence")
		route := to.At.Route(upstream.Apart)
		if to.At.Cluster {
			if to.At.Space.Wide() {
				route.Slot = to.Pool.Slot()
			}
			fenceKey += ":" + hashslot.Tag(route.Slot)
		}
		var fence []byte
		s.backend.sendInternal(route, resp.AppendCommand(resp.AppendCommand(nil, "SET", fenceKey, "", "PX", "1"), args...), 2, func(frame []byte) []byte {
			if fence == nil {
				fence = bytes.Clone(frame)
				return nil
			}
			if resp.IsError(fence) && !resp.IsError(frame) {
				frame = fence
			}
			least, left = lesser(least, frame), left-1
			if left > 0 {
				return nil
			}
			return least
		})
	}
	s.backend.block()
	return done
}

// lesser joins two replies to WAIT or WAITAOF. The first may be nil.
func lesser(a, b []byte) []byte {
	switch {
	case resp.IsError(a):
		return a
	case a == nil || resp.IsError(b):
		return bytes.Clone(b)
	case a[0] != '*':
		return resp.AppendInt(nil, min(resp.Integer(a), resp.Integer(b)))
	}
	x, y := resp.Decode(a).Elems, resp.Decode(b).Elems
	out := resp.AppendArray(nil, len(x))
	for i := range x {
		out = resp.AppendInt(out, int64(min(x[i].Int(), y[i].Int())))
	}
	return out
}
