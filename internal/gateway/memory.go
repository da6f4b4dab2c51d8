package gateway

import (
	"bytes"
	"math"
	"time"

	"github.com/sublet/sublet/internal/limits/admission"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/redis/resp"
)

const (
	// maxMemoryWait is how long a write waits for room before it fails.
	maxMemoryWait = 5 * time.Second
	// smallExtent is the offset up to which a write is simply priced at that offset.
	smallExtent = 32 << 10
	maxSizes    = 1024

	errOOM = "OOM command not allowed when used memory > 'maxmemory'. " +
		"The namespace is at its memory limit or fair share, and its policy lets nothing more be evicted."
	errUnaccounted = "TRYAGAIN the namespace's memory cannot be accounted for right now; the command was not sent"
)

// credit is a session's dealings with the limits on memory.
type credit struct {
	// What has been admitted for the current command.
	charge  admission.Charge
	charges []admission.Charge
	bill    bill              // for a scattered command
	verdict admission.Verdict // for a script: whether it may add data

	reply expectedReply

	waiting  bool
	sized    bool
	size     int64 // of the key that the current command copies or extends, or its channel's audience
	waitFrom time.Duration
}

// sizes remembers the lengths of strings for the time between two grants. Nothing
// is evicted in that time, and what a client deletes makes room for as much.
type sizes struct {
	book    *admission.Controller
	epoch   int64
	lengths map[string]int64
}

// gate returns the gate for the memory of the keys that the worker's request names.
func (s *session) gate() *admission.Account {
	if book := s.book(); book != s.ns.book {
		return book.AccountOf(s.ns.name, s.w.owner)
	}
	return s.ns.gate.Tenant(s.w.owner)
}

// cost prices the worker's request. It reports false if the command must wait
// while the backend is asked for a size.
func (s *session) cost(spec *command.Spec, args [][]byte) (c admission.Cost, ok bool) {
	ok = true
	switch {
	case spec.Is(command.Grows):
		c, ok = s.writeCost(spec, args)
	case spec.Class == command.Channel && len(args) == 3 && len(args[2]) > smallExtent:
		c, ok = s.publishCost(spec, args)
	}
	// The backend reads a large argument into a buffer, takes another as large for the next, and keeps a
	// copy in a collection. A string takes over the first buffer.
	if size := s.w.request.Size(s.scope()); size > largeRequest && (c.Bytes > 0 || s.book().Replies.Evicts()) {
		c.Buffer += admission.Allocated(int64(size))
		if spec.Group != "string" || c.Bytes == 0 || spec.Name == "append" || spec.Name == "setrange" {
			c.Buffer += admission.Allocated(int64(size))
		}
	}
	return c, ok
}

func (s *session) writeCost(spec *command.Spec, args [][]byte) (admission.Cost, bool) {
	prefix := s.w.request.Plan(s.scope()).Prefix
	c := admission.CostOf(spec, args, prefix.Len())
	if c.Move || c.Script {
		s.gate().Moved()
	}
	extent, copies := admission.Extent(spec, args), spec.Syntax == command.Copy
	if extent <= smallExtent && !copies {
		c.Bytes += extent
		s.noteWrite(c.Least + extent)
		return c, true
	}
	key, known := prefix.Join(string(args[1])), &s.ns.sizes
	if epoch := s.gate().Epoch(); known.epoch != epoch || known.book != s.book() || known.lengths == nil || len(known.lengths) > maxSizes {
		*known = sizes{epoch: epoch, book: s.book(), lengths: map[string]int64{}}
	}
	size, ok := s.size, s.sized
	if !ok && !copies {
		size, ok = known.lengths[key]
	}
	if tx := s.tx; tx != nil && copies { // The backend knows nothing yet of what is queued.
		size = max(size, tx.copied) + tx.written
		tx.copied = max(tx.copied, size-tx.written)
	} else if tx != nil && tx.moved {
		size = 0
	}
	switch {
	case ok && copies:
		c.Bytes += size
		c.Least += size
		s.noteWrite(size)
	case ok:
		growth := max(extent-size, 0)
		c.Bytes += admission.Allocated(growth + min(growth, 1<<20)) // A string that grows gets room to spare.
		c.Least += growth
		s.noteWrite(extent)
	case s.route(len(key) > largeRequest):
		s.askSize(key, copies, known.lengths)
	}
	return c, ok
}

