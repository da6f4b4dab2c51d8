package gateway

// openings keeps a namespace's commands from overtaking its subscriptions.
//
// A first SUBSCRIBE has to wait for a link to be opened, where on a private Redis
// it would take effect as it arrives. Celery, for one, relies on that: it writes
// SUBSCRIBE, does not wait, checks for its result on another connection, and then
// only listens. So the commands that arrive meanwhile wait for the confirmation.
type openings struct {
	last    int64
	serials map[*session]int64
	behind  []*session
}

func (o *openings) begin(s *session) {
	if o.serials == nil {
		o.serials = map[*session]int64{}
	}
	o.last++
	o.serials[s] = o.last
}

func (o *openings) end(s *session) {
	if _, ok := o.serials[s]; !ok {
		return
	}
	delete(o.serials, s)
	oldest := o.last + 1
	for _, serial := range o.serials {
		oldest = min(oldest, serial)
	}
	for len(o.behind) > 0 && o.behind[0].behind < oldest {
		next := o.behind[0]
		o.behind[0], o.behind = nil, o.behind[1:]
		next.parked = false
		next.wake()
	}
}

// overtakes reports whether the session's command must wait. It waits once, for
// the subscriptions that are under way now, and for none that begin later.
func (o *openings) overtakes(s *session) bool {
	if len(o.serials) == 0 || s.behind != 0 {
		return false
	}
	s.behind, s.parked, o.behind = o.last, true, append(o.behind, s)
	return true
}
