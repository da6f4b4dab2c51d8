package gateway

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sublet/sublet/internal/cacheentry"
	"github.com/sublet/sublet/internal/gateway/ban"
	"github.com/sublet/sublet/internal/gateway/routing"
	"github.com/sublet/sublet/internal/gateway/scheduler"
	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/limits/admission"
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

// newRun returns the client's arguments, and then those that a prelude takes.
func (c *call) newRun() run {
	r, at, home := c.clientsRun(), c.At, c.s.ns.locations.Home
	terms, prefix := c.scriptTerms(), c.request.Plan(at.Keys).Prefix
	r.count += terms.Count()
	if !at.Cluster && at == home {
		r.args = terms.Append(r.args, prefix.String(), c.tenant)
		return r
	}
	pin := lua.Pin{Anchored: at.Cluster}
	if c.tenant != nil && (at != home || !at.Spread()) {
		pin.Stem = at.Spelling.Join(string(c.tenant), "")
	}
	pin.Channels = at.Channels.In(0).Join(pin.Stem)
	r.args = pin.Append(terms.Append(r.args, prefix.Join(pin.Stem), c.tenant))
	r.count += lua.PinCount
	return r
}

// clientsRun returns the client's own arguments, with the prefix on its keys.
func (c *call) clientsRun() run {
	r, keyScope := &c.request, c.At.Keys
	n, args := resp.Elements(r.Append(make([]byte, 0, r.Size(keyScope)+64), keyScope))
	_, args = resp.Cut(args)
	_, args = resp.Cut(args)
	if !c.At.Cluster {
		return run{args: args, count: n - 2}
	}
	// A script may touch keys that it does not declare, so it must not run while some of
	// its slot's keys are on another node. With the anchor declared, none will.
	_, keys := resp.Cut(args)
	rest, declared := keys, r.CountKeys()
	for range declared {
		_, rest = resp.Cut(rest)
	}
	args = resp.AppendBulk(make([]byte, 0, cap(args)+256), strconv.Itoa(declared+1))
	args = append(args, keys[:len(keys)-len(rest)]...)
	args = append(resp.AppendBulk(args, keyspace.Anchor(c.Slot)), rest...)
	return run{args: args, count: n - 1}
}

func (c *call) scriptTerms() *lua.Terms {
	return c.s.ns.scriptTerms(termsKey{c.serverInfo().Dialect, c.verdict, c.s.readOnly})
}

// prepare returns the version of a script that this call needs, and its arguments.
func (c *call) prepare(script *lua.Script, known *cacheentry.Script, listing *lua.Listing) (*lua.Script, run) {
	if known != nil {
		return script, c.newRun()
	}
	if listing != nil {
		r := c.newRun()
		args, more := listing.Append(r.args)
		return script.Listing(), run{args: args, count: r.count + more}
	}
	if unwrapped := script.Unwrapped(c.scriptTerms(), c.request.CountKeys()); unwrapped != nil {
		return unwrapped, c.clientsRun()
	}
	return script, c.newRun()
}

type termsKey struct {
	dialect  *command.Dialect
	verdict  admission.Verdict
	readOnly bool
}

// scriptTerms returns the terms for a run of a script.
func (ns *namespace) scriptTerms(key termsKey) *lua.Terms {
	if ns.terms == nil || len(ns.terms) > 32 {
		ns.terms = map[termsKey]*lua.Terms{}
	}
	if terms := ns.terms[key]; terms != nil {
		return terms
	}
	elsewhere := ns.locations.Away()
	if ns.rules.Pooled && ns.locations.Home.Space.Layout == keyspace.PinnedTenants {
		elsewhere = []string{"*"}
	}
	spread := slices.ContainsFunc(ns.locations.All, (*routing.Location).Spread)
	terms := lua.NewTerms(&ns.rules, func(spec *command.Spec) bool {
		return ns.policy.Denies(spec) || key.dialect.Foreign(spec) || (key.readOnly && writesInScript(spec)) ||
			(spread && (spec.Name == "scan" || spec.Name == "keys"))
	}, elsewhere).WithDatabases(ns.locations.Home.Pools.Info().Databases())
	if key.readOnly {
		terms = terms.ReadOnly()
	}
	if key.verdict != admission.Allow {
		terms = terms.Full(key.verdict == admission.AllowShrinkOnly)
	}
	ns.terms[key] = terms
	return terms
}

