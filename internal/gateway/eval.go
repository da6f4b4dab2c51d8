package gateway

import (
	"strconv"
	"strings"

	"github.com/sublet/sublet/internal/cacheentry"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/lua"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/redis/resp"
)

const (
	errNoScript       = "NOSCRIPT No matching script. Please use EVAL."
	errNoScriptValkey = "NOSCRIPT No matching script."
)

// keyCountError checks a script's numkeys. The backend cannot be left to: with
// the gateway's arguments added, a count that is too large might pass.
func keyCountError(args [][]byte) string {
	switch n, ok := resp.ParseInt(args[2]); {
	case !ok:
		return errInteger
	case n > int64(len(args)-3):
		return "ERR Number of keys can't be greater than number of args"
	case n < 0:
		return "ERR Number of keys can't be negative"
	}
	return ""
}

// A run is the arguments of a script or function, ready for the backend.
type run struct {
	args  []byte // from numkeys on, framed
	count int
}

// newRun takes the arguments from the worker's request.
func (s *session) newRun() run {
	r, at := &s.w.request, s.place()
	terms, prefix := s.ns.scriptTerms(s.facts().Dialect, s.verdict), r.Plan(at.scope).Prefix
	n, args := resp.Elements(r.Append(make([]byte, 0, r.Size(at.scope)+256), at.scope))
	_, args = resp.Cut(args)
	_, args = resp.Cut(args)
	if !at.cluster() && at == s.ns.home {
		return run{args: terms.Append(args, prefix.String(), s.w.owner), count: n - 2 + terms.Count()}
	}
	pin := lua.Pin{Anchored: at.cluster()}
	if s.w.owner != nil && (at != s.ns.home || !at.spread()) {
		pin.Stem = keyspace.Tenants().Join(string(s.w.owner), "")
	}
	// A script may touch keys that it does not declare, so it must not run while some of
	// its slot's keys are on another node. With the anchor declared, none will.
	pin.Channels = at.channels[0].Join(pin.Stem)
	if pin.Anchored {
		_, keys := resp.Cut(args)
		rest, declared := keys, r.CountKeys()
		for range declared {
			_, rest = resp.Cut(rest)
		}
		anchored := resp.AppendBulk(make([]byte, 0, cap(args)), strconv.Itoa(declared+1))
		args, n = append(resp.AppendBulk(append(anchored, keys[:len(keys)-len(rest)]...), keyspace.Anchor(s.aim.Slot)), rest...), n+1
	}
	return run{args: pin.Append(terms.Append(args, prefix.Join(pin.Stem), s.w.owner)), count: n - 2 + terms.Count() + lua.PinCount}
}

// command returns the whole command, with last after all other arguments.
func (r run) command(name string, subject []byte, last ...[]byte) []byte {
	size := len(name) + len(subject) + len(r.args) + 3*resp.BulkOverhead
	for _, arg := range last {
		size += len(arg) + resp.BulkOverhead
	}
	out := resp.AppendArray(make([]byte, 0, size), 2+r.count+len(last))
	out = append(resp.AppendBulk(resp.AppendBulk(out, name), subject), r.args...)
	for _, arg := range last {
		out = resp.AppendBulk(out, arg)
	}
	return out
}

// findScript returns the script that an EVAL or EVALSHA means, or the error for it.
func (s *session) findScript(bySHA bool, args [][]byte) (lua.Use, string) {
	digest, isDigest := lua.ParseDigest(args[1])
	if bySHA && len(args[1]) != len(digest) {
		return lua.Use{}, s.noScript()
	}
	if refusal := keyCountError(args); refusal != "" {
		return lua.Use{}, refusal
	}
	cache, globals := &s.w.g.scripts, s.facts().Globals
	if !bySHA {
		use, err := cache.Put(s.ns.name, args[1], lua.Evaluated, globals, false)
		if err != nil {
			return use, err.Error()
		}
		return use, ""
	}
	if use, ok := cache.Get(s.ns.name, digest, globals); ok && isDigest {
		return use, ""
	}
	return lua.Use{}, s.noScript()
}

