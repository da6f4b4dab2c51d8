package gateway

import (
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/sublet/sublet/internal/gateway/ring"
	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/limits/admission"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/redis/resp"
)

// A reply takes the backend's memory until it has been sent, and a backend that is nearly full
// would evict keys for that. So commands wait here while too many bytes of replies may be on their way.

// leastReads is how many reads of ordinary keys may always be in flight, however many keys each names.
const leastReads = 8

// replyRooms are one worker's for one server. Reads of large keys have their own, and hold up no others.
type replyRooms struct{ ordinary, large replyRoom }

// A replyRoom lets commands go, in the order in which they came, while their replies fit a bound.
type replyRoom struct {
	w               *ioThread
	replies         *admission.Replies
	bound, inFlight int64
	line            ring.Queue[waitingRead]
	called          *session
	woken           bool
}

type waitingRead struct {
	s    *session
	size int64
}

// An expectedReply is about the most that a command's reply can be.
type expectedReply struct {
	room *replyRoom // nil if it needs none
	size int64
	// whole is the most that it can have of keys that it gives whole.
	whole int64
	// The reply is noted for the large key and the kind of command, unless that is 0.
	key  admission.KeyID
	kind uint64
	got  int64
}

// add makes e the reply of a transaction with one more command.
func (e *expectedReply) add(other expectedReply) {
	if other.room != nil && (e.room == nil || other.size > e.size) {
		e.room, e.key, e.kind = other.room, other.key, other.kind
	}
	e.size += other.size
	e.whole += other.whole
}

// outgrows reports whether so large a reply could make the backend evict, even with no other in flight.
// Room must then be made for it, as for a write.
func (e *expectedReply) outgrows(size int64) bool {
	return e.room != nil && e.room.replies.Evicts() && size > 2*e.room.replies.Room()
}

// replyCost returns what must be made room for, of a reply to the requests that each visits. What is known of keys may be
// out of date, so it first asks the backend for their sizes, and reports false while the command must wait for that.
func (s *session) replyCost(e *expectedReply, each func(visit func())) (buffer int64, ok bool) {
	switch {
	case !e.outgrows(e.whole):
		return 0, true
	case s.sized && e.outgrows(s.size):
		return min(s.size, e.whole), true
	case s.sized:
		return 0, true
	}
	var request []byte
	count, aim := 0, s.aim
	each(func() {
		if s.expectedReply().whole == 0 {
			return
		}
		aim = upstream.Route{Pools: s.aim.Pools, Slot: s.aim.Slot, Traits: upstream.Reads | upstream.Fragile}
		s.w.request.StoredKeys(s.scope(), &s.w.name, func(stored []byte) {
			request = resp.AppendCommand(request, []byte("MEMORY"), []byte("USAGE"), stored)
			count++
		})
	})
	if count == 0 {
		return 0, true
	}
	s.size, s.aim = 0, aim
	s.ask(request, count, func(frame []byte) []byte {
		s.size += resp.Integer(frame)
		count--
		s.sized = count == 0
		return nil
	})
	return 0, false
}

// replyTrack returns the current command's track, with what it knows of replies.
func (s *session) replyTrack() *track {
	t, book := s.track(), s.book()
	if t.book == book {
		return t
	}
	rooms := s.w.replyRooms[book]
	if rooms == nil {
		rooms = &replyRooms{replyRoom{w: s.w, replies: &book.Replies}, replyRoom{w: s.w, replies: &book.Replies}}
		s.w.replyRooms[book] = rooms
	}
	t.book, t.replies, t.rooms = book, book.Replies.App(s.ns.name.AppName()), rooms
	return t
}

func (w *ioThread) pruneReplyRooms() {
	for book := range w.replyRooms {
		used := false
		for _, t := range w.sites {
			used = used || slices.Contains(t.books, book)
		}
		if !used {
			delete(w.replyRooms, book)
		}
	}
}

func (s *session) idOf(key []byte) admission.KeyID {
	tenant := []byte(s.ns.name.Tenant)
	if owner, rest, ok := keyspace.CutTenant(key); ok && s.ns.tenanted {
		tenant, key = owner, rest
	}
	return admission.IDOf(s.ns.name, tenant, key)
}

