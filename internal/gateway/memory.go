package gateway

import (
	"bytes"
	"math"
	"time"

	"github.com/sublet/sublet/internal/command"
	"github.com/sublet/sublet/internal/limit"
	"github.com/sublet/sublet/internal/resp"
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
	charge  limit.Charge
	charges []limit.Charge
	verdict limit.Verdict // for a script: whether it may add data

	size     int64 // of the key that the current command copies or extends
	sized    bool
	waiting  bool
	waitFrom time.Duration
	waitLast time.Duration
}

// sizes remembers the lengths of strings for the time between two grants. Nothing
// is evicted in that time, and what a client deletes makes room for as much.
type sizes struct {
	epoch   int64
	lengths map[string]int64
}

// gate returns the gate of the namespace whose keys the worker's request names.
func (s *session) gate() *limit.Gate { return s.ns.gate.Tenant(s.w.owner) }

// cost prices the worker's request. It reports false if the command must wait
// while the backend is asked for the size of a key.
func (s *session) cost(spec *command.Spec, args [][]byte) (limit.Cost, bool) {
	prefix := s.w.request.Plan(s.ns.scope).Prefix
	c := limit.CostOf(spec, args, len(prefix))
	if c.Move || c.Script {
		s.ns.gate.Moved()
	}
	extent, copies := limit.Extent(spec, args), spec.Syntax == command.Copy
	if extent <= smallExtent && !copies {
		c.Bytes += extent
		return c, true
	}
	key, known := prefix.Join(string(args[1])), &s.ns.sizes
	if epoch := s.ns.gate.Epoch(); known.epoch != epoch || known.lengths == nil || len(known.lengths) > maxSizes {
		*known = sizes{epoch: epoch, lengths: map[string]int64{}}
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
	case ok:
		growth := max(extent-size, 0)
		c.Bytes += growth + min(growth, 1<<20) + growth/4 // A string that grows gets room to spare.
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
		if s.size, s.sized = resp.Integer(frame), true; bytes.HasPrefix(frame, []byte("-WRONGTYPE")) {
			s.size = math.MaxInt32 // The command will fail too, and needs no room.
		} else if !whole && len(key) <= maxLabel {
			lengths[key] = s.size
		}
		return nil
	})
}

// afford admits the worker's request. If it may not run, the result is what the
// caller returns: true once it has been refused, or false if it must wait.
func (s *session) afford(spec *command.Spec, args [][]byte) (admitted, result bool) {
	if !spec.Is(command.Grows) || !s.ns.book.Gated() {
		return true, true
	}
	c, ok := s.cost(spec, args)
	if !ok {
		return false, false
	}
	s.charge, admitted, result = s.admitCost(spec, s.gate(), c)
	return admitted, result
}

func (s *session) admitCost(spec *command.Spec, gate *limit.Gate, c limit.Cost) (charge limit.Charge, admitted, result bool) {
	charge, verdict := gate.Admit(c, s.w)
	now := s.w.now
	if verdict != limit.Wait {
		s.waiting = false
	} else if !s.waiting || now-s.waitLast > time.Second {
		s.waiting, s.waitFrom = true, now
		s.charged.Delayed.Add(1)
	}
	switch s.waitLast = now; {
	case verdict == limit.Go || (verdict == limit.Tight && c.Move):
	case verdict == limit.Wait && now-s.waitFrom <= maxMemoryWait: // After that, the rest of a pipeline fails at once.
		s.parked, s.sized, s.w.needy = true, s.sized && spec.Syntax == command.Copy, append(s.w.needy, s)
		return charge, false, false
	case c.Script: // It may well only read or delete.
		if verdict != limit.Tight {
			verdict = limit.Full
		}
		s.verdict = max(s.verdict, verdict)
	case verdict == limit.Full:
		s.charged.OutOfMemory.Add(1)
		return charge, false, s.refuse(spec, errOOM)
	default:
		return charge, false, s.refuse(spec, errUnaccounted)
	}
	return charge, true, true
}

// Retry is for the books.
func (w *worker) Retry() { w.loop.Post(w.retryWrites) }

func (w *worker) retryWrites() {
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
	c.charge, c.charges, c.verdict, c.sized = limit.Charge{}, nil, limit.Go, false
}

// noteUse tells the leader what it cannot learn from the backend about the
// worker's request: that a key was read, or that a stream's groups may have grown.
func (s *session) noteUse() {
	r, ns := &s.w.request, s.ns
	switch {
	case r.Spec.Is(command.ReadOnly):
		s.noteReads()
	case r.Spec.Group == "stream" && r.Spec.Name != "xadd":
		for key := range r.Keys {
			ns.book.Hint(r.Plan(ns.scope).Prefix.Join(string(key)))
		}
	}
}

func (s *session) noteReads() {
	if ns := s.ns; ns.book.Reads.Enabled() {
		for key := range s.w.request.Keys {
			ns.book.Reads.Note(ns.name, ns.rules.Pooled, key)
		}
	}
}

// queueCost adds the worker's request to what the transaction will cost. Its
// results are those of afford.
func (s *session) queueCost(spec *command.Spec, args [][]byte) (admitted, result bool) {
	if !spec.Is(command.Grows) || !s.ns.book.Gated() {
		return true, true
	}
	c, ok := s.cost(spec, args)
	gate := s.gate()
	switch {
	case !ok:
		return false, false
	case !c.Script && !c.Move && gate.Full():
		s.charged.OutOfMemory.Add(1)
		return false, s.refuse(spec, errOOM)
	case s.tx.costs == nil:
		s.tx.costs = map[*limit.Gate]limit.Cost{}
	}
	if s.tx.moved = s.tx.moved || c.Move || c.Script; spec.Syntax != command.Copy {
		s.tx.written += c.Bytes
	}
	total := s.tx.costs[gate]
	total.Add(c)
	s.tx.costs[gate] = total
	return true, true
}

// affordQueued admits a transaction, one namespace after another.
func (s *session) affordQueued(spec *command.Spec) (admitted, result bool) {
	for gate, c := range s.tx.costs {
		c.Held = s.tx.admitted
		charge, admitted, result := s.admitCost(spec, gate, c)
		if !admitted {
			return false, result
		}
		s.charges, s.tx.admitted = append(s.charges, charge), s.tx.admitted+charge.Bytes()
		delete(s.tx.costs, gate)
	}
	return true, true
}

// pace slows a client down to its limit on ops. The command has gone out; it is
// the next that waits.
func (s *session) pace(login bool) {
	if delay := s.gate().Pace(time.Now(), login); delay > 0 {
		s.charged.Slowed.Add(1)
		s.parked = true
		time.AfterFunc(delay, func() {
			s.w.loop.Post(func() {
				s.parked = false
				s.wake()
			})
		})
	}
}
