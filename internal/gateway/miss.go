package gateway

import (
	"slices"
	"time"

	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/shield"
	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/internal/telemetry/counter"
)

// A key that another connection is loading is polled at a tenth of the time
// waited so far, within these.
const minPoll, maxPoll = 2 * time.Millisecond, 50 * time.Millisecond

// A miss is a read of a shielded key that has yet to be answered. The session's
// later commands run meanwhile: the fill that it waits for may be among them.
type miss struct {
	s        *session
	ns       *namespace // the session may have another, or none, before the last question is answered
	key      *shield.Key
	route    upstream.Route
	counters *counter.Set
	reply    *deferredReply
	deadline time.Time

	op    shield.Op
	value []byte        // for Refresh: the reply, unless this reader gets the lease
	left  time.Duration // and its TTL

	uncounted bool // it has left no record, and so is not among the unfilled
	asking    bool
	frame     []byte
	queue     *waitQueue
	// behind are the misses that had joined the queue when this one's question went
	// out. A value that it finds is not too old for them.
	behind []*miss
}

// A waitQueue is the misses of one thread that wait for one key. Only the first polls.
type waitQueue struct {
	thread *ioThread
	stored string
	misses []*miss
	since  time.Time
	timer  *time.Timer
}

func (m *miss) begin() {
	m.reply, m.deadline = m.s.out.deferReply(), time.Now().Add(m.key.Rule.MaxWait)
	m.s.shield.misses = append(m.s.shield.misses, m)
	if m.route.Pools.Shape().Shifting { // Its question may have to wait for a migration or a failover.
		time.AfterFunc(m.key.Rule.MaxWait+maxPoll, func() { m.s.thread.loop.Post(m.abandon) })
	}
	m.ask()
}

// abandon answers without the backend. A miss is always safe.
func (m *miss) abandon() {
	if m.op == shield.Refresh {
		m.answer(m.value)
	}
	m.answer(m.s.proto.AppendNull(nil))
}

func (m *miss) ask() {
	var more [][]byte
	m.asking = true
	if m.op == shield.Refresh {
		more = append(more, milliseconds(m.left))
	}
	s, request := m.s, m.key.Command(m.op, m.s.client.id, more...)
	conn := aside(m.route, s.proto)
	conn.Send(append(conn.Reserve(m, m.ns, false, len(request)), request...), 1)
}

// Unanswered is for the connections.
func (m *miss) Unanswered(fault upstream.Fault) {
	m.frame = nil
	m.Reply([]byte(fault), true)
}

// Reply is for the connections.
func (m *miss) Reply(part []byte, last bool) {
	m.frame = append(m.frame, part...)
	if !last {
		return
	}
	frame, behind := m.frame, m.behind
	m.frame, m.behind, m.asking = nil, nil, false
	switch result := resp.Integer(frame); {
	case frame[0] == '$':
		for _, other := range append(behind, m) {
			other.answer(frame)
		}
	case frame[0] == ':' && result != shield.Wait:
		m.load(result == shield.Leased)
	case m.op == shield.Refresh:
		m.answer(m.value)
	case frame[0] != ':': // A miss is always safe.
		m.answer(m.s.proto.AppendNull(nil))
	case m.op == shield.GiveUp: // It was told to while this question was out.
		m.ask()
	case !m.reply.filled:
		m.wait()
	}
	if q := m.queue; q != nil {
		q.schedule(resp.Integer(frame) == shield.Unleased)
	}
}

// load answers with a miss, on which the client will load the key.
func (m *miss) load(leased bool) {
	s := m.s
	m.count(true)
	if leased {
		if s.shield.leases == nil || len(s.shield.leases) == maxLeases {
			s.shield.leases = map[string]*miss{}
		}
		s.shield.leases[m.key.Stored] = m
		if s.state == closed || s.ns != m.ns {
			s.shield.releaseLeases()
		}
		// The client cannot hear of its lease until its earlier reads are answered,
		// and those may be waiting for a client that waits for this one.
		for _, earlier := range s.shield.misses[:max(slices.Index(s.shield.misses, m), 0)] {
			earlier.giveUp()
		}
	}
	m.answer(s.proto.AppendNull(nil))
}

func (m *miss) giveUp() {
	if m.op == shield.Claim {
		m.op = shield.GiveUp
		if !m.asking {
			m.ask()
		}
	}
}

func (m *miss) answer(frame []byte) {
	if m.reply.filled {
		return
	}
	m.reply.filled = true
	if !resp.IsNull(frame) {
		m.count(false)
	}
	countLookup(m.counters, frame)
	m.counters.BytesOut.Add(uint64(len(frame)))
	m.s.shield.misses = slices.DeleteFunc(m.s.shield.misses, func(other *miss) bool { return other == m })
	m.s.out.fill(m.reply, frame)
}

func (m *miss) count(unfilled bool) {
	if m.uncounted && unfilled {
		m.ns.countMisses(m.key, 1)
	} else if !m.uncounted && !unfilled {
		m.ns.countMisses(m.key, -1)
	}
	m.uncounted = !unfilled
}

func (m *miss) wait() {
	m.count(false)
	if t := m.s.thread; m.queue == nil {
		m.queue = t.shield.waits[m.key.Stored]
		if m.queue == nil {
			m.queue = &waitQueue{thread: t, stored: m.key.Stored, since: time.Now()}
			t.shield.waits[m.key.Stored] = m.queue
		}
		m.queue.misses = append(m.queue.misses, m)
		m.counters.ShieldWaits.Add(1)
	}
}

// schedule sets the next poll, unless it is set.
func (q *waitQueue) schedule(atOnce bool) {
	pause := min(max(time.Since(q.since)/10, minPoll), maxPoll)
	if len(q.misses) > 0 {
		pause = min(pause, max(time.Until(q.misses[0].deadline), time.Millisecond))
	}
	if atOnce {
		pause = 0
	}
	if q.timer == nil {
		q.timer = time.AfterFunc(pause, func() { q.thread.loop.Post(q.poll) })
	}
}

func (t *threadShield) pollNow(stored string) {
	if q := t.waits[stored]; q != nil && q.timer != nil && q.timer.Stop() {
		q.poll()
	}
}

func (q *waitQueue) poll() {
	q.timer = nil
	q.misses = slices.DeleteFunc(q.misses, func(m *miss) bool { return m.reply.filled || m.s.state == closed })
	if len(q.misses) == 0 {
		if q.thread.shield.waits[q.stored] == q {
			delete(q.thread.shield.waits, q.stored)
		}
		return
	}
	now := time.Now()
	for _, m := range q.misses {
		if !now.Before(m.deadline) {
			m.giveUp()
		}
	}
	if first := q.misses[0]; !first.asking {
		// Those with a question of their own out get their answers from that.
		first.behind = slices.DeleteFunc(slices.Clone(q.misses[1:]), func(m *miss) bool { return m.asking })
		first.ask()
	}
	q.schedule(false)
}
