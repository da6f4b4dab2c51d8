package gateway

import (
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"

	"github.com/sublet/sublet/internal/gateway/upstream"
)

const (
	markBits = 14
	marks    = 1<<markBits - 1
	// firstMarked is above any cursor of a lone server's own, which a client may hold from before a move.
	firstMarked = 1 << 36
)

// marksFor gives each server a mark that tells it from the others, and from itself before a move.
func marksFor(ids []string, moves int) (taken []uint16) {
	for _, id := range ids {
		mark := uint16(crc32.ChecksumIEEE(strconv.AppendInt([]byte(id), int64(moves), 10))%marks) + 1
		for slices.Contains(taken, mark) {
			mark = mark%marks + 1
		}
		taken = append(taken, mark)
	}
	return taken
}

// marksAt returns the mark of each of a place's pools.
func (ns *namespace) marksAt(at *place) []uint16 {
	ids := make([]string, len(at.All()))
	for i, pool := range at.All() {
		ids[i] = pool.Node().ID
	}
	return marksFor(ids, ns.moves)
}

// markOf returns 0 for a server that the place no longer has.
func (ns *namespace) markOf(at *place, pool *upstream.Pool) uint16 {
	if i := slices.Index(at.All(), pool); i >= 0 {
		return ns.marksAt(at)[i]
	}
	return 0
}

func shapeOf(at *place) uint32 { return crc32.ChecksumIEEE(fmt.Append(nil, at.Shape().Primaries)) | 1 }

// marked reports whether the namespace's cursors must say which server they are for.
func (ns *namespace) marked() bool { return ns.direct == nil || ns.moves > 0 }

// salt returns what a client's cursor adds to a mark. It has no room for the shape, so
// for as long as a change of that matters, it makes the mark no server's.
func (p *pass) salt() uint16 {
	if at := p.places[p.place]; p.slot < 0 && at.cluster() && !p.again && !p.last {
		return uint16(p.shape % marks)
	}
	return 0
}

// resume reads a client's cursor. One for a server that no longer has the keys starts over.
func (p *pass) resume(ns *namespace, cursor []byte) {
	n, err := strconv.ParseUint(string(cursor), 10, 64)
	p.cursor, p.node = string(cursor), ns.markOf(p.places[p.place], p.firstPool())
	begun := err == nil && n >= firstMarked && ns.marked()
	if err == nil && !begun && ns.marked() {
		p.cursor = "0"
	}
	n -= firstMarked
	if begun {
		p.position = position{node: uint16(n & marks), again: n>>markBits&1 != 0, last: n>>markBits&2 != 0, cursor: strconv.FormatUint(n>>16, 10)}
	}
	if at := p.places[p.place]; p.slot < 0 && at.cluster() {
		p.shape = shapeOf(at)
		if begun {
			p.node = (p.node+marks-1-p.salt())%marks + 1
		}
		if !slices.Contains(ns.marksAt(at), p.node) {
			p.position = position{cursor: "0", again: true} // With no salt, so that a long resharding cannot keep it from ending.
		}
	}
}

// clientCursor returns what resume reads. It is under 2^53, for JavaScript's sake, if the server's is under 2^36.
func (p *pass) clientCursor(ns *namespace) string {
	if p.done {
		return "0"
	} else if !ns.marked() {
		return p.cursor
	}
	n, _ := strconv.ParseUint(p.cursor, 10, 64)
	n = n<<16 | uint64((p.node-1+p.salt())%marks+1)
	for bit, set := range []bool{p.again, p.last} {
		if set {
			n |= 1 << (markBits + bit)
		}
	}
	return strconv.FormatUint(n+firstMarked, 10)
}
