package gateway

import (
	"bytes"
	"slices"

	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/redis/hashslot"
	"github.com/sublet/sublet/internal/redis/resp"
)

// wait runs WAIT or WAITAOF. They cover the writes of their own connection, and
// the session's were made on others: one more write, which follows them all in
// the replication stream, makes the answer true of those too. With several
// servers, the answer is the least of theirs.
func (s *session) wait(_ *command.Spec, args [][]byte) bool {
	if s.eof {
		s.quit()
		return true
	}
	if s.mayBeResending() || !s.route(true) {
		return false
	}
	stops := slices.DeleteFunc(s.ns.reach(false), func(to stop) bool { return to.pool.Slot() < 0 && to.at.space.Wide() && to.at.cluster() })
	var least []byte
	left := len(stops)
	for _, to := range stops {
		fenceKey := keyspace.Record("fence")
		s.aim = to.at.aimAt(upstream.Apart)
		if to.at.cluster() {
			if to.at.space.Wide() {
				s.aim.Slot = to.pool.Slot()
			}
			fenceKey += ":" + hashslot.Tag(s.aim.Slot)
		}
		var fence []byte
		s.ask(resp.AppendCommand(resp.AppendCommand(nil, "SET", fenceKey, "", "PX", "1"), args...), 2, func(frame []byte) []byte {
			if fence == nil {
				fence = bytes.Clone(frame)
				return nil
			} else if resp.IsError(fence) && !resp.IsError(frame) {
				frame = fence
			}
			least, left = lesser(least, frame), left-1
			if left > 0 {
				return nil
			}
			return least
		})
	}
	s.block()
	return true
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
