package gateway

const maxGaps = 1024

// A gap is a reply that is not ready, though later commands have run. Their
// replies wait behind it.
type gap struct {
	filled bool
	reply  []byte
	after  []byte
}

// output gives the client bytes, behind any gaps.
func (s *session) output(data []byte) {
	if s.gaps.Len() == 0 {
		s.conn.Write(data)
		return
	}
	last := *s.gaps.Back()
	last.after, s.queued = append(last.after, data...), s.queued+len(data)
}

// openGap leaves room for the reply that is due next.
func (s *session) openGap() *gap {
	g := new(gap)
	*s.gaps.Push() = g
	return g
}

func (s *session) fillGap(g *gap, reply []byte) {
	if s.state == closed {
		return
	}
	g.filled, g.reply, s.queued = true, reply, s.queued+len(reply)
	s.account()
	if s.state == closed { // One value may fill many gaps, and is copied for each.
		return
	}
	for s.gaps.Len() > 0 && (*s.gaps.Front()).filled {
		first := *s.gaps.Front()
		s.gaps.Pop()
		s.conn.Write(first.reply)
		s.conn.Write(first.after)
		s.queued -= len(first.reply) + len(first.after)
	}
	s.wake()
}
