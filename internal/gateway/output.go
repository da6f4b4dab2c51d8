package gateway

import (
	"time"

	"github.com/sublet/sublet/internal/gateway/ring"
	"github.com/sublet/sublet/internal/gateway/scheduler"
	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/limits/admission"
	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/internal/telemetry/counter"
)

// A shared connection is never paused for one client, so whatever a session has
// asked for must be taken in. These bound what it can ask for. The window opens
// by one for each reply, and closes when replies turn out to be large.
const (
	firstWindow = 8
	usualWindow = 128
	windowBytes = 8 << 20 // of replies, if they are like the last
	maxInFlight = 1 << 20 // bytes of commands
	maxBacklog  = 1 << 20 // bytes of output that the client has not read
	// While a pipeline of small replies waits for the window, that opens to deepWindow, so that the backend has one half
	// while the thread has the other. It gains one more for each windowPer of the round trip, up to maxWindow.
	deepWindow, maxWindow = 2 * usualWindow, 1024
	windowPer             = time.Microsecond
	// maxSubscriberBacklog is Redis's own default for a subscriber's output.
	maxSubscriberBacklog = 32 << 20
)

const replyOK = "+OK\r\n"

type replyMode uint8

// The modes of CLIENT REPLY.
const (
	repliesOn replyMode = iota
	repliesOff
	skipNext
)

// An output gives a client its replies in the order of its commands, whether the
// backend or the gateway makes them. It receives the backend's.
type output struct {
	s *session

	// Of the command that is being answered, for as long as that takes.
	counters *counter.Set
	muted    bool // its reply is dropped
	more     bool // input came behind it

	gone     bool // nothing can leave any more
	pending  ring.Queue[pending]
	deferred ring.Queue[*deferredReply]
	window   int // the most entries that pending may have
	inFlight int // bytes of the commands in pending
	queued   int // bytes that wait behind pending or deferred replies

	// Of the value that is arriving.
	streaming bool   // it is passed on as it comes
	begun     bool   // the client has the start of the oldest pending reply
	partial   []byte // its start, if it is needed whole
	hits      hitCounter
}

// lentQueues are the space for one pending command, which a session that does not pipeline has only while it waits.
type lentQueues []ring.Queue[pending]

func (l *lentQueues) take() (q ring.Queue[pending]) {
	if last := len(*l) - 1; last >= 0 {
		q, *l = (*l)[last], (*l)[:last]
	}
	return q
}

func (l *lentQueues) takeBack(q *ring.Queue[pending]) {
	if q.Cap() == 1 {
		*l = append(*l, *q)
		*q = ring.Queue[pending]{}
	}
}

// A pending is a command whose reply the backend owes.
type pending struct {
	replyHandler

	results *execResults // for EXEC, how to handle each element of the last reply
	// What is set aside for it.
	charge  admission.Charge
	charges []admission.Charge
	reply   expectedReply
	shard   *scheduler.ShardLoad
	load    int

	timing      timing
	measurement *measurement
	muted       bool
	blocks      bool
	more        bool // it came in one piece with the next command
	strayed     bool // see backendConns.Strayed
	exclusive   bool // the session is suspended until it is complete
	shrinksOnly bool // its namespace is full, so a script's OOM is the gateway's doing
	size        int  // of the command
	got         int  // bytes of the reply so far
	replies     int
	// after holds the gateway's own replies to the commands that came next.
	after []byte
}

func (o *output) begin(counters *counter.Set, muted, more bool) {
	o.counters, o.muted, o.more = counters, muted, more
}

func (o *output) empty() bool      { return o.pending.Len() == 0 && o.deferred.Len() == 0 }
func (o *output) backlogged() bool { return o.s.conn.Buffered()+o.queued >= maxBacklog }

// hasRoom reports whether the session may ask for another reply.
func (o *output) hasRoom() bool {
	return o.pending.Len() < o.window && o.deferred.Len() < maxDeferred && o.inFlight < maxInFlight && !o.backlogged()
}

// expect notes that a command of so many bytes has been sent.
func (o *output) expect(route upstream.Route, size int) *pending {
	if o.pending.Cap() == 0 {
		o.pending = o.s.thread.lent.take()
	}
	p := o.pending.Push()
	p.counters, p.muted, p.more = o.counters, o.muted, o.more
	p.size, p.replies = size, 1
	p.shard = o.s.ns.loadOf(route)
	p.weigh(p.shard.Weigh(size))
	o.inFlight += size
	return p
}

// suspendUntil keeps later commands from running until a pending one is complete.
func (o *output) suspendUntil(p *pending) {
	p.exclusive = true
	o.s.suspend(waitCommand)
}

// weigh changes a command's load.
func (p *pending) weigh(change int) {
	p.load += change
	p.shard.Add(change)
}

// retire gives back what was set aside for a command.
func (p *pending) retire() {
	p.measurement.retire()
	p.charge.Settle()
	settleAll(p.charges)
	p.shard.Add(-p.load)
	p.reply.release()
}

