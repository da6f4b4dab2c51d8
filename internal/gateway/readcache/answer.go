package readcache

import (
	"time"

	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/redis/resp"
)

const (
	// gatherUpTo is how much of the reply to an MGET is put together before it is passed on.
	gatherUpTo = 32 << 10
	// maxSpare is the most space for requests that is kept while there are none.
	maxSpare = 256 << 10
)

// Reply is for the connection. The read at the front of the queue is never a hit.
func (s *server) Reply(part []byte, last bool) {
	front := s.queue.Front()
	if last {
		front.replies--
	}
	r := *front
	if r.replies == 0 {
		s.pop()
	}
	switch {
	case r.receiver != nil && r.proto == resp.RESP2:
		s.nulls.relay(r.receiver, part, last)
	case r.receiver != nil:
		r.receiver.Reply(part, last)
	case r.then != nil || r.barrier:
		s.takeOwn(&r, part, last)
	}
	if r.replies == 0 {
		s.answerHits()
	}
}

func (s *server) takeOwn(r *read, part []byte, last bool) {
	if !last || s.frame != nil {
		s.frame = append(s.frame, part...)
		part = s.frame
	}
	if !last {
		return
	}
	s.frame = nil
	if r.barrier {
		s.passBarrier(r.slot, part)
	} else {
		r.then(part)
	}
}

func (s *server) pop() {
	s.oldest += s.queue.Front().size
	s.queue.Pop()
	if s.oldest == len(s.requests) {
		s.requests, s.oldest = s.requests[:0], 0
		if cap(s.requests) > maxSpare {
			s.requests = nil
		}
	}
}

// answerHits answers the hits at the front of the queue. Their barriers have come back, and so have all earlier reads.
func (s *server) answerHits() {
	if s.queue.Len() == 0 || s.queue.Front().form == forwarded {
		return
	}
	now := time.Since(s.cache.start)
	for s.queue.Len() > 0 && s.queue.Front().form != forwarded {
		r := s.queue.Front()
		if r.receiver != nil && !s.stand(0, r.keys, now) {
			s.sendOutdated(now)
			r = s.queue.Front()
		}
		receiver, f, keys, proto := r.receiver, r.form, r.keys, r.proto
		s.pop()
		if receiver != nil {
			s.answer(receiver, f, keys, proto, now)
		}
		for range keys {
			s.hits.Pop()
		}
	}
}

// stand reports whether so many entries of s.hits, from the one given, still have their values.
func (s *server) stand(from, keys int, now time.Duration) bool {
	for i := from; i < from+keys; i++ {
		e := *s.hits.At(i)
		if e.filled() && e.mayHaveExpired(now) {
			e.dropValue()
		}
		if e != nil && !e.filled() {
			return false
		}
	}
	return true
}

// sendOutdated sends the reads that are hits no longer. So that no client sees an older
// state after a newer, its later reads are sent again behind them, and what they had found is dropped.
func (s *server) sendOutdated(now time.Duration) {
	late := map[upstream.Receiver]bool{}
	from, at := 0, s.oldest
	for i := range s.queue.Len() {
		r := *s.queue.At(i)
		if r.receiver != nil && (late[r.receiver] || !s.stand(from, r.keys, now)) {
			late[r.receiver] = true
			s.queue.At(i).receiver = nil
			start := len(s.requests)
			s.requests = append(s.requests, s.requests[at:at+r.size]...)
			for more := 1; r.form == get && more < r.keys; more++ {
				s.requests = resp.AppendCommand(s.requests, "GET", (*s.hits.At(from + more)).key)
			}
			s.forward(s.requests[start:], r.replies)
			*s.queue.Push() = read{receiver: r.receiver, replies: r.replies, size: len(s.requests) - start, proto: r.proto}
		}
		from += r.keys
		at += r.size
	}
}

// answer gives a receiver the values at the front of s.hits.
func (s *server) answer(to upstream.Receiver, f form, keys int, proto resp.Proto, now time.Duration) {
	first := *s.hits.Front()
	if f == get && keys > 1 {
		s.answerRun(to, keys)
		return
	}
	first.tenant.app.hits.Add(1)
	if f == ttlAndGet {
		s.scratch = resp.AppendInt(s.scratch[:0], first.ttlAt(now))
		to.Reply(s.scratch, true)
	}
	if f != mget {
		to.Reply(s.take(first), true)
		return
	}
	out := resp.AppendArray(s.scratch[:0], keys)
	for i := range keys {
		if len(out) > gatherUpTo {
			to.Reply(out, false)
			out = out[:0]
		}
		if e := *s.hits.At(i); e != nil {
			out = append(out, s.take(e)...)
		} else {
			out = proto.AppendNull(out)
		}
	}
	s.scratch = out
	to.Reply(out, true)
}

// take counts a hit, and returns its reply.
func (s *server) take(e *entry) []byte {
	e.hits++
	s.cache.payoff.noteHit(len(e.frame))
	return e.frame
}

func (s *server) answerRun(to upstream.Receiver, keys int) {
	(*s.hits.Front()).tenant.app.hits.Add(uint64(keys))
	s.frames = s.frames[:0]
	for i := range keys {
		s.frames = append(s.frames, s.take(*s.hits.At(i)))
	}
	if run, ok := to.(RunReceiver); ok {
		run.ReplyRun(s.frames)
	}
	clear(s.frames)
}