// noteWrite notes the size of what the worker's request stores, since a read of it may come before the leader has seen it.
func (s *session) noteWrite(size int64) {
	t, r := s.replyTrack(), &s.w.request
	if t.book.Replies.Room() == 0 {
		return
	}
	if r.Spec.Syntax != command.Copy {
		size /= int64(max(r.CountKeys(), 1))
	}
	if t.replies.NoteWrite(size) {
		for key := range r.Keys {
			t.book.Replies.NoteLarge(s.idOf(key), size)
		}
	}
}

// expectedReply weighs the reply to the worker's request.
func (s *session) expectedReply() (e expectedReply) {
	r := &s.w.request
	if !r.Spec.Is(command.Returns) || r.Blocks {
		return e
	}
	t := s.replyTrack()
	bound := t.book.Replies.Room() / int64(len(s.w.g.threads))
	if bound == 0 {
		return e
	}
	ordinary := t.replies.Ordinary() * int64(max(r.CountKeys(), 1))
	e.room, e.size = &t.rooms.ordinary, min(ordinary, bound/leastReads)
	if givesStrings(r.Spec) {
		e.whole = ordinary
	}
	if t.replies.HasLarge() {
		s.weighLargeKeys(&e, t)
	}
	e.room.bound = bound
	return e
}

func (s *session) weighLargeKeys(e *expectedReply, t *track) {
	r, replies := &s.w.request, &t.book.Replies
	kind := replyKind(r.Spec, r.Args)
	for key := range r.Keys {
		id := s.idOf(key)
		size, seen := replies.Expect(id, kind)
		if size == 0 {
			continue
		}
		if kind == 0 || seen {
			e.whole += size
		}
		if !seen || size >= replies.LargeFrom() {
			e.room = &t.rooms.large
		}
		if e.kind == 0 || !seen {
			e.key, e.kind = id, kind
		}
		e.size += size
	}
}

func givesStrings(spec *command.Spec) bool {
	return spec.Is(command.Lookup|command.LookupEach) && spec.Group == "string"
}

// replyKind tells apart the commands whose replies, on one key, differ much in size. It is 0 for those that give a whole string.
func replyKind(spec *command.Spec, args [][]byte) uint64 {
	switch {
	case givesStrings(spec):
		return 0
	case spec.Group == "scripting":
		return xxhash.Sum64(args[1]) | 1
	}
	kind := 2 * uint64(spec.ID+1)
	for _, arg := range args[2:min(len(args), 6)] {
		if text := string(arg); text == "-1" || text == "+" || text == "+inf" || text == "inf" { // A range that goes to the end.
			return kind + 1
		}
	}
	return kind
}

// awaitReplyRoom reports whether the current command may go, and otherwise puts the session in line.
func (s *session) awaitReplyRoom(e expectedReply) bool {
	r := e.room
	// An app that has nothing in flight does not wait behind the others' ordinary reads.
	if r == nil || ((r.line.Len() == 0 || r.called == s) && r.fits(e.size)) || (e.size < r.replies.LargeFrom() && *s.track().busy == 0) {
		s.reply = e
		return true
	}
	s.parked = true
	*r.line.Push() = waitingRead{s, e.size}
	r.callNext()
	return false
}

// takeReplyRoom has the command that was just sent hold what it waited for.
func (s *session) takeReplyRoom(p *pending) {
	if s.reply.room != nil {
		p.reply, s.reply.room = s.reply, nil
		p.reply.room.inFlight += p.reply.size
	}
}

func (e *expectedReply) release() {
	r := e.room
	if r == nil {
		return
	}
	if e.kind != 0 && e.got > 0 {
		r.replies.Saw(e.key, e.kind, e.got)
	}
	r.inFlight -= e.size
	r.callNext()
}

func (r *replyRoom) fits(size int64) bool { return r.inFlight == 0 || r.inFlight+size <= r.bound }

func (r *replyRoom) mayCall() bool { return r.line.Len() > 0 && r.fits(r.line.Front().size) }

func (r *replyRoom) callNext() {
	if !r.woken && r.mayCall() {
		r.woken = true
		r.w.loop.Defer(r)
	}
}

// Run is for the loop.
func (r *replyRoom) Run() {
	for r.mayCall() {
		r.called = r.line.Front().s
		r.line.Pop()
		r.called.parked = false
		r.called.Run()
	}
	r.called, r.woken = nil, false
}
