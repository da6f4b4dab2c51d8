package gateway

import (
	"time"
)

const (
	// maxClientBuffer has room for a largest value on its way in and another on its way out.
	maxClientBuffer = 1280 << 20
	// maxAnonymousBuffer holds the largest request that is allowed before login.
	maxAnonymousBuffer = 512 << 10
	// granule is the unit in which a session's memory is counted. Ordinary
	// traffic stays under one, and never touches the budget's lock.
	granule = 64 << 10

	// nameBytes is about what the backend keeps for a watched key or a subscription, beyond its name.
	nameBytes = 128
	// A namespace's connections may have the backend keep 1/statePart of its memory
	// limit, or of the backend's, and at least minState.
	statePart = 16
	minState  = 1 << 20

	errTooMuchState = "OOM the namespace's watched keys, subscriptions and blocked commands take too much of the backend's memory"
)

// memoryUse bounds what a session takes of the gateway's memory, and of the backend's for its connection.
type memoryUse struct {
	s *session

	// In the backend. No ledger sees it, so without a bound it would come out of the neighbours' shares.
	watched, subscribed, blocked int
	counted                      int // its part of namespace.backendState

	// In the gateway.
	stored   int // for a transaction, subscriptions and a key scan
	granules int // of the whole footprint, as the budget has it
	budgeted bool

	// Since when its writes have been waiting for room, if they are.
	waiting   bool
	waitBegan time.Duration
}

// footprint returns the memory that the gateway holds for the session.
func (m *memoryUse) footprint() int {
	s := m.s
	return cap(s.in.buf) + s.conn.Buffered() + s.out.queued + s.out.inFlight + cap(s.out.partial) + m.stored + s.backend.current.Held()
}

// enforce applies the limits on the footprint, and may close the session.
func (m *memoryUse) enforce() {
	s, size := m.s, m.footprint()
	if size/granule == m.granules || s.state == closed {
		return
	}
	if size > maxClientBuffer || (s.ns == nil && size > maxAnonymousBuffer) {
		s.drop("it is over the buffer limit for one client")
		return
	}
	m.granules, m.budgeted = size/granule, true
	for _, victim := range s.thread.gateway.budget.Set(s, int64(m.granules)*granule) {
		drop := func() { victim.drop("it holds the most memory, and all clients together are over `buffers`") }
		if victim == s {
			drop()
		} else {
			victim.thread.loop.Post(drop)
		}
	}
}

// release is for a session that has closed.
func (m *memoryUse) release() {
	m.countBackendState()
	if m.budgeted {
		m.s.thread.gateway.budget.Forget(m.s)
	}
}

// stateOf returns what the backend keeps for watching some keys, or subscribing to some channels.
func stateOf(names [][]byte) (size int) {
	for _, name := range names {
		size += len(name) + nameBytes
	}
	return size
}

// mayKeep reports whether the backend may be made to keep so much more.
func (m *memoryUse) mayKeep(size int) bool {
	size += m.s.ns.backendState
	if size <= minState {
		return true
	}
	bound := m.s.ns.usage().Limit
	return bound == 0 || int64(size) <= bound/statePart
}

// countBackendState brings the namespace's total up to date.
func (m *memoryUse) countBackendState() {
	s := m.s
	if !s.watch.active {
		m.watched = 0
	}
	if !s.pubsub.active() {
		m.subscribed = 0
	}
	if !s.blocked() {
		m.blocked = 0
	}
	now := m.watched + m.subscribed + m.blocked
	if s.state == closed {
		now = 0
	}
	if now != m.counted {
		s.ns.backendState += now - m.counted
		m.counted = now
	}
}