// eval translates EVAL, EVALSHA and their read-only forms.
//
// A script that has no place in the backend's cache goes as text, to a runner. For the
// others, sending a digest is cheaper than sending the text, but fails if the backend has
// dropped the script. Sending the text after that keeps the client's order only
// if no later command has gone out. So:
//
//   - EVALSHA goes by digest, loaded first on each link so that only a flush of
//     the backend itself can drop it. In a pipeline its client then gets
//     NOSCRIPT, as it would from Redis.
//   - EVAL, which must not fail so, goes by digest only if later commands can wait.
//   - In a transaction, a script goes by digest only after it has gone as text.
func (s *session) eval(spec *command.Spec, args [][]byte) translation {
	bySHA, known := strings.HasPrefix(spec.Name, "evalsha"), libraryScript(spec, args)
	var use lua.Use
	var refusal string
	if known != nil && s.place().spread() {
		return s.refuseLibrary()
	} else if known != nil {
		use, refusal = s.wrapLibraryScript(known), keyCountError(args)
	} else if refusal = s.scriptsHeldBack(); refusal == "" {
		use, refusal = s.findScript(bySHA, args)
	}
	if refusal != "" {
		return failure(refusal)
	}
	call, cached := lua.Call{Form: &use.Evaluated}, true
	if bySHA && s.tx == nil {
		call.Form = &use.Loaded
	}
	if known == nil {
		call, cached = s.callFor(use.Script, call.Form, bySHA)
	}
	if call.Form == nil {
		s.dropNew(use)
		return failure(errNoPlace)
	}
	textCommand, digestCommand := "EVAL", "EVALSHA"
	if spec.Is(command.ReadOnly) {
		textCommand, digestCommand = "EVAL_RO", "EVALSHA_RO"
	}
	run, owner, aim := s.newRun(), s.scriptOwner(), s.aim
	t := translation{owner: owner}
	t.counters = s.charged
	if known == cacheentry.Scripts().Read {
		t.lookup = command.LookupEntry
	}
	var byDigest bool
	switch {
	case s.tx != nil:
		s.tx.scripts.bytes += len(use.Evaluated.Text)
		// If the text turns out not to compile, the digest gets NOSCRIPT, which is right only for EVALSHA.
		safe := bySHA || call.Sure || known != nil || use.Sound.Load()
		byDigest = safe && s.tx.scripts.repeats(textCommand, call.Digest)
	case !cached:
	case bySHA:
		s.link.Preload(call.Digest, call.Text)
		byDigest = true
	case !s.pipelining():
		byDigest, t.holds = true, true
	}
	if byDigest {
		t.request = run.command(digestCommand, call.Digest[:], call.Args...)
	} else {
		t.request = run.command(textCommand, call.Text, call.Args...)
	}
	mayMiss := byDigest && s.tx == nil
	t.onlyErrors, t.undo = !use.Unsaved && (known != nil || use.Sound.Load()), s.undoUse(use)
	t.then = func(frame []byte) []byte {
		if mayMiss && isNoScript(frame) {
			s.link.ForgetScripts()
			if s.pending.Len() == 1 {
				mayMiss, call = false, use.Again(call)
				s.resend(aim, run.command(textCommand, call.Text, call.Args...), owner)
				return nil
			}
		}
		s.noteRun(use, frame)
		if bySHA && !use.Sound.Load() && lua.Rejected(frame) { // It followed the EVAL that has just failed.
			return resp.AppendError(nil, s.noScript())
		}
		return s.w.keep(call.AppendReply(s.w.out, frame, use.Digest))
	}
	return t
}

// noteRun deals with what the reply to a run shows of its script.
func (s *session) noteRun(use lua.Use, frame []byte) {
	if !resp.IsError(frame) {
		use.Sound.Store(true)
	}
	if lua.Rejected(frame) {
		s.w.g.scripts.Drop(s.ns.name, use.Digest)
	} else if use.Unsaved {
		s.ns.saveAside(use, s.proto, maxSaves)
	}
}

func isNoScript(frame []byte) bool {
	return string(frame) == "-"+errNoScript+"\r\n" || string(frame) == "-"+errNoScriptValkey+"\r\n"
}

func (s *session) pipelining() bool { return s.more || s.pending.Len() > 0 }
