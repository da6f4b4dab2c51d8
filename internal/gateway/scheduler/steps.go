package scheduler

import "github.com/sublet/sublet/internal/gateway/ring"

// Steps lets a namespace have one step of a key scan in flight at a time. The zero value is ready.
type Steps struct {
	current Client
	waiters ring.Queue[step]
}

type step struct {
	client Client
	send   func() (sent bool)
}

// Take has send called when the other clients' steps have had their turn. It reports false if its client has left.
func (s *Steps) Take(c Client, send func() (sent bool)) {
	*s.waiters.Push() = step{c, send}
	s.next()
}

// End notes that a client has no step in flight.
func (s *Steps) End(c Client) {
	if s.current == c {
		s.current = nil
		s.next()
	}
}

func (s *Steps) next() {
	for s.current == nil && s.waiters.Len() > 0 {
		next := *s.waiters.Front()
		s.waiters.Pop()
		s.current = next.client
		if !next.send() {
			s.current = nil
		}
	}
}