// undeclaredScript returns the text of an app login's script that declares no key, which may show whose it is.
func (c *call) undeclaredScript() []byte {
	if !c.s.ns.locations.Tenanted || c.request.CountKeys() > 0 {
		return nil
	}
	if digest, ok := lua.ParseDigest(c.args[1]); ok {
		body, _ := c.s.thread.gateway.scripts.Body(c.s.ns.name, digest)
		return []byte(body)
	}
	return c.args[1]
}

// command returns the whole command, with last after all other arguments. It is valid until the thread makes another.
func (r run) command(t *ioThread, name string, subject []byte, last ...[]byte) []byte {
	out := resp.AppendArray(t.scriptCommand, 2+r.count+len(last))
	out = append(resp.AppendBulk(resp.AppendBulk(out, name), subject), r.args...)
	out = appendBulks(out, last)
	if cap(out) <= maxScratch {
		t.scriptCommand = out[:0]
	}
	return out
}

// findScript returns the script that an EVAL or EVALSHA means, or the error for it.
func (c *call) findScript(bySHA bool) (use lua.Use, refusal string) {
	s, args := c.s, c.args
	digest, isDigest := lua.ParseDigest(args[1])
	if bySHA && len(args[1]) != len(digest) {
		return lua.Use{}, c.noScript()
	}
	if refusal := keyCountError(args); refusal != "" {
		return lua.Use{}, refusal
	}
	cache, globals := &s.thread.gateway.scripts, c.serverInfo().Globals
	if !bySHA && s.readOnly { // Kept, it could push out one of the app's.
		script, err := lua.New(string(args[1]), globals)
		if err != nil {
			return use, err.Error()
		}
		return lua.Use{Script: script}, ""
	}
	if !bySHA {
		use, err := cache.Put(s.ns.name, args[1], lua.Evaluated, globals, false)
		if err != nil {
			return use, err.Error()
		}
		return use, ""
	}
	if use, ok := cache.Get(s.ns.name, digest, globals); ok && isDigest {
		if use.Unsaved && s.readOnly { // It is left to a run that may write.
			cache.NotSaved(s.ns.name, digest)
			use.Unsaved = false
		}
		return use, ""
	}
	return lua.Use{}, c.noScript()
}

// cmdEval translates EVAL, EVALSHA and their read-only forms.
//
// A script that has no place in the backend's cache goes as text, to a runner. For the
// others, sending a digest is cheaper than sending the text, but fails if the backend has
// dropped the script. Sending the text after that keeps the client's order only
// if no later command has gone out. So:
//
//   - EVALSHA goes by digest, loaded first on each connection so that only a flush of
//     the backend itself can drop it. In a pipeline its client then gets
//     NOSCRIPT, as it would from Redis.
//   - EVAL, which must not fail so, goes by digest only if later commands can wait.
//   - In a transaction, a script goes by digest only after it has gone as text.
func cmdEval(c *call) translation {
	bySHA, known := strings.HasPrefix(c.spec.Name, "evalsha"), c.libraryScript
	if known != nil && c.At.Spread() {
		return c.refuseLibrary()
	}
	use, refusal := c.useScript(bySHA, known)
	if refusal != "" {
		return failure(refusal)
	}
	return c.runScript(use, bySHA, known)
}

