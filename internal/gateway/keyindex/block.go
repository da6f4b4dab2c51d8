package keyindex

import (
	"encoding/binary"
	"math/bits"
	"slices"
)

// usualName is a length that few names exceed.
const usualName = 128

// A block has the names from one position up to the next block's. They are sorted, and each
// is stored as how many bytes it shares with the one before, the length of the rest, and that rest.
type block struct {
	first Position
	count int
	data  []byte
}

// An entry is one name of a block, which takes the bytes from start to end.
type entry struct {
	start, end int
	shared     int
	rest       []byte
}

func (b *block) entryAt(start int) entry {
	if shared, length := b.data[start], b.data[start+1]; shared|length < 0x80 { // Most numbers take one byte.
		end := start + 2 + int(length)
		return entry{start, end, int(shared), b.data[start+2 : end]}
	}
	shared, n := binary.Uvarint(b.data[start:])
	length, m := binary.Uvarint(b.data[start+n:])
	end := start + n + m + int(length)
	return entry{start, end, int(shared), b.data[start+n+m : end]}
}

func appendEntry(dst []byte, shared int, rest []byte) []byte {
	dst = binary.AppendUvarint(dst, uint64(shared))
	dst = binary.AppendUvarint(dst, uint64(len(rest)))
	return append(dst, rest...)
}

func commonLength(a, b []byte) (n int) {
	for ; n+8 <= len(a) && n+8 <= len(b); n += 8 {
		if differ := binary.LittleEndian.Uint64(a[n:]) ^ binary.LittleEndian.Uint64(b[n:]); differ != 0 {
			return n + bits.TrailingZeros64(differ)/8
		}
	}
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}

// seek returns the first entry that is not before a name, which is empty if there is none,
// and how many bytes the name shares with the entry before that.
func (b *block) seek(name []byte) (e entry, shared int, found bool) {
	for at := 0; at < len(b.data); at = e.end {
		// Most entries share more than the name does, and so are before it. This passes the short ones quickly.
		for data := b.data; at+1 < len(data) && int(data[at]) > shared && data[at]|data[at+1] < 0x80; {
			at += 2 + int(data[at+1])
		}
		if at == len(b.data) {
			break
		}
		e = b.entryAt(at)
		if e.shared > shared {
			continue
		}
		if e.shared < shared {
			return e, shared, false
		}
		rest := name[shared:]
		n := commonLength(e.rest, rest)
		if n == len(rest) || (n < len(e.rest) && e.rest[n] > rest[n]) {
			return e, shared, n == len(e.rest)
		}
		shared += n
	}
	return entry{start: len(b.data), end: len(b.data)}, shared, false
}

func (b *block) add(name []byte) {
	next, shared, found := b.seek(name)
	if found {
		return
	}
	var space [usualName]byte
	entries := appendEntry(space[:0], shared, name[shared:])
	if next.end > next.start {
		more := commonLength(next.rest, name[next.shared:])
		entries = appendEntry(entries, next.shared+more, next.rest[more:])
	}
	b.replace(next.start, next.end, entries)
	b.count++
}

// A blockBuilder makes a block of names that come in order.
type blockBuilder struct {
	block

	last []byte
}

func (b *blockBuilder) add(name []byte) {
	shared := commonLength(b.last, name)
	b.data = appendEntry(b.data, shared, name[shared:])
	b.last = append(b.last[:0], name...)
	b.count++
}

func (b *block) remove(name []byte) {
	e, _, found := b.seek(name)
	if !found {
		return
	}
	var entries []byte
	end := e.end
	if end < len(b.data) {
		next := b.entryAt(end)
		shared := min(e.shared, next.shared)
		entries = appendEntry(nil, shared, slices.Concat(name[shared:next.shared], next.rest))
		end = next.end
	}
	b.replace(e.start, end, entries)
	b.count--
}

// replace keeps the spare room far smaller than append would.
func (b *block) replace(start, end int, entries []byte) {
	size := len(b.data) - (end - start) + len(entries)
	if size <= cap(b.data) && size >= cap(b.data)/2 {
		b.data = slices.Replace(b.data, start, end, entries...)
		return
	}
	data := slices.Grow([]byte(nil), size+size/16)
	data = append(data, b.data[:start]...)
	data = append(data, entries...)
	b.data = append(data, b.data[end:]...)
}

// names visits each name, which is valid only during its visit.
func (b *block) names(yield func(name []byte) bool) {
	name := make([]byte, 0, usualName)
	for at := 0; at < len(b.data); {
		e := b.entryAt(at)
		name = append(name[:e.shared], e.rest...)
		if !yield(name) {
			return
		}
		at = e.end
	}
}
