package gateway

import (
	"bytes"
	"slices"
	"time"

	"github.com/sublet/sublet/internal/command"
	"github.com/sublet/sublet/internal/resp"
	"github.com/sublet/sublet/internal/script"
	"github.com/sublet/sublet/internal/upstream"
)

// scriptRead is how far the current command has got with reading the namespace's record.
type scriptRead struct {
	scriptsRead bool
	reread      bool
	readFault   string
}

func (ns *namespace) record() script.Record { return script.RecordOf(ns.home.space) }

func (ns *namespace) recordAim(traits upstream.Traits) upstream.Aim {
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
	var digests []script.Digest // those to ask for
	var first [1]script.Digest
	had := first[:0]
	for _, text := range named {
		if digest, ok := script.ParseDigest(text); ok && cache.Has(name, digest) {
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
func (s *session) fetchScripts(digests, had []script.Digest) {
	slices.SortFunc(digests, func(a, b script.Digest) int { return bytes.Compare(a[:], b[:]) })
	cache, name := &s.w.g.scripts, s.ns.name
	tier := script.Loaded
	s.scriptsRead = true
	s.aim = s.ns.recordAim(upstream.Reads)
	s.ask(s.ns.record().Read(slices.Compact(digests)), 2, func(frame []byte) []byte {
		reply, from := resp.Decode(frame), tier
		if tier = script.Evaluated; len(reply.Elems) < 2 {
			s.readFault = reply.Text
			return nil
		}
		if from == script.Loaded {
			cache.Sync(name, script.Stamp{Flushed: reply.Elems[0].Text, Born: reply.Elems[1].Text})
			// A flush may have removed a script that was not asked for, and has been saved since.
			if !s.reread && slices.ContainsFunc(had, func(d script.Digest) bool { return !cache.Has(name, d) }) {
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
	use, err := cache.Put(name, args[2], script.Loaded, s.facts().Globals, false)
	if err != nil {
		return failure(err.Error())
	}
	t := translation{request: resp.AppendCommand(nil, []byte("SCRIPT"), []byte("LOAD"), use.Loaded.Text), holds: true, undo: s.undoUse(use)}
	queued, saving := s.tx != nil, false
	t.then = func(frame []byte) []byte {
		switch {
		case saving: // Whatever came of that, this gateway can run the script.
		case resp.IsError(frame):
			if script.Rejected(frame) {
				cache.Drop(name, use.Digest)
			}
			return frame
		case queued && !cache.Has(name, use.Digest):
		case queued:
			s.tell(s.ns.recordAim(upstream.Script), s.ns.record().Save(use))
		default: // The answer waits, so that the digest works at once through any gateway.
			saving = true
			s.resend(s.ns.recordAim(upstream.Script), s.ns.record().Save(use), nil)
			return nil
		}
		return resp.AppendBulk(nil, use.Digest[:])
	}
	return t
}

func (s *session) scriptExists(_ *command.Spec, args [][]byte) translation {
	if s.readFault != "" {
		return failure(s.readFault)
	}
	out := resp.AppendArray(nil, len(args)-2)
	for _, text := range args[2:] {
		found := int64(0)
		if digest, ok := script.ParseDigest(text); ok && s.w.g.scripts.Has(s.ns.name, digest) {
			found = 1
		}
		out = resp.AppendInt(out, found)
	}
	return translation{reply: out}
}

func (s *session) scriptShow(_ *command.Spec, args [][]byte) translation {
	if digest, ok := script.ParseDigest(args[2]); ok {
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
	if s.aim = s.ns.recordAim(upstream.Script); s.tx != nil && s.ns.direct == nil { // The transaction may be another server's.
		t, aim := translation{request: resp.AppendCommand(nil, "PING")}, s.aim
		t.then = func([]byte) []byte {
			s.tell(aim, request)
			return []byte(replyOK)
		}
		return t
	}
	return translation{request: request, holds: true}
}

// undoUse returns what takes a script that has not been saved out of the cache.
func (s *session) undoUse(use script.Use) func() {
	if !use.Unsaved {
		return nil
	}
	return func() { s.w.g.scripts.Drop(s.ns.name, use.Digest) }
}