func (s *session) askSize(key string, whole bool, lengths map[string]int64) {
	request := resp.AppendCommand(nil, "STRLEN", key)
	if whole {
		request = resp.AppendCommand(nil, "MEMORY", "USAGE", key, "SAMPLES", "1000")
	}
	s.ask(request, 1, func(frame []byte) []byte {
		s.size, s.sized = resp.Integer(frame), true
		if bytes.HasPrefix(frame, []byte("-WRONGTYPE")) {
			s.size = math.MaxInt32 // The command will fail too, and needs no room.
		} else if !whole && len(key) <= maxLabel {
			lengths[key] = s.size
		}
		return nil
	})
}

// publishCost prices a large message, which the backend copies for each subscriber.
func (s *session) publishCost(spec *command.Spec, args [][]byte) (admission.Cost, bool) {
	counter := map[string]string{"publish": "NUMSUB", "spublish": "SHARDNUMSUB"}[spec.Name]
	if counter == "" || s.sized {
		return admission.Cost{Buffer: s.size * int64(len(args[2]))}, true
	}
	if s.route(len(args[1])+len(args[2]) > largeRequest) {
		channel := s.w.request.Plan(s.scope()).Prefix.Join(string(args[1]))
		s.ask(resp.AppendCommand(nil, "PUBSUB", counter, channel), 1, func(frame []byte) []byte {
			s.size, s.sized = 0, true
			if counts := resp.Decode(frame).Elems; len(counts) == 2 {
				s.size = int64(counts[1].Int())
			}
			return nil
		})
	}
	return admission.Cost{}, false
}

// afford admits the worker's request. If it may not run, the result is what the
// caller returns: true once it has been refused, or false if it must wait.
func (s *session) afford(spec *command.Spec, args [][]byte) (admitted, result bool) {
	if !s.book().Limited() {
		return true, true
	}
	s.noteUse()
	reply := s.expectedReply()
	if !s.awaitReplyRoom(reply) {
		return false, false
	}
	c, ok := s.cost(spec, args)
	if !ok {
		return false, false
	}
	if reply.outgrows(reply.whole) {
		buffer, ok := s.replyCost(&reply, func(visit func()) { visit() })
		if !ok {
			return false, false
		}
		c.Buffer += buffer
	}
	if c == (admission.Cost{}) {
		return true, true
	}
	s.charge, admitted, result = s.admitCost(spec, s.gate(), c)
	return admitted, result
}

func (s *session) admitCost(spec *command.Spec, gate *admission.Account, c admission.Cost) (charge admission.Charge, admitted, result bool) {
	charge, verdict := gate.Admit(c, s.w)
	if verdict == admission.Wait && !s.waiting {
		s.waiting, s.waitFrom = true, s.w.now
		s.charged.Delayed.Add(1)
	}
	if verdict == admission.Wait && s.w.now-s.waitFrom <= maxMemoryWait {
		s.parked, s.w.needy = true, append(s.w.needy, s)
		s.sized = s.sized && (spec.Syntax == command.Copy || c.Bytes == 0)
		return charge, false, false
	}
	// Once one command has waited in vain, those that came with it fail at once.
	s.waiting = verdict == admission.Wait && s.more
	switch {
	case verdict == admission.Allow || (verdict == admission.AllowShrinkOnly && c.Move):
	case c.Bytes == 0 && spec.Is(command.Write): // It deletes, which must work with room or without.
	case c.Script && (c.Buffer == 0 || verdict == admission.AllowShrinkOnly): // It may well only read or delete.
		if verdict != admission.AllowShrinkOnly {
			verdict = admission.Deny
		}
		s.verdict = max(s.verdict, verdict)
	case verdict == admission.Deny:
		s.charged.OutOfMemory.Add(1)
		return charge, false, s.refuse(spec, errOOM)
	default:
		return charge, false, s.refuse(spec, errUnaccounted)
	}
	return charge, true, true
}

