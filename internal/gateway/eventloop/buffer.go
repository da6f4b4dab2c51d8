package eventloop

import "math/bits"

const (
	minChunkBits = 9
	maxChunkBits = 17
	// spareBytes bounds the free chunks of each size that a loop keeps.
	spareBytes = 4 << 20
)

// A chunk holds bytes that wait to be written: data[sent:].
type chunk struct {
	data []byte
	sent int
	next *chunk
}

// A pool keeps a loop's free chunks by size, so that a connection holds memory
// only while it has something to write, and steady traffic allocates nothing.
type pool struct {
	free  [maxChunkBits + 1]*chunk
	count [maxChunkBits + 1]int
}

func (p *pool) get(size int) *chunk {
	class := max(bits.Len(uint(size-1)), minChunkBits)
	if class > maxChunkBits {
		return &chunk{data: make([]byte, 0, size)}
	}
	c := p.free[class]
	if c == nil {
		return &chunk{data: make([]byte, 0, 1<<class)}
	}
	p.free[class], c.next = c.next, nil
	p.count[class]--
	return c
}

func (p *pool) put(c *chunk) {
	class := bits.Len(uint(cap(c.data) - 1))
	if class > maxChunkBits || p.count[class]<<class >= spareBytes {
		return
	}
	c.data, c.sent, c.next = c.data[:0], 0, p.free[class]
	p.free[class] = c
	p.count[class]++
}

// A buffer is a queue of bytes to write.
type buffer struct {
	head, tail *chunk
	size       int
}

// reserve returns the last chunk, with room for n more bytes. Chunks grow with
// the queue, so a long one is written in few system calls.
func (b *buffer) reserve(p *pool, n int) *chunk {
	if b.tail != nil && cap(b.tail.data)-len(b.tail.data) >= n {
		return b.tail
	}
	c := p.get(max(n, min(4*b.size, 1<<maxChunkBits), 1))
	if b.tail == nil {
		b.head = c
	} else {
		b.tail.next = c
	}
	b.tail = c
	return c
}

func (b *buffer) write(p *pool, data []byte) {
	for len(data) > 0 {
		c := b.tail
		if c == nil || len(c.data) == cap(c.data) {
			c = b.reserve(p, min(len(data), 1<<maxChunkBits))
		}
		n := min(len(data), cap(c.data)-len(c.data))
		c.data = append(c.data, data[:n]...)
		data = data[n:]
		b.size += n
	}
}

// consume drops n bytes from the front.
func (b *buffer) consume(p *pool, n int) {
	b.size -= n
	for c := b.head; c != nil; c = b.head {
		if left := len(c.data) - c.sent; n < left {
			c.sent += n
			return
		}
		n -= len(c.data) - c.sent
		b.head = c.next
		p.put(c)
	}
	b.tail = nil
}
