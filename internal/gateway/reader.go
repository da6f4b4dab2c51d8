package gateway

import (
	"hash/maphash"
	"slices"

	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/lua"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/redis/resp"
)

const (
	// readBytes is about what the gateway keeps for a name that a client has read, whatever its length.
	readBytes = 96
	// maxReads bounds the names that one worker keeps for all its namespaces.
	maxReads = 1 << 19
)

// A reader is what a tracking session has read, and so may have cached. It takes the place
// of the backend's tracking table, which frees a name only when that key is next written,
// and so would keep a client's misses for ever.
//
// Where the names are too many or unknown, the reader keeps none, and the client is told
// of every change in its namespace. That costs it traffic, but no hit.
type reader struct {
	s     *session
	ns    *namespace
	names map[uint64]struct{} // by hash; nil once it is told of every change
	most  int                 // names that its namespace may have on this worker
	// feeds is nil under NOLOOP. Only the backend knows who wrote, so the session's own link listens.
	feeds    []*feed
	awaited  int  // feeds that have yet to answer a PING
	caughtUp bool // they all have, for the command that waits
}

// readers finds a namespace's readers on one worker.
type readers struct {
	byName map[uint64][]*reader
	ofAll  []*reader
	names  int
}

// mayRead reports whether a command can give the client something to cache.
func mayRead(spec *command.Spec) bool { return spec.Is(command.ReadOnly) || runsScript(spec) }

func runsScript(spec *command.Spec) bool { return spec.Group == "scripting" && spec.Parent == nil }

// awaitFeeds reports whether a tracking session's command must wait for its feeds:
// the first tracked read until they listen, and PING until they have delivered the
// changes that came before it. A client that never caches thus opens no feed.
func (s *session) awaitFeeds(spec *command.Spec) bool {
	switch r := s.reader; {
	case r != nil && r.caughtUp:
		r.caughtUp = false
		return false
	case r != nil:
		return spec.Name == "ping" && s.tx == nil && r.catchUp()
	case (mayRead(spec) && s.tracking.remembers()) || (s.tx != nil && spec.Name == "client|caching" && s.tracking.optIn):
		return s.startReading().catchUp()
	}
	return false
}

func (s *session) startReading() *reader {
	r := &reader{s: s, ns: s.ns, names: map[uint64]struct{}{}, most: int(min(s.gate().Allowance()/readBytes, maxReads))}
	if !s.tracking.noLoop {
		for _, to := range s.tracking.stops {
			r.feeds = append(r.feeds, s.w.joinFeed(r, to))
		}
	}
	s.reader = r
	return r
}

// catchUp holds the session until each feed has answered a PING, and reports whether there are any.
func (r *reader) catchUp() bool {
	s := r.s
	r.awaited = len(r.feeds)
	s.held = r.awaited > 0
	for _, f := range r.feeds {
		whenOpen(f.link, func(fault upstream.Fault) {
			if fault != "" || s.reader != r { // stopReading lets the session go.
				return
			}
			r.awaited--
			if r.awaited == 0 {
				r.caughtUp, s.held = true, false
				s.wake()
			}
		})
	}
	return s.held
}

func (s *session) stopReading() {
	r := s.reader
	if r == nil {
		return
	}
	s.reader = nil
	r.forgetAll()
	r.ns.readers.ofAll = without(r.ns.readers.ofAll, r)
	for _, f := range r.feeds {
		f.leave(r)
	}
	if r.awaited > 0 {
		s.held = false
		s.wake()
	}
}

// trackRequest notes what the worker's request reads, just before it is sent.
func (s *session) trackRequest() {
	r, request := s.reader, &s.w.request
	switch {
	case r == nil:
	case request.Spec.Name == "client|caching": // In a transaction, it holds for the commands that follow.
		s.tracking.caching = s.tracking.caching || s.tracking.optIn
	case !mayRead(request.Spec) || !s.tracking.remembers():
	case runsScript(request.Spec) && r.names != nil && !s.declaresReads():
		r.hearAll()
	default:
		for key := range request.Keys {
			r.remember(key)
		}
	}
}

