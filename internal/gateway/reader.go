package gateway

import (
	"hash/maphash"
	"slices"
	"strings"

	"github.com/sublet/sublet/internal/gateway/routing"
	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/lua"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/redis/resp"
)

const (
	// readBytes is about what the gateway keeps for a name that a client has read, whatever its length.
	readBytes = 96
	// maxReads bounds the names that one thread keeps for all its namespaces.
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
	most  int                 // names that its namespace may have on this thread
	// feeds is nil under NOLOOP. Only the backend knows who wrote, so the session's dedicated connection listens.
	feeds    []*feed
	awaited  int  // feeds that have yet to answer a PING
	caughtUp bool // they all have, for the command that waits
}

// readers finds a namespace's readers on one thread.
type readers struct {
	byName map[uint64][]*reader
	ofAll  []*reader
	names  int
}

// mayRead reports whether a command can give the client something to cache.
func mayRead(spec *command.Spec) bool { return spec.Is(command.ReadOnly) || routing.RunsLua(spec) }

// feedsReady reports false if a command must wait for the session's feeds:
// the first tracked read until they listen, and PING until they have delivered the
// changes that came before it. A client that never caches thus opens no feed.
func (t *tracking) feedsReady(c *call) bool {
	switch r, spec := t.reader, c.spec; {
	case r != nil && r.caughtUp:
		r.caughtUp = false
	case r != nil:
		return spec.Name != "ping" || c.queued || !r.catchUp()
	case (mayRead(spec) && t.mode.remembers()) || (c.queued && spec.Name == "client|caching" && t.mode.optIn):
		return !t.startReading().catchUp()
	}
	return true
}

func (t *tracking) startReading() *reader {
	s := t.s
	r := &reader{s: s, ns: s.ns, names: map[uint64]struct{}{}, most: int(min(s.ns.homeAccount().Allowance()/readBytes, maxReads))}
	if !t.mode.noLoop {
		for _, to := range t.mode.servers {
			r.feeds = append(r.feeds, s.thread.joinFeed(r, to))
		}
	}
	t.reader = r
	return r
}

// catchUp resumes the session when each feed has answered a PING, and reports whether there are any.
func (r *reader) catchUp() bool {
	r.awaited = len(r.feeds)
	for _, f := range r.feeds {
		whenAnswered(f.conn, func(fault upstream.Fault) {
			if fault != "" || r.s.tracking.reader != r { // stopReading lets the session go.
				return
			}
			r.awaited--
			if r.awaited == 0 {
				r.caughtUp = true
				r.s.resume(waitFeed)
			}
		})
	}
	return len(r.feeds) > 0
}

func (t *tracking) stopReading() {
	r := t.reader
	if r == nil {
		return
	}
	t.reader = nil
	r.forgetAll()
	r.ns.readers.ofAll = without(r.ns.readers.ofAll, r)
	for _, f := range r.feeds {
		f.leave(r)
	}
	t.s.resume(waitFeed)
}

// noteRequest notes what a command reads, just before it is sent.
func (t *tracking) noteRequest(c *call) {
	switch r := t.reader; {
	case r == nil:
	case c.spec.Name == "client|caching": // In a transaction, it holds for the commands that follow.
		t.mode.caching = t.mode.caching || t.mode.optIn
	case !mayRead(c.spec) || !t.mode.remembers():
	case routing.RunsLua(c.spec) && r.names != nil && !c.declaresReads():
		r.hearAll()
	default:
		for key := range c.request.Keys {
			r.remember(key)
		}
	}
}

// afterCommand ends the effect of CLIENT CACHING. It also follows the reply to a write with the
// invalidations for that: a feed's could come after the client has used its old copy again.
func (t *tracking) afterCommand(c *call, sent bool) {
	if t.s.tx != nil {
		return
	}
	if c.spec == nil || !strings.HasPrefix(c.spec.Name, "client|") {
		t.mode.caching = false
	}
	if r := t.reader; r != nil && r.feeds != nil && sent && c.parsed && c.spec.Is(command.Write) {
		for key := range c.request.Keys {
			r.outdate(key)
		}
	}
}

// declaresReads reports whether the command's script is known to read only the keys that it declares.
func (c *call) declaresReads() bool {
	switch name := c.spec.Name; {
	case c.libraryScript != nil: // The keys that it declares change whenever the others do.
		return true
	case name == "eval" || name == "eval_ro":
		return lua.DeclaresReads(string(c.args[1]))
	case name == "evalsha" || name == "evalsha_ro":
		digest, _ := lua.ParseDigest(c.args[1])
		body, _ := c.s.thread.gateway.scripts.Body(c.s.ns.name, digest) // One that is not there does not run.
		return lua.DeclaresReads(body)
	}
	return false
}

func (r *reader) remember(key []byte) {
	all, t := &r.ns.readers, r.s.thread
	name := maphash.Bytes(t.seed, key)
	switch _, known := r.names[name]; {
	case known || r.names == nil:
	case all.names >= r.most || t.reads >= maxReads:
		r.hearAll()
	default:
		if all.byName == nil {
			all.byName = map[uint64][]*reader{}
		}
		r.names[name] = struct{}{}
		all.byName[name] = append(all.byName[name], r)
		all.names++
		t.reads++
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
	r.s.thread.reads--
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
	_, key, ok := ns.locations.FindAnywhere(stored)
	if !ok {
		return
	}
	for _, r := range slices.Backward(slices.Concat(ns.readers.ofAll, ns.readers.byName[maphash.Bytes(ns.thread.seed, key)])) {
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
	name := maphash.Bytes(s.thread.seed, key)
	_, known := r.names[name]
	if s.tracking.reader != r || (!known && r.names != nil) {
		return
	}
	// Sending it behind those replies settles both. A redirected one cannot be, and one
	// from the session's dedicated connection is in order already: there the name stays.
	behind := r.feeds != nil && s.tracking.mode.redirect == 0
	if known && (behind || s.idle()) {
		r.forget(name)
	}
	keys := resp.AppendBulk(resp.AppendArray(nil, 1), key)
	if behind && s.proto == resp.RESP3 {
		s.out.push(promptReplies(s), invalidation(s.proto, keys))
	} else {
		s.tracking.announce(keys)
	}
}

// promptReplies returns how many of the pending replies come before any that may wait for ever.
func promptReplies(s *session) int {
	switch {
	case !s.blocked():
		return s.out.pending.Len()
	case s.ns.direct == nil: // See mayResend.
		return 0
	}
	return s.out.pending.Len() - 1
}
