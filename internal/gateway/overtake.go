package gateway

import "time"

// maxOpening is how long one session's run of subscriptions may keep others waiting.
const maxOpening = time.Second

// openings keeps a namespace's commands from overtaking its subscriptions.
//
// A SUBSCRIBE may have to wait for a link to be opened, or for an earlier reply,
// where on a private Redis it would take effect as it arrives. Celery, for one, relies on that: it writes
// SUBSCRIBE, does not wait, checks for its result on another connection, and then
// only listens. So the commands that arrive meanwhile wait for the confirmation.
type openings struct {
	last    int64
	serials map[*session]int64
	behind  []*session
}

// update notes whether a subscription of the session's may be waiting. Input behind
// an unconfirmed change has not been parsed, and so counts as one.
func (o *openings) update(s *session) {
	waits := s.subscribing || (s.subs != nil && len(s.subs.changing) > 0 && s.in.len() > 0)
	if s.opening && (!waits || s.w.now-s.openedAt > maxOpening) {
		o.end(s)
	}
	if !waits || s.opening {
		return
	}
	s.opening, s.openedAt = true, s.w.now
	if o.serials == nil {
		o.serials = map[*session]int64{}
	}
	o.last++
	o.serials[s] = o.last
}

func (o *openings) end(s *session) {
	if !s.opening {
		return
	}
	s.opening = false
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
