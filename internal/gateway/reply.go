package gateway

import (
	"slices"

	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/limits/admission"
	"github.com/sublet/sublet/internal/namespace/rewrite"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/internal/telemetry/counter"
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

// A treatment says what happens to one value from the backend.
type treatment struct {
	plan     rewrite.Plan
	lookup   command.Flags
	counters *counter.Set
	// then, if set, is given the whole value in place of the plan, and returns
	// what the client gets, if anything. A Fault arrives as an error reply.
	then func(frame []byte) []byte
	// onlyErrors lets any other value pass by then.
	onlyErrors bool
}

// A pending is a command whose reply the backend owes.
type pending struct {
	treatment

	results *results // for EXEC, how to treat each element of the last reply
	charge  admission.Charge
	charges []admission.Charge // for a transaction
	reply   expectedReply
	timing  timing
	track   *track
	load    int
	muted   bool
	blocks  bool
	more    bool // it came in one piece with the next command
	strayed bool // see Strayed
	holds   bool // the session is held until it is complete
	size    int  // of the command
	got     int  // bytes of the reply so far
	replies int
	// after holds the gateway's own replies to the commands that came next.
	after []byte
}

// expect notes that the current command was sent.
func (s *session) expect(size int) *pending {
	p := s.pending.Push()
	p.counters, p.muted, p.more, p.size, p.replies = s.charged, s.muted, s.more, size, 1
	p.track, p.load = s.track(), 1+size>>10+s.ns.replyLoad
	s.inFlight += size
	p.track.add(p.load)
	return p
}

// expectWrite is expect for the command that the session's charges are for.
func (s *session) expectWrite(size int) *pending {
	p := s.expect(size)
	p.charge, p.charges, s.charge, s.charges = s.charge, s.charges, admission.Charge{}, nil
	s.takeReplyRoom(p)
	return p
}

// weigh changes the load of the last command sent.
func (s *session) weigh(change int) {
	p := s.pending.Back()
	p.load += change
	p.track.add(change)
}

// retire gives back what a command held while it was in flight.
func (s *session) retire(p *pending) {
	p.charge.Settle()
	for _, charge := range p.charges {
		charge.Settle()
	}
	p.track.add(-p.load)
	p.reply.release()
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
		s.output(frame)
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
	if p.timing.weight != 0 {
		s.timeReply(p, part, last)
	}
	p.got += len(part)
	if p.results != nil && p.replies == 1 && p.results.takes(part) {
		s.relayResults(p.results, part, last)
	} else {
		s.relay(&p.treatment, part, last)
	}
	if s.state == closed {
		return
	}
	if last {
		s.complete()
	}
	if s.in.len() > 0 || s.own != nil || s.eof || s.state != serving || s.w.draining {
		s.wake()
	}
	s.account()
}

// relay passes on the next part of a value. Most values go out as they arrive.
func (s *session) relay(t *treatment, part []byte, last bool) {
	if !s.streaming && s.partial == nil {
		s.streaming, s.tally = (t.then == nil || t.onlyErrors) && t.plan.Keeps(part), tally{}
	}
	if s.streaming {
		s.streaming = !last
		if t.lookup != 0 {
			s.tally.count(t, part)
		}
		s.emit(part)
		return
	}
	if !last || s.partial != nil {
		if cap(s.partial)-len(s.partial) < len(part) {
			s.partial = slices.Grow(s.partial, max(len(part), len(s.partial)/2))
		}
		s.partial = append(s.partial, part...)
		part = s.partial
	}
	if !last {
		return
	}
	s.partial = nil
	if t.then != nil {
		s.emit(t.then(part))
	} else {
		s.emit(s.w.keep(t.plan.Append(s.w.out, part)))
	}
}

// emit gives the client part of the oldest pending reply.
func (s *session) emit(data []byte) {
	if s.state == closed || len(data) == 0 {
		return
	}
	if p := s.pending.Front(); !p.muted {
		p.counters.BytesOut.Add(uint64(len(data)))
		s.output(data)
		s.begun = true
	}
}

// complete ends the oldest pending reply.
func (s *session) complete() {
	p := s.pending.Front()
	if s.window < maxWindow {
		s.window++
	}
	if p.got > windowBytes/maxWindow {
		s.window = min(s.window, max(windowBytes/p.got, 1))
	}
	if p.then == nil {
		ns := p.track.ns
		ns.replyLoad = (ns.replyLoad + p.got>>10) / 2
	}
	p.reply.got += int64(p.got)
	p.got, s.begun = 0, false
	p.replies--
	if p.replies > 0 {
		return
	}
	if p.holds {
		s.held = false
	}
	if p.blocks {
		s.unblocked()
	}
	if p.after != nil {
		s.output(p.after)
		s.queued -= len(p.after)
	}
	s.inFlight -= p.size
	s.retire(p)
	// Shards answer a pipeline at different moments. Like Redis, give its replies in one write.
	s.conn.Gather(p.more && s.link == s.span && s.pending.Len() > 1)
	strayed := p.strayed
	s.pending.Pop()
	s.stalled = s.stalled && s.pending.Len() > 0
	if strayed {
		s.invalidateAll()
	}
}

// Unanswered is for the links.
func (s *session) Unanswered(fault upstream.Fault) {
	switch {
	case s.state == closed:
	case s.begun:
		s.drop("the backend failed in the middle of a reply")
	default:
		p := s.pending.Front()
		s.partial, s.streaming, p.results = nil, false, nil
		p.muted = p.muted || (p.blocks && s.eof) // The session itself hung up.
		s.Reply([]byte(fault), true)
	}
}

// A tally counts the hits and misses in a value as its parts pass.
type tally struct {
	scanner resp.Scanner
	opened  bool // the value's first line has passed
	inside  bool // and so has that of the current element
}

func (c *tally) count(t *treatment, part []byte) {
	first := !c.opened
	c.opened = true
	switch {
	case t.lookup == command.LookupEach && first:
		_, part = resp.Elements(part)
	case t.lookup == command.LookupEntry && first && part[0] == '*':
		t.counters.Misses.Add(1)
	case first:
		countLookup(t.counters, part)
	}
	for t.lookup == command.LookupEach && len(part) > 0 {
		if !c.inside {
			countLookup(t.counters, part)
		}
		n, done, _ := c.scanner.Scan(part)
		if n == 0 { // It is not the list that was due.
			return
		}
		part, c.inside = part[n:], !done
	}
}

func countLookup(counters *counter.Set, line []byte) {
	if resp.IsNull(line) {
		counters.Misses.Add(1)
	} else {
		counters.Hits.Add(1)
	}
}