// outdateWritten follows the reply to a command that was just sent with the invalidations
// for what it writes. A feed's could come after the client has used its old copy again.
func (r *reader) outdateWritten(spec *command.Spec) {
	request := &r.s.w.request
	if request.Spec != spec || !spec.Is(command.Write) || r.feeds == nil || r.s.tx != nil {
		return
	}
	for key := range request.Keys {
		r.outdate(key)
	}
}

// declaresReads reports whether the script in the worker's request is known to read only the keys that it declares.
func (s *session) declaresReads() bool {
	spec, args := s.w.request.Spec, s.w.request.Args
	switch {
	case libraryScript(spec, args) != nil: // The keys that it declares change whenever the others do.
		return true
	case spec.Name == "eval" || spec.Name == "eval_ro":
		return lua.DeclaresReads(string(args[1]))
	case spec.Name == "evalsha" || spec.Name == "evalsha_ro":
		digest, _ := lua.ParseDigest(args[1])
		body, _ := s.w.g.scripts.Body(s.ns.name, digest) // One that is not there does not run.
		return lua.DeclaresReads(body)
	}
	return false
}

func (r *reader) remember(key []byte) {
	all, w := &r.ns.readers, r.s.w
	name := maphash.Bytes(w.seed, key)
	switch _, known := r.names[name]; {
	case known || r.names == nil:
	case all.names >= r.most || w.reads >= maxReads:
		r.hearAll()
	default:
		if all.byName == nil {
			all.byName = map[uint64][]*reader{}
		}
		r.names[name] = struct{}{}
		all.byName[name] = append(all.byName[name], r)
		all.names++
		w.reads++
	}
}

func (r *reader) forget(name uint64) {
	all := &r.ns.readers
	delete(r.names, name)
	all.byName[name] = without(all.byName[name], r)
	if len(all.byName[name]) == 0 {
		delete(all.byName, name)
	}
	all.names--
	r.s.w.reads--
}

func (r *reader) forgetAll() {
	for name := range r.names {
		r.forget(name)
	}
	r.names = nil
	if r.ns.readers.names == 0 { // A map does not shrink.
		r.ns.readers.byName = nil
	}
}

func (r *reader) hearAll() {
	r.forgetAll()
	r.ns.readers.ofAll = append(r.ns.readers.ofAll, r)
}

// without removes a reader from a list. It looks from the end, where changed starts.
func without(list []*reader, r *reader) []*reader {
	for i, other := range slices.Backward(list) {
		if other == r {
			return slices.Delete(list, i, i+1)
		}
	}
	return list
}

// changed tells a namespace's readers of a stored key that a feed has named. The namespace may be nil.
func (ns *namespace) changed(stored []byte) {
	if ns == nil {
		return
	}
	_, key, ok := ns.findAnywhere(stored)
	if !ok {
		return
	}
	for _, r := range slices.Backward(slices.Concat(ns.readers.ofAll, ns.readers.byName[maphash.Bytes(ns.w.seed, key)])) {
		if r.feeds != nil {
			r.outdate(key)
		}
	}
}

// outdate tells the client of a changed key, if it may have cached that.
//
// A read in flight may have run before the change or after it. If before, its reply
// must not follow the invalidation; if after, its name must still be tracked.
func (r *reader) outdate(key []byte) {
	s := r.s
	name := maphash.Bytes(s.w.seed, key)
	_, known := r.names[name]
	if s.reader != r || (!known && r.names != nil) {
		return
	}
	// Sending it behind those replies settles both. A redirected one cannot be, and one
	// from the session's own link is in order already: there the name stays.
	behind := r.feeds != nil && s.tracking.redirect == 0
	if known && (behind || s.idle()) {
		r.forget(name)
	}
	keys := resp.AppendBulk(resp.AppendArray(nil, 1), key)
	if behind && s.proto == resp.RESP3 {
		s.pushAfter(s.promptReplies(), s.invalidation(keys))
	} else {
		s.announce(keys)
	}
}

// promptReplies returns how many of the pending replies come before any that may wait for ever.
func (s *session) promptReplies() int {
	switch {
	case !s.blocked:
		return s.pending.Len()
	case s.ns.direct == nil: // See mayBeResending.
		return 0
	}
	return s.pending.Len() - 1
}
