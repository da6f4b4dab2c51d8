package gateway

import (
	"bytes"
	"slices"
	"time"

	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/lua"
	"github.com/sublet/sublet/internal/redis/resp"
)

// maxSaves bounds the steps in which a record makes room for one script.
const maxSaves = 64

// A scriptLookup is how far a command has got with reading the namespace's record.
type scriptLookup struct {
	done     bool
	repeated bool
	fault    string
}

func (c *call) lookup() scriptLookup {
	if c.s.attempt == nil {
		return scriptLookup{}
	}
	return c.s.attempt.scripts
}

func (ns *namespace) record() lua.Record { return lua.RecordOf(ns.locations.Home.Space) }

func (ns *namespace) recordRoute(traits upstream.Traits) upstream.Route {
	return ns.locations.Home.RouteToKey(ns.record()[0], traits|upstream.Fragile)
}

func (c *call) noScript() string {
	switch {
	case c.lookup().fault != "":
		return c.lookup().fault
	case c.serverInfo().Valkey():
		return errNoScriptValkey
	}
	return errNoScript
}

// lookUpScripts brings the gateway's copy of the namespace's scripts up to date
// for a command that names some. It reports false if the command must wait.
func (c *call) lookUpScripts() bool {
	s, spec, args := c.s, c.spec, c.args
	if c.lookup().done || c.libraryScript != nil {
		return true
	}
	var named [][]byte
	switch spec.Name {
	case "evalsha", "evalsha_ro":
		named = args[1:2]
	case "script|exists", "script|show":
		named = args[2:]
	}
	if !s.backend.use(len(named) > 1000) {
		return false
	}
	cache, name := &s.thread.gateway.scripts, s.ns.name
	var digests []lua.Digest // those to ask for
	var first [1]lua.Digest
	had := first[:0]
	for _, text := range named {
		if digest, ok := lua.ParseDigest(text); ok && cache.Has(name, digest) {
			had = append(had, digest)
		} else if ok {
			digests = append(digests, digest)
		}
	}
	// Only a run may trust the copy for a while.
	if !cache.Due(name, time.Now()) && len(digests) == 0 && spec.Parent == nil {
		return true
	}
	fetchScripts(s, digests, slices.Clone(had))
	return false
}

// fetchScripts reads the record's stamp and some bodies.
func fetchScripts(s *session, digests, had []lua.Digest) {
	slices.SortFunc(digests, func(a, b lua.Digest) int { return bytes.Compare(a[:], b[:]) })
	cache, name := &s.thread.gateway.scripts, s.ns.name
	tier, lookup := lua.Loaded, &s.thisAttempt().scripts
	lookup.done = true
	s.backend.sendInternal(s.ns.recordRoute(upstream.Reads), s.ns.record().Read(slices.Compact(digests)), 2, func(frame []byte) []byte {
		reply, from := resp.Decode(frame), tier
		tier = lua.Evaluated
		if len(reply.Elems) < 2 {
			lookup.fault = reply.Text
			return nil
		}
		if from == lua.Loaded {
			cache.Sync(name, lua.Stamp{Flushed: reply.Elems[0].Text, Born: reply.Elems[1].Text})
			if reply.Elems[1].Text != "" {
				s.thread.gateway.lua.watch(name, false)
			}
			// A flush may have removed a script that was not asked for, and has been saved since.
			if !lookup.repeated && slices.ContainsFunc(had, func(d lua.Digest) bool { return !cache.Has(name, d) }) {
				lookup.done, lookup.repeated = false, true
			}
		}
		for _, body := range reply.Elems[2:] {
			if !body.Null {
				_, _ = cache.Put(name, []byte(body.Text), from, s.serverInfo().Globals, true)
			}
		}
		return nil
	})
}

