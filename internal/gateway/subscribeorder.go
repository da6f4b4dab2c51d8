package gateway

import (
	"time"

	"github.com/sublet/sublet/internal/gateway/ring"
)

// maxSubscribeWait is how long one session's run of subscriptions may keep others waiting.
const maxSubscribeWait = time.Second

// A subscribeOrder keeps a namespace's commands from overtaking its subscriptions.
//
// A SUBSCRIBE may have to wait for a connection to be opened, or for an earlier reply,
// where on a private Redis it would take effect as it arrives. Celery, for one, relies on that: it writes
// SUBSCRIBE, does not wait, checks for its result on another connection, and then
// only listens. So the commands that arrive meanwhile wait for the confirmation.
type subscribeOrder struct {
	last    int64
	pending map[*session]pendingSubscribe
	behind  ring.Queue[waitingCommand]
}

type pendingSubscribe struct {
	serial int64
	since  time.Duration
}

type waitingCommand struct {
	s    *session
	last int64 // of the serials that it waits for
}

// update notes whether a subscription of the session's may be waiting.
func (o *subscribeOrder) update(s *session, waiting bool) {
	p, known := o.pending[s]
	if known && (!waiting || s.thread.now-p.since > maxSubscribeWait) {
		o.end(s)
		known = false
	}
	if !waiting || known {
		return
	}
	if o.pending == nil {
		o.pending = map[*session]pendingSubscribe{}
	}
	o.last++
	o.pending[s] = pendingSubscribe{o.last, s.thread.now}
}

func (o *subscribeOrder) end(s *session) {
	delete(o.pending, s)
	oldest := o.last + 1
	for _, p := range o.pending {
		oldest = min(oldest, p.serial)
	}
	for ; o.behind.Len() > 0 && o.behind.Front().last < oldest; o.behind.Pop() {
		o.behind.Front().s.resume(waitSubscribe)
	}
}

// mustWait reports whether the session's command must. It waits once, for
// the subscriptions that are under way now, and for none that begin later.
func (o *subscribeOrder) mustWait(s *session) bool {
	if len(o.pending) == 0 || s.thisAttempt().waitedForSubscribes {
		return false
	}
	s.attempt.waitedForSubscribes = true
	*o.behind.Push() = waitingCommand{s, o.last}
	return true
}
