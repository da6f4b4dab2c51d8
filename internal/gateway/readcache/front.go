package readcache

import (
	"slices"

	"github.com/sublet/sublet/internal/gateway/ring"
	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/redis/resp"
)

// A form is the commands that the cache can answer.
type form uint8

const (
	forwarded form = iota
	get
	mget
	ttlAndGet // the shield's PTTL and GET of one key
)

// A read is the commands of one Send, or one of the cache's own.
type read struct {
	receiver upstream.Receiver // nil if nobody waits for it any more
	then     func(frame []byte)
	replies  int // that are still due
	size     int // in reads.requests
	keys     int // in reads.hits
	slot     int // of a barrier
	form     form
	proto    resp.Proto
	barrier  bool
}

// reads are what has been given to a server's fronts, and the cache's own commands, in order.
type reads struct {
	queue ring.Queue[read]
	hits  ring.Queue[*entry] // those of the reads that are not sent; nil for a key that never exists
	// requests has the bytes of the clients' reads, each of which may yet have to be sent.
	requests []byte
	oldest   int // where the first starts
	sender   upstream.Receiver

	frame   []byte // the start of a reply to the cache's own command
	nulls   nullConverter
	scratch []byte
	frames  [][]byte
}

// A front takes the reads of one protocol's clients for a server.
type front struct {
	server *server
	proto  resp.Proto
}

// Reserve is for upstream.Conn.
func (f *front) Reserve(sender upstream.Receiver, size int) []byte {
	s := f.server
	s.sender = sender
	if len(s.requests)+size > cap(s.requests) {
		if s.oldest >= len(s.requests)/2 {
			s.requests, s.oldest = s.requests[:copy(s.requests, s.requests[s.oldest:])], 0
		}
		s.requests = slices.Grow(s.requests, size)
	}
	return s.requests[len(s.requests):]
}

// Send is for upstream.Conn. It never calls the sender before it returns.
func (f *front) Send(appended []byte, replies int) {
	s := f.server
	s.requests = s.requests[:len(s.requests)+len(appended)]
	form, keys := s.lookUp(appended, replies)
	s.cache.lastHit = s
	if form == forwarded {
		s.cache.lastHit = nil
		s.forward(appended, replies)
	}
	r := s.queue.Push()
	r.receiver, r.replies, r.size, r.keys, r.form, r.proto = s.sender, replies, len(appended), keys, form, f.proto
}

func (s *server) forward(commands []byte, replies int) {
	s.conn.Send(append(s.conn.Reserve(s, nil, true, len(commands)), commands...), replies)
}

// lookUp adds the entries that answer some commands to s.hits, and sends their barrier. Or else it adds none.
func (s *server) lookUp(commands []byte, replies int) (f form, keys int) {
	n, words := resp.Elements(commands)
	name, words, _ := resp.CutBulk(words)
	switch {
	case replies == 1 && resp.IsKeyword(name, "get"):
		f = get
	case replies == 1 && resp.IsKeyword(name, "mget"):
		f = mget
	case replies == 2 && string(name) == "PTTL":
		f = ttlAndGet
	default:
		return forwarded, 0
	}
	var first *entry
	for ; keys < n-1; keys++ {
		var key []byte
		key, words, _ = resp.CutBulk(words)
		e := s.entries[string(key)]
		if keys == 0 {
			first = e
		}
		*s.hits.Push() = e
		hit := s.mayAnswer(e) && e.slot == first.slot
		if !hit && (e != nil || keys == 0 || keys < n-2 || !s.cache.absent(key)) {
			s.miss(keys+1, words)
			return forwarded, 0
		}
	}
	s.confirm(first.slot)
	return f, keys
}

func (s *server) mayAnswer(e *entry) bool { return e.filled() && s.cache.now-e.touched < s.touchEvery }

// A Hit is a read that the cache will answer, unless its keys change first.
type Hit struct{ server *server }

// A RunReceiver can take the replies to a run of GETs together.
type RunReceiver interface {
	// ReplyRun delivers whole replies, each a string. The bytes are valid only during the call.
	ReplyRun(frames [][]byte)
}

// Extend adds the GET of one more stored key to a hit that is a GET, if that is a hit too, and returns the size of its
// reply or else 0. Nothing may have been sent in between, and the sender must be a RunReceiver.
func (h Hit) Extend(key []byte) (size int) {
	s := h.server
	e := s.entries[string(key)]
	if !s.mayAnswer(e) || e.slot != s.lastSlot {
		return 0
	}
	*s.hits.Push() = e
	r := s.queue.Back()
	r.keys++
	r.replies++
	return len(e.frame)
}

// miss takes back the entries of a read that must be sent, and notes that the server will see them, and the rest of its keys, in use.
func (s *server) miss(found int, rest []byte) {
	for range found {
		(*s.hits.Back()).touch()
		s.hits.PopBack()
	}
	for key, rest, ok := resp.CutBulk(rest); ok; key, rest, ok = resp.CutBulk(rest) {
		s.entries[string(key)].touch()
	}
}

func (e *entry) touch() {
	if e != nil {
		e.touched = e.server.cache.now
	}
}
