package gateway

import (
	"bytes"
	"slices"
	"time"

	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/lua"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/redis/resp"
)

// maxSaves bounds the steps in which a record makes room for one script.
const maxSaves = 64

// scriptRead is how far the current command has got with reading the namespace's record.
type scriptRead struct {
	scriptsRead bool
	reread      bool
	readFault   string
}

func (ns *namespace) record() lua.Record { return lua.RecordOf(ns.home.space) }

func (ns *namespace) recordAim(traits upstream.Traits) upstream.Route {
	return ns.home.aimAtKey(ns.record()[0], traits|upstream.Fragile)
}

func (s *session) noScript() string {
	switch {
	case s.readFault != "":
		return s.readFault
	case s.facts().Valkey():
		return errNoScriptValkey
	}
	return errNoScript
}

// readScripts brings the gateway's copy of the namespace's scripts up to date
// for a command that names some. It reports false if the command must wait.
func (s *session) readScripts(spec *command.Spec, args [][]byte) bool {
	if s.scriptsRead || libraryScript(spec, args) != nil {
		return true
	}
	var named [][]byte
	switch spec.Name {
	case "evalsha", "evalsha_ro":
		named = args[1:2]
	case "script|exists", "script|show":
		named = args[2:]
	}
	if !s.route(len(named) > 1000) {
		return false
	}
	cache, name := &s.w.g.scripts, s.ns.name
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
	s.fetchScripts(digests, slices.Clone(had))
	return false
}

// fetchScripts reads the record's stamp and some bodies.
func (s *session) fetchScripts(digests, had []lua.Digest) {
	slices.SortFunc(digests, func(a, b lua.Digest) int { return bytes.Compare(a[:], b[:]) })
	cache, name := &s.w.g.scripts, s.ns.name
	tier := lua.Loaded
	s.scriptsRead = true
	s.aim = s.ns.recordAim(upstream.Reads)
	s.ask(s.ns.record().Read(slices.Compact(digests)), 2, func(frame []byte) []byte {
		reply, from := resp.Decode(frame), tier
		tier = lua.Evaluated
		if len(reply.Elems) < 2 {
			s.readFault = reply.Text
			return nil
		}
		if from == lua.Loaded {
			cache.Sync(name, lua.Stamp{Flushed: reply.Elems[0].Text, Born: reply.Elems[1].Text})
			if reply.Elems[1].Text != "" {
				s.w.g.lua.watch(name, false)
			}
			// A flush may have removed a script that was not asked for, and has been saved since.
			if !s.reread && slices.ContainsFunc(had, func(d lua.Digest) bool { return !cache.Has(name, d) }) {
				s.scriptsRead, s.reread = false, true
			}
		}
		for _, body := range reply.Elems[2:] {
			if !body.Null {
				_, _ = cache.Put(name, []byte(body.Text), from, s.facts().Globals, true)
			}
		}
		return nil
	})
}

func (s *session) scriptLoad(_ *command.Spec, args [][]byte) translation {
	cache, name := &s.w.g.scripts, s.ns.name
	use, err := cache.Put(name, args[2], lua.Loaded, s.facts().Globals, false)
	if err != nil {
		return failure(err.Error())
	}
	t := translation{request: s.checkCommand(use.Script), holds: true, undo: s.undoUse(use)}
	if t.request == nil {
		s.dropNew(use)
		return failure(errNoPlace)
	}
	queued, saves := s.tx != nil, 0
	t.then = func(frame []byte) []byte {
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
				s.resend(s.ns.recordAim(upstream.Script), request, nil)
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
		ns.w.g.scripts.NotSaved(ns.name, use.Digest)
		return nil
	}
	return ns.record().Save(use, room)
}

// noteSave takes the reply to saveCommand, and reports whether that should be sent again.
func (ns *namespace) noteSave(use lua.Use, frame []byte) (again bool) {
	sizes, unfinished, ok := lua.ParseSizes(frame)
	if !ok {
		ns.w.g.scripts.NotSaved(ns.name, use.Digest)
		return false
	}
	ns.setRecord(sizes)
	return unfinished
}

// saveAside saves a script while its client goes on.
func (ns *namespace) saveAside(use lua.Use, proto resp.Proto, steps int) {
	if !ns.w.g.scripts.Has(ns.name, use.Digest) { // A flush has followed it.
		return
	}
	if request := ns.saveCommand(use); request != nil {
		askAside(ns.recordAim(upstream.Script), proto, request, func(frame []byte) {
			if ns.noteSave(use, frame) && steps > 1 {
				ns.saveAside(use, proto, steps-1)
			}
		})
	}
}

func (s *session) scriptExists(_ *command.Spec, args [][]byte) translation {
	if s.readFault != "" {
		return failure(s.readFault)
	}
	out := resp.AppendArray(nil, len(args)-2)
	for _, text := range args[2:] {
		found := int64(0)
		if digest, ok := lua.ParseDigest(text); ok && s.w.g.scripts.Has(s.ns.name, digest) {
			found = 1
		}
		out = resp.AppendInt(out, found)
	}
	return translation{reply: out}
}

func (s *session) scriptShow(_ *command.Spec, args [][]byte) translation {
	if digest, ok := lua.ParseDigest(args[2]); ok {
		if body, ok := s.w.g.scripts.Body(s.ns.name, digest); ok {
			return translation{reply: resp.AppendBulk(nil, body)}
		}
	}
	return failure(s.noScript())
}

func isFlushMode(args [][]byte) bool {
	return len(args) == 0 || (len(args) == 1 && (resp.IsKeyword(args[0], "async") || resp.IsKeyword(args[0], "sync")))
}

func (s *session) scriptFlush(_ *command.Spec, args [][]byte) translation {
	if !isFlushMode(args[2:]) {
		return failure("ERR SCRIPT FLUSH only support SYNC|ASYNC option")
	}
	request, stamp := s.ns.record().Flush()
	s.w.g.scripts.Sync(s.ns.name, stamp)
	s.ns.setRecord(lua.Sizes{})
	s.aim = s.ns.recordAim(upstream.Script)
	if s.tx != nil && s.ns.direct == nil { // The transaction may be another server's.
		t, aim := translation{request: resp.AppendCommand(nil, "PING")}, s.aim
		t.then = func([]byte) []byte {
			s.tell(aim, request)
			return []byte(replyOK)
		}
		return t
	}
	return translation{request: request, holds: true}
}

// undoUse returns what takes a script out of the cache, if this use put it there.
func (s *session) undoUse(use lua.Use) func() {
	if !use.New {
		return nil
	}
	return func() { s.dropNew(use) }
}

func (s *session) dropNew(use lua.Use) {
	if use.New {
		s.w.g.scripts.Drop(s.ns.name, use.Digest)
	}
}
