package gateway

import (
	"sync"
	"sync/atomic"
)

const (
	// maxClientBuffer has room for a largest value on its way in and another on its way out.
	maxClientBuffer = 1280 << 20
	// maxAnonymousBuffer holds the largest request that is allowed before login.
	maxAnonymousBuffer = 512 << 10
	// maxSubscriberBacklog is Redis's own default for a subscriber's output.
	maxSubscriberBacklog = 32 << 20
	// granule is the unit in which a session's memory is counted. Ordinary
	// traffic stays under one, and never touches the budget's lock.
	granule = 64 << 10
)

// A budget bounds the memory held for all clients, across workers.
type budget struct {
	limit atomic.Int64

	mu      sync.Mutex
	total   int64
	charges map[*session]int64 // -1 for a session that is about to be dropped
}

// charge records what a session holds, and returns the sessions that must go to
// bring the total under the limit: the largest first.
func (b *budget) charge(s *session, size int64) (victims []*session) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.charges[s] < 0 {
		return nil
	}
	if b.charges == nil {
		b.charges = map[*session]int64{}
	}
	b.total += size - b.charges[s]
	b.charges[s] = size
	if size == 0 {
		delete(b.charges, s)
	}
	for b.total > b.limit.Load() {
		var largest *session
		for candidate, size := range b.charges {
			if size > b.charges[largest] {
				largest = candidate
			}
		}
		b.total -= b.charges[largest]
		b.charges[largest] = -1
		victims = append(victims, largest)
	}
	return victims
}

func (b *budget) forget(s *session) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.total -= max(b.charges[s], 0)
	delete(b.charges, s)
}

// footprint returns the memory that the gateway holds for the session.
func (s *session) footprint() int {
	return cap(s.in.buf) + s.conn.Buffered() + s.queued + s.inFlight + cap(s.partial) + s.stored + s.link.Held()
}

// Holding is for the session's spans.
func (s *session) Holding() { s.wake() }

// account enforces the limits on memory, and may close the session.
func (s *session) account() {
	size := s.footprint()
	if size/granule == s.granules || s.state == closed {
		return
	}
	if size > maxClientBuffer || (s.ns == nil && size > maxAnonymousBuffer) {
		s.drop("it is over the buffer limit for one client")
		return
	}
	s.granules, s.budgeted = size/granule, true
	for _, victim := range s.w.g.budget.charge(s, int64(s.granules)*granule) {
		drop := func() { victim.drop("it holds the most memory, and all clients together are over `buffers`") }
		if victim == s {
			drop()
		} else {
			victim.w.loop.Post(drop)
		}
	}
}