// runScript translates the call's request into a run of a script.
func (c *call) runScript(use lua.Use, bySHA bool, known *cacheentry.Script) translation {
	s := c.s
	var listing *lua.Listing
	if known == nil {
		listing = s.listing().forScript(c)
	}
	listing, flush := c.auditLua(listing)
	wrapped, run := c.prepare(use.Script, known, listing)
	script, cached := lua.Call{Form: &wrapped.Evaluated}, true
	if bySHA && !c.queued {
		script.Form = &wrapped.Loaded
	}
	if known == nil {
		script, cached = c.callFor(wrapped, script.Form, bySHA)
	}
	if script.Form == nil {
		s.ns.dropNew(use)
		if flush != nil {
			flush.take()
		}
		return failure(errNoPlace)
	}
	textCommand, digestCommand := "EVAL", "EVALSHA"
	if s.readOnly || c.request.Spec.Is(command.ReadOnly) {
		textCommand, digestCommand = "EVAL_RO", "EVALSHA_RO"
	}
	sent := &sentScript{
		s: s, use: use, wrapped: wrapped, script: script, run: run, textCommand: textCommand,
		owner: c.scriptOwner(), route: c.Route, noScript: c.noScript(), bySHA: bySHA,
	}
	t := translation{owner: &sent.owner, undo: s.ns.undoUse(use)}
	t.counters, t.onlyErrors = c.counters, !use.Unsaved && (known != nil || use.Sound.Load())
	if known == cacheentry.Scripts().Read {
		t.lookup = command.LookupEntry
	}
	var byDigest bool
	switch {
	case c.queued:
		s.tx.scripts.bytes += len(use.Evaluated.Text)
		// If the text turns out not to compile, the digest gets NOSCRIPT, which is right only for EVALSHA.
		safe := bySHA || script.Sure || known != nil || use.Sound.Load()
		byDigest = safe && s.tx.scripts.repeats(textCommand, script.Digest)
	case !cached:
	case bySHA:
		s.backend.current.Preload(script.Digest, script.Text)
		byDigest = true
	case len(c.behind) == 0 && s.out.pending.Len() == 0:
		byDigest, t.exclusive = true, true
	}
	if byDigest {
		t.request = run.command(s.thread, digestCommand, script.Digest[:], script.Args...)
	} else {
		t.request = sent.asText()
	}
	sent.mayMiss = byDigest && !c.queued
	t.onReply = sent.take
	flush.watch(&t)
	return t
}

// A sentScript is a run whose reply is awaited.
type sentScript struct {
	s           *session
	use         lua.Use
	wrapped     *lua.Script
	script      lua.Call
	run         run
	textCommand string
	owner       ban.Owner
	route       upstream.Route
	noScript    string
	bySHA       bool
	mayMiss     bool // it has gone by digest, and can go again
}

func (r *sentScript) asText() []byte {
	return r.run.command(r.s.thread, r.textCommand, r.script.Text, r.script.Args...)
}

func (r *sentScript) take(frame []byte) []byte {
	s := r.s
	if r.mayMiss && isNoScript(frame) {
		s.backend.current.ForgetScripts()
		if s.out.pending.Len() == 1 {
			r.mayMiss, r.script = false, r.wrapped.Again(r.script)
			s.backend.resend(r.route, r.asText(), &r.owner)
			return nil
		}
	}
	s.ns.noteRun(r.use, s.proto, frame)
	if r.bySHA && !r.use.Sound.Load() && lua.Rejected(frame) { // It followed the EVAL that has just failed.
		return resp.AppendError(nil, r.noScript)
	}
	return s.thread.keep(r.script.AppendReply(s.thread.scratch, frame, r.use.Digest))
}

// scriptLoad returns what the command's script weighs beyond its size: less, once it has been timed and found brief.
func (c *call) scriptLoad() int {
	const timePerLoad = 2 * time.Microsecond
	if c.quick == nil || !c.quick.known || c.quick.mean == 0 || c.s.thread.times.slow[c.kind] != nil {
		return scheduler.ScriptLoad
	}
	return min(int(c.quick.mean/timePerLoad), scheduler.ScriptLoad)
}

// useScript returns the script to run: one of the library's if known is set, and otherwise the client's.
func (c *call) useScript(bySHA bool, known *cacheentry.Script) (use lua.Use, refusal string) {
	if known != nil {
		return c.wrapLibraryScript(known), keyCountError(c.args)
	}
	if refusal := c.banRefusal(); refusal != "" {
		return use, refusal
	}
	return c.findScript(bySHA)
}

// noteRun deals with what the reply to a run shows of its script.
func (ns *namespace) noteRun(use lua.Use, proto resp.Proto, frame []byte) {
	if !resp.IsError(frame) {
		use.Sound.Store(true)
	}
	if lua.Rejected(frame) {
		ns.thread.gateway.scripts.Drop(ns.name, use.Digest)
	} else if use.Unsaved {
		ns.saveAside(use, proto, maxSaves)
	}
}

func isNoScript(frame []byte) bool {
	return string(frame) == "-"+errNoScript+"\r\n" || string(frame) == "-"+errNoScriptValkey+"\r\n"
}
