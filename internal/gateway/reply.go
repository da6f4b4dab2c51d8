package gateway

import (
	"github.com/sublet/sublet/internal/command"
	"github.com/sublet/sublet/internal/meter"
	"github.com/sublet/sublet/internal/resp"
	"github.com/sublet/sublet/internal/rewrite"
	"github.com/sublet/sublet/internal/upstream"
)

// The shared link is never paused for one client, so whatever a session has
// asked for must be taken in. These bound what it can ask for. The window opens
// by one for each reply, and closes when replies turn out to be large.
const (
	firstWindow = 8
	maxWindow   = 128
	windowBytes = 8 << 20 // of replies, if they are like the last
	maxInFlight = 1 << 20 // bytes of commands
	maxBacklog  = 1 << 20 // bytes of output that the client has not read
)

const replyOK = "+OK\r\n"

// A pending is a command whose reply the backend owes.
type pending struct {
	plan     rewrite.Plan
	counters *meter.Counters
	lookup   command.Flags
	muted    bool
	blocks   bool
	size     int // of the command
	got      int // bytes of the reply so far
	replies  int
	// then, if set, is given each whole reply in place of the plan, and returns
	// what the client gets, if anything. A Fault arrives as an error reply.
	then func(frame []byte) []byte
	// after holds the gateway's own replies to the commands that came next.
	after []byte
}

// expect notes that the current command was sent.
func (s *session) expect(size int) *pending {
	p := s.pending.Push()
	p.counters, p.muted, p.size, p.replies = s.charged, s.muted, size, 1
	s.inFlight += size
	return p
}

func (s *session) backlogged() bool { return s.conn.Buffered()+s.queued >= maxBacklog }

// answer gives the gateway's own reply to the current command, in its turn.
func (s *session) answer(frame []byte) {
	if s.muted {
		return
	}
	if s.charged != nil {
		s.charged.BytesOut.Add(uint64(len(frame)))
	}
	if s.pending.Len() == 0 {
		s.conn.Write(frame)
		return
	}
	p := s.pending.Back()
	p.after = append(p.after, frame...)
	s.queued += len(frame)
}

// say answers with a frame that is a constant.
func (s *session) say(frame string) { s.answer(s.w.keep(append(s.w.out, frame...))) }

// fail answers with an error, whose text starts with its code.
func (s *session) fail(text string) { s.answer(s.w.keep(resp.AppendError(s.w.out, text))) }

// Reply is for the links.
func (s *session) Reply(part []byte, last bool) {
	if s.state == closed {
		return
	}
	p := s.pending.Front()
	if p.got == 0 && p.then == nil && p.lookup != command.LookupEach && p.plan.Keeps(part) {
		s.streaming = true
		countLookups(p.counters, p.lookup, part)
	}
	p.got += len(part)
	switch {
	case s.streaming:
		s.emit(p, part)
	case !last || s.partial != nil:
		s.partial = append(s.partial, part...)
		part = s.partial
	}
	if last {
		s.complete(part)
	}
	if s.in.len() > 0 || s.own != nil || s.eof || s.state != serving || s.w.draining {
		s.wake()
	}
	s.account()
}

// complete ends the oldest reply. Unless it was streamed, frame is all of it.
func (s *session) complete(frame []byte) {
	p := s.pending.Front()
	if s.window < maxWindow {
		s.window++
	}
	if p.got > windowBytes/maxWindow {
		s.window = min(s.window, max(windowBytes/p.got, 1))
	}
	s.partial, p.got = nil, 0
	switch {
	case s.streaming:
		s.streaming = false
	case p.then == nil:
		countLookups(p.counters, p.lookup, frame)
		s.emit(p, s.w.keep(p.plan.Append(s.w.out, frame)))
	default:
		out := p.then(frame)
		if s.state == closed {
			return
		}
		p = s.pending.Front() // It may have asked for more, and so moved the queue.
		s.emit(p, out)
	}
	if p.replies--; p.replies > 0 {
		return
	}
	if p.blocks {
		s.unblocked()
	}
	if p.after != nil {
		s.conn.Write(p.after)
		s.queued -= len(p.after)
	}
	s.inFlight -= p.size
	s.pending.Pop()
}

func (s *session) emit(p *pending, data []byte) {
	if !p.muted && len(data) > 0 {
		p.counters.BytesOut.Add(uint64(len(data)))
		s.conn.Write(data)
	}
}

// Unanswered is for the links.
func (s *session) Unanswered(fault upstream.Fault) {
	switch {
	case s.state == closed:
	case s.streaming && !s.pending.Front().muted:
		s.drop("the backend failed in the middle of a reply")
	default:
		p := s.pending.Front()
		s.partial, s.streaming, p.got = nil, false, 0
		p.muted = p.muted || (p.blocks && s.eof) // The session itself hung up.
		s.Reply([]byte(fault), true)
	}
}

// countLookups counts the hits and misses in a reply. For one lookup, the
// reply's first line is enough.
func countLookups(counters *meter.Counters, lookup command.Flags, frame []byte) {
	switch {
	case lookup == 0 || resp.IsError(frame):
	case lookup == command.LookupEach:
		for _, values := resp.Elements(frame); len(values) > 0; {
			frame, values = resp.Cut(values)
			countLookups(counters, command.Lookup, frame)
		}
	case resp.IsNull(frame):
		counters.Misses.Add(1)
	default:
		counters.Hits.Add(1)
	}
}
