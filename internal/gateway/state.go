package gateway

const (
	// nameBytes is about what the backend keeps for a watched key or a subscription, beyond its name.
	nameBytes = 128
	// A namespace's connections may have the backend keep 1/statePart of its memory
	// limit, or of the backend's, and at least minState.
	statePart = 16
	minState  = 1 << 20

	errTooMuchState = "OOM the namespace's watched keys, subscriptions and blocked commands take too much of the backend's memory"
)

// backendState is the memory that the backend keeps for a session's own link. No
// ledger sees it, so without a bound it would come out of the neighbours' shares.
type backendState struct {
	watchedBytes, subscribedBytes, blockedBytes int
	counted                                     int // its part of namespace.state
}

func stateOf(names [][]byte) (size int) {
	for _, name := range names {
		size += len(name) + nameBytes
	}
	return size
}

// mayKeep reports whether the backend may be made to keep so much more.
func (s *session) mayKeep(size int) bool {
	size += s.ns.state
	if size <= minState {
		return true
	}
	bound := s.usage().Limit
	return bound == 0 || int64(size) <= bound/statePart
}

// countState brings the namespace's total up to date.
func (s *session) countState() {
	if !s.watching {
		s.watchedBytes = 0
	}
	if s.subs == nil {
		s.subscribedBytes = 0
	}
	if !s.blocked {
		s.blockedBytes = 0
	}
	now := s.watchedBytes + s.subscribedBytes + s.blockedBytes
	if s.state == closed {
		now = 0
	}
	if now != s.counted {
		s.ns.state, s.counted = s.ns.state+now-s.counted, now
	}
}
