package scheduler

import "github.com/sublet/sublet/internal/gateway/ring"

// A ReplyRoom lets commands go, in the order in which they came, while their replies fit a bound.
// A reply takes the backend's memory until it has been sent, and one that is nearly full would evict keys for that.
type ReplyRoom struct {
	loop            Loop
	bound, inFlight int64
	waiters         ring.Queue[waitingReply]
	called          Client
	woken           bool
}

type waitingReply struct {
	client Client
	size   int64
}

// NewReplyRoom returns an empty room.
func (s *Scheduler) NewReplyRoom() *ReplyRoom { return &ReplyRoom{loop: s.loop} }

// Admit reports whether a command with a reply of that size may go now, under the bound
// that holds from now on. If not, its client is given a turn later. One may always go alone.
func (r *ReplyRoom) Admit(c Client, size, bound int64) bool {
	r.bound = bound
	if (r.waiters.Len() == 0 || r.called == c) && r.fits(size) {
		return true
	}
	*r.waiters.Push() = waitingReply{c, size}
	r.callNext()
	return false
}

// Add changes the bytes of the replies that are due.
func (r *ReplyRoom) Add(size int64) {
	r.inFlight += size
	if size < 0 {
		r.callNext()
	}
}

func (r *ReplyRoom) fits(size int64) bool { return r.inFlight == 0 || r.inFlight+size <= r.bound }

func (r *ReplyRoom) mayCall() bool { return r.waiters.Len() > 0 && r.fits(r.waiters.Front().size) }

func (r *ReplyRoom) callNext() {
	if !r.woken && r.mayCall() {
		r.woken = true
		r.loop.Defer(r)
	}
}

// Run is for the loop.
func (r *ReplyRoom) Run() {
	for r.mayCall() {
		r.called = r.waiters.Front().client
		r.waiters.Pop()
		r.called.TakeTurn()
	}
	r.called, r.woken = nil, false
}