// discard is for a session that has closed.
func (o *output) discard() {
	for ; o.pending.Len() > 0; o.pending.Pop() {
		o.pending.Front().retire()
	}
	o.partial, o.pending = nil, ring.Queue[pending]{}
}

// reply gives the gateway's own reply to the current command, in its turn.
func (o *output) reply(frame []byte) {
	if resp.IsError(frame) {
		o.s.countError(nil, frame)
		if upstream.IsFault(frame) && o.counters != nil {
			o.countFailure(o.counters, frame)
		}
	}
	if o.muted {
		return
	}
	if o.counters != nil {
		o.counters.BytesOut.Add(uint64(len(frame)))
	}
	o.writeAfter(o.pending.Len(), frame)
}

// replyText is reply for a frame that is a constant.
func (o *output) replyText(frame string) {
	t := o.s.thread
	o.reply(t.keep(append(t.scratch, frame...)))
}

// replyError is reply for an error, whose text starts with its code.
func (o *output) replyError(text string) {
	t := o.s.thread
	o.reply(t.keep(resp.AppendError(t.scratch, text)))
}

// push gives the client a frame that it did not ask for, behind so many of the pending replies.
func (o *output) push(replies int, frame []byte) {
	s := o.s
	if s.conn.Buffered()+o.queued > maxSubscriberBacklog {
		s.drop("it is a subscriber that has fallen 32 MiB behind")
		return
	}
	s.ns.counters.BytesOut.Add(uint64(len(frame)))
	s.ns.counters.Stir()
	if o.begun { // It must not land inside a reply.
		replies = max(replies, 1)
	}
	o.writeAfter(replies, frame)
	s.memory.enforce()
}

func (o *output) writeAfter(replies int, frame []byte) {
	if replies == 0 {
		o.write(frame)
		return
	}
	p := o.pending.At(replies - 1)
	p.after = append(p.after, frame...)
	o.queued += len(frame)
}

// Reply is for the backend connections.
func (o *output) Reply(part []byte, last bool) {
	s := o.s
	if s.state == closed {
		return
	}
	p := o.pending.Front()
	if p.blocks { // Its tenant may have been forgotten meanwhile.
		p.counters = p.counters.Current()
	}
	if p.timing.weight != 0 {
		p.sampleReply(s.thread.gateway.counters.Sampler(), part, last)
	}
	p.got += len(part)
	if p.results != nil && p.replies == 1 && p.results.takes(part) {
		p.results.relay(o, part, last)
	} else {
		o.relay(&p.replyHandler, part, last)
	}
	if s.state == closed {
		return
	}
	if last {
		o.complete()
	}
	if s.in.len() > 0 || s.backend.dedicated != nil || s.in.ended || s.state != serving || s.thread.draining {
		s.wake()
	}
	s.memory.enforce()
}

// Unanswered is for the backend connections.
func (o *output) Unanswered(fault upstream.Fault) {
	switch s := o.s; {
	case s.state == closed:
	case o.begun:
		o.countFailure(o.pending.Front().counters, []byte(fault))
		s.drop("the backend failed in the middle of a reply")
	default:
		p := o.pending.Front()
		o.partial, o.streaming, p.results = nil, false, nil
		p.muted = p.muted || (p.blocks && s.in.ended) // The session itself hung up.
		o.Reply([]byte(fault), true)
	}
}

// Holding is for a multi-connection, whose waiting replies count as the session's memory.
func (o *output) Holding() { o.s.wake() }

// adjustWindow takes in the size of a reply.
func (o *output) adjustWindow(size int) {
	if o.window < usualWindow || (!o.s.in.starved && o.window < o.widestWindow()) {
		o.window++
	}
	if size > windowBytes/maxWindow {
		o.window = min(o.window, max(windowBytes/size, 1))
	}
}

func (o *output) widestWindow() int {
	return min(deepWindow+int(o.s.serverInfo().RoundTrip/windowPer), maxWindow)
}

// narrow takes back what a deep pipeline was given. One that goes on earns it again in a few round trips.
func (o *output) narrow() {
	o.window = min(o.window, usualWindow)
	o.pending.Trim(usualWindow)
}

// complete ends one reply to the oldest pending command.
func (o *output) complete() {
	s, p := o.s, o.pending.Front()
	o.adjustWindow(p.got)
	if p.onReply == nil {
		p.shard.NoteReply(p.got)
	}
	p.reply.got += int64(p.got)
	p.got, o.begun = 0, false
	p.replies--
	if p.replies > 0 {
		return
	}
	if p.exclusive {
		s.resume(waitCommand)
	}
	if p.blocks {
		s.backend.unblocked()
	}
	if p.after != nil {
		o.write(p.after)
		o.queued -= len(p.after)
	}
	o.inFlight -= p.size
	p.retire()
	// Shards answer a pipeline at different moments. Like Redis, give its replies in one write.
	s.conn.Gather(p.more && s.backend.current == s.backend.multi && o.pending.Len() > 1)
	strayed := p.strayed
	o.pending.Pop()
	if o.pending.Len() == 0 {
		s.resume(waitReplies)
		s.thread.lent.takeBack(&o.pending)
	}
	if strayed {
		s.tracking.invalidateAll()
	}
}