func cmdScriptLoad(c *call) translation {
	s, args := c.s, c.args
	cache, name := &s.thread.gateway.scripts, s.ns.name
	use, err := cache.Put(name, args[2], lua.Loaded, s.serverInfo().Globals, false)
	if err != nil {
		return failure(err.Error())
	}
	t := translation{request: c.checkCommand(use.Script), exclusive: true, undo: s.ns.undoUse(use)}
	if t.request == nil {
		s.ns.dropNew(use)
		return failure(errNoPlace)
	}
	queued, saves := c.queued, 0
	t.onReply = func(frame []byte) []byte {
		if saves == 0 && resp.IsError(frame) {
			if lua.Rejected(frame) {
				cache.Drop(name, use.Digest)
			}
			return frame
		}
		use.Sound.Store(true)
		switch {
		case queued:
			s.ns.saveAside(use, s.proto, maxSaves)
		case saves > 0 && (!s.ns.noteSave(use, frame) || saves == maxSaves): // Whatever came of that, this gateway can run the script.
		default: // The answer waits, so that the digest works at once through any gateway.
			if request := s.ns.saveCommand(use); request != nil {
				saves++
				s.backend.resend(s.ns.recordRoute(upstream.Script), request, nil)
				return nil
			}
		}
		return resp.AppendBulk(nil, use.Digest[:])
	}
	return t
}

// saveCommand returns the command that adds a script to the namespace's record, or nil if it has no room there.
func (ns *namespace) saveCommand(use lua.Use) []byte {
	room := ns.reserveRecord(use)
	if room < use.RecordSize() {
		ns.thread.gateway.scripts.NotSaved(ns.name, use.Digest)
		return nil
	}
	return ns.record().Save(use, room)
}

// noteSave takes the reply to saveCommand, and reports whether that should be sent again.
func (ns *namespace) noteSave(use lua.Use, frame []byte) (again bool) {
	sizes, unfinished, ok := lua.ParseSizes(frame)
	if !ok {
		ns.thread.gateway.scripts.NotSaved(ns.name, use.Digest)
		return false
	}
	ns.setRecord(sizes)
	return unfinished
}

// saveAside saves a script while its client goes on.
func (ns *namespace) saveAside(use lua.Use, proto resp.Proto, steps int) {
	if !ns.thread.gateway.scripts.Has(ns.name, use.Digest) { // A flush has followed it.
		return
	}
	if request := ns.saveCommand(use); request != nil {
		sendAside(ns.recordRoute(upstream.Script), proto, request, func(frame []byte) {
			if ns.noteSave(use, frame) && steps > 1 {
				ns.saveAside(use, proto, steps-1)
			}
		})
	}
}

func cmdScriptExists(c *call) translation {
	s, args := c.s, c.args
	if fault := c.lookup().fault; fault != "" {
		return failure(fault)
	}
	out := resp.AppendArray(nil, len(args)-2)
	for _, text := range args[2:] {
		found := int64(0)
		if digest, ok := lua.ParseDigest(text); ok && s.thread.gateway.scripts.Has(s.ns.name, digest) {
			found = 1
		}
		out = resp.AppendInt(out, found)
	}
	return translation{reply: out}
}

func cmdScriptShow(c *call) translation {
	s, args := c.s, c.args
	if digest, ok := lua.ParseDigest(args[2]); ok {
		if body, ok := s.thread.gateway.scripts.Body(s.ns.name, digest); ok {
			return translation{reply: resp.AppendBulk(nil, body)}
		}
	}
	return failure(c.noScript())
}

func isFlushMode(args [][]byte) bool {
	return len(args) == 0 || (len(args) == 1 && (resp.IsKeyword(args[0], "async") || resp.IsKeyword(args[0], "sync")))
}

func cmdScriptFlush(c *call) translation {
	s, args := c.s, c.args
	if !isFlushMode(args[2:]) {
		return failure("ERR SCRIPT FLUSH only support SYNC|ASYNC option")
	}
	request, stamp := s.ns.record().Flush()
	s.thread.gateway.scripts.Sync(s.ns.name, stamp)
	s.ns.setRecord(lua.Sizes{})
	route, flush := s.ns.recordRoute(upstream.Script), c.beginFlush()
	if c.queued && s.ns.direct == nil { // The transaction may be another server's.
		t := translation{request: resp.AppendCommand(nil, "PING"), undo: flush.fail}
		t.onReply = func([]byte) []byte {
			sendAndForget(route, s.proto, request)
			return flush.end([]byte(replyOK))
		}
		return t
	}
	c.Route = route
	return translation{request: request, exclusive: true, undo: flush.fail, replyHandler: replyHandler{onReply: flush.end}}
}

// undoUse returns what takes a script out of the cache, if this use put it there.
func (ns *namespace) undoUse(use lua.Use) func() {
	if !use.New {
		return nil
	}
	return func() { ns.dropNew(use) }
}

func (ns *namespace) dropNew(use lua.Use) {
	if use.New {
		ns.thread.gateway.scripts.Drop(ns.name, use.Digest)
	}
}