// Retry is for the books.
func (w *ioThread) Retry() { w.loop.Post(w.retryWrites) }

func (w *ioThread) retryWrites() {
	for _, s := range w.needy {
		s.parked = false
		s.wake()
	}
	clear(w.needy)
	w.needy = w.needy[:0]
}

// release settles what was admitted for a command that was not sent after all.
func (c *credit) release() {
	c.charge.Settle()
	for _, charge := range c.charges {
		charge.Settle()
	}
	c.charge, c.charges, c.bill, c.verdict, c.sized, c.size = admission.Charge{}, nil, bill{}, admission.Allow, false, 0
}

// noteUse tells the leader what it cannot learn from the backend about the
// worker's request: that a key was read, or that a stream's groups may have grown.
func (s *session) noteUse() {
	switch r := &s.w.request; {
	case r.Spec.Is(command.ReadOnly | command.Opaque):
		s.noteReads()
	case r.Spec.Group == "stream" && r.Spec.Name != "xadd":
		for key := range r.Keys {
			s.book().Hint(r.Plan(s.scope()).Prefix.Join(string(key)))
		}
	}
}

func (s *session) noteReads() {
	if ns, book := s.ns, s.book(); book.Reads.Enabled() {
		for key := range s.w.request.Keys {
			book.Reads.Note(ns.name, ns.rules.Pooled, key)
		}
	}
}

// queueCost adds the worker's request to what the transaction will cost. Its
// results are those of afford.
func (s *session) queueCost(spec *command.Spec, args [][]byte) (admitted, result bool) {
	if !s.book().Limited() {
		return true, true
	}
	c, ok := s.cost(spec, args)
	if !ok {
		return false, false
	}
	reply := s.expectedReply()
	s.tx.reply.add(reply)
	if reply.whole > 0 {
		s.tx.reader = s.gate()
	}
	if c == (admission.Cost{}) {
		return true, true
	}
	gate := s.gate()
	if c.Bytes > 0 && !c.Script && !c.Move && gate.Full() {
		s.charged.OutOfMemory.Add(1)
		return false, s.refuse(spec, errOOM)
	}
	s.tx.moved = s.tx.moved || c.Move || c.Script
	if spec.Syntax != command.Copy {
		s.tx.written += c.Bytes
	}
	s.tx.add(gate, c)
	return true, true
}

// affordReplies adds the room for a transaction's reply to its bill. It reports false if EXEC must wait.
func (s *session) affordReplies() bool {
	tx := s.tx
	buffer, ok := s.replyCost(&tx.reply, func(visit func()) {
		s.eachQueued(func(*handler, *command.Spec, [][]byte) { visit() })
	})
	if buffer > 0 {
		tx.add(tx.reader, admission.Cost{Buffer: buffer})
		tx.reply.whole = 0
	}
	return ok
}

// A bill is the costs of something that writes through several gates.
type bill struct {
	costs    map[*admission.Account]admission.Cost // those not yet admitted
	admitted int64
}

func (b *bill) add(gate *admission.Account, c admission.Cost) {
	if b.costs == nil {
		b.costs = map[*admission.Account]admission.Cost{}
	}
	total := b.costs[gate]
	total.Add(c)
	b.costs[gate] = total
}

// affordAll admits a bill, one gate after another.
func (s *session) affordAll(spec *command.Spec, b *bill) (admitted, result bool) {
	for gate, c := range b.costs {
		c.Held = b.admitted
		charge, admitted, result := s.admitCost(spec, gate, c)
		if !admitted {
			return false, result
		}
		s.charges, b.admitted = append(s.charges, charge), b.admitted+charge.Bytes()
		delete(b.costs, gate)
	}
	return true, true
}
