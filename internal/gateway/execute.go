package gateway

import (
	"bytes"
	"cmp"
	"strings"

	"github.com/sublet/sublet/internal/limits/admission"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/redis/resp"
)

const (
	errSyntax  = "ERR syntax error"
	errInteger = "ERR value is not an integer or out of range"
)

type replyMode uint8

const (
	repliesOn replyMode = iota
	repliesOff
	skipNext
)

// execute runs one command of size bytes. It reports false, having done nothing,
// if the command must wait for the replies that are pending.
func (s *session) execute(args [][]byte, size int) bool {
	spec := s.last // Clients repeat themselves, and comparing is cheaper than hashing.
	if spec == nil || !spec.IsCalledBy(args[0]) {
		spec = s.w.table.Lookup(args)
	}
	mode := s.replies
	s.muted, s.charged, s.w.owner = mode != repliesOn, nil, nil
	if mode == skipNext {
		s.replies = repliesOn
	}
	s.away = nil
	if s.ns != nil {
		s.charged = s.ns.counters
		if s.ns.direct == nil {
			s.aimHome()
		}
	}
	owed := s.pending.Len()
	if !s.dispatch(spec, args) {
		s.replies = mode
		return false
	}
	s.sample(spec, args, s.pending.Len() > owed)
	if s.reader != nil && s.pending.Len() > owed {
		s.reader.outdateWritten(spec)
	}
	s.scriptRead, s.behind, s.reply.room = scriptRead{}, 0, nil
	if s.tracking != nil && s.tx == nil && (spec == nil || !strings.HasPrefix(spec.Name, "client|")) {
		s.tracking.caching = false
	}
	s.last = spec
	if s.charged != nil {
		s.charged.Commands.Add(1)
		s.charged.BytesIn.Add(uint64(size))
	}
	if s.sized || s.verdict != admission.Allow || s.charges != nil || s.bill.costs != nil || s.charge != (admission.Charge{}) {
		s.release()
	}
	if s.ns != nil && s.ns.paced && s.charged != nil {
		s.pace(spec != nil && s.w.g.handlers[spec.ID].open)
	}
	return true
}

func (s *session) dispatch(spec *command.Spec, args [][]byte) bool {
	if spec == nil && (resp.IsKeyword(args[0], "post") || resp.IsKeyword(args[0], "host:")) {
		s.drop("it sent an HTTP request, perhaps for a web page that a user has open")
		return true
	}
	if spec == nil && s.isOperator && s.ns != nil && resp.IsKeyword(args[0], "sublet") {
		return s.operate(args)
	}
	if refusal := s.admit(spec, args); refusal != "" {
		return s.refuse(spec, refusal)
	}
	switch h := &s.w.g.handlers[spec.ID]; {
	case !h.open && h.answer == nil && s.ns.paused:
		s.waitOutPause()
		return false
	case !h.open && h.answer == nil && s.ns.home.stopped != "":
		return s.refuse(spec, s.ns.home.stopped)
	case !h.open && !h.whileSubscribed && s.ns.openings.overtakes(s):
		return false
	case s.tracking != nil && s.awaitFeeds(spec):
		return false
	case h.readsScripts && !s.readScripts(spec, args):
		return false
	case s.tx != nil && !h.steers:
		return s.enqueue(spec, args)
	case h.translate != nil:
		return s.translate(h, spec, args)
	case h.act != nil:
		return h.act(s, spec, args)
	case h.answer != nil:
		s.answer(s.w.keep(h.answer(s, s.w.out, args)))
	default:
		return s.forward(spec, args)
	}
	return true
}

// admit returns the error for a command that the session may not run, in the
// order in which Redis finds them.
func (s *session) admit(spec *command.Spec, args [][]byte) string {
	dialect := s.facts().Dialect
	switch {
	case spec == nil || !dialect.Knows(spec) || (spec.Class == command.Container && len(args) > 1):
		return s.unknown(spec, args)
	case !dialect.Accepts(spec, len(args)):
		return "ERR wrong number of arguments for '" + dialect.Name(spec) + "' command"
	case s.ns == nil && s.w.g.handlers[spec.ID].open:
		return ""
	case s.ns == nil:
		return "NOAUTH Authentication required."
	case spec.Class == command.Refused || spec.Class == command.Container:
		return "NOPERM " + spec.Title() + " is refused: " + spec.Reason
	case dialect.Foreign(spec):
		return "NOPERM " + spec.Title() + " is refused: this backend places its keys in a way that the gateway does not know"
	case s.ns.policy.Denies(spec) && libraryScript(spec, args) == nil:
		return "NOPERM this app has no permissions to run the '" + spec.Name + "' command: it is on its deny list"
	case s.tx != nil:
		return s.admitQueued(spec, dialect)
	case s.subs != nil && s.proto == resp.RESP2 && !s.w.g.handlers[spec.ID].whileSubscribed:
		return "ERR Can't execute '" + dialect.Name(spec) + "': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context"
	}
	return ""
}

// unknown words the error as the backend would.
func (s *session) unknown(spec *command.Spec, args [][]byte) string {
	s.sampleUnknown(spec, args[0])
	facts := s.facts()
	if spec != nil && spec.Parent != nil {
		spec = spec.Parent
	}
	if spec != nil && spec.Class == command.Container && facts.Dialect.Knows(spec) && len(args) > 1 {
		return "ERR unknown subcommand '" + quote(args[1], 128) + "'. Try " + spec.Title() + " HELP."
	}
	text := "ERR unknown command '" + quote(args[0], 128) + "'"
	if facts.Dialect.Unclassed(args[0]) {
		return text + ": the backend has it, but the gateway cannot confine it to a namespace"
	}
	if len(args) == 1 && facts.AtLeast(8, 4) {
		return text
	}
	var rest strings.Builder
	for _, arg := range args[1:] {
		if rest.Len() >= 128 {
			break
		}
		rest.WriteString("'" + quote(arg, 128-rest.Len()) + "' ")
	}
	return text + ", with args beginning with: " + rest.String()
}

// quote returns as much of an argument as Redis would put in an error.
func quote(arg []byte, limit int) string {
	arg, _, _ = bytes.Cut(arg[:min(len(arg), limit)], []byte{0})
	return string(arg)
}

// refuse answers a command that will not run, counts it, and spoils an open
// transaction. It reports true, for callers that return that.
func (s *session) refuse(spec *command.Spec, text string) bool {
	if s.charged != nil {
		s.charged.Refusals.Add(1)
		s.sampleRefusal(spec, text)
	}
	s.subscribing = false
	switch {
	case spec != nil && spec.Name == "exec":
		s.abort("-EXECABORT Transaction discarded because of: " + strings.TrimPrefix(text, "ERR ") + "\r\n")
		return true
	case s.tx != nil:
		s.tx.spoiled = true
	}
	s.fail(text)
	return true
}

// parse is parseNames, and then finds where the command goes.
func (s *session) parse(spec *command.Spec, args [][]byte, db int) string {
	refusal := s.parseNames(spec, args, db)
	if refusal != "" || s.ns.direct != nil {
		return refusal
	}
	return cmp.Or(s.aimRequest(), s.w.request.Flaw(s.facts().Dialect))
}

// parseNames finds the names of a command made in database db, in the worker's
// request. It returns the refusal if the login's rules do not allow them all.
func (s *session) parseNames(spec *command.Spec, args [][]byte, db int) string {
	r, ns := &s.w.request, s.ns
	r.Parse(spec, args, db)
	if refusal := r.Flaw(s.facts().Dialect); refusal != "" {
		return refusal
	}
	s.w.owner = nil
	if ns.rules.Free() {
		return ""
	}
	owner, err := r.Check(&ns.rules)
	if err != nil {
		return "NOPERM " + err.Error()
	}
	s.charged, s.w.owner = ns.meter.Tenant(owner), owner
	if !ns.rules.Pooled {
		s.charged = ns.counters
	}
	return ""
}

// forward sends a command to the backend, inside the namespace.
func (s *session) forward(spec *command.Spec, args [][]byte) bool {
	if refusal := s.parse(spec, args, s.db); refusal != "" {
		return s.refuse(spec, refusal)
	}
	if s.ns.direct != nil {
		return s.send(false)
	}
	switch {
	case s.scattered:
		return s.scatter(spec, args)
	case spec.Name == "cluster|help" || (spec.Name == "cluster|keyslot" && !s.facts().Valkey()):
		s.answer(s.w.keep(s.noCluster(s.w.out, args)))
		return true
	case spec.Name == "ping" && s.subs != nil:
		s.aim = s.subs.anyAim(s.aim)
	case spec.Name == "ping" && s.tracking != nil && s.route(true): // Its answer says that no invalidation is still on its way.
		s.askAll(s.own.Reached(), 0, resp.AppendCommand(nil, args...), func(frame []byte) []byte { return frame })
		return true
	}
	return s.send(false)
}

// send sends the worker's request, on a link of the session's own if alone is set.
func (s *session) send(alone bool) bool {
	r, scope := &s.w.request, s.scope()
	if r.Blocks && s.eof {
		s.quit() // Nobody may be left to take what it pops.
		return true
	}
	size := r.Size(scope)
	if r.Blocks && !s.mayKeep(size) {
		return s.refuse(r.Spec, errTooMuchState)
	}
	if (r.Blocks && s.mayBeResending()) || !s.route(alone || r.Blocks || size > largeRequest) {
		return false
	}
	if admitted, result := s.afford(r.Spec, r.Args); !admitted {
		return result
	}
	if size > hugeRequest {
		s.own.Spent = true
	}
	s.trackRequest()
	if len(s.ns.policy.Shield()) > 0 && s.sendShielded(r.Spec) {
		return true
	}
	if r.Spec.Syntax == command.Sort && s.place().cluster() && r.HasPatterns() { // The keys that it reads must all be on its node.
		s.guard(resp.AppendCommand(nil, "EXISTS", keyspace.Anchor(s.aim.Slot)))
	}
	s.link.SetRoute(s.aim)
	s.link.Send(r.Append(s.link.Reserve(s, s.ns, r.Spec.Bare(len(r.Args)), size), scope), 1)
	s.expectWrite(size).treatment = s.treatment()
	if r.Blocks {
		s.block()
	}
	return true
}

// treatment returns what to do with the reply to the worker's request.
func (s *session) treatment() treatment {
	r := &s.w.request
	if glance, ok := s.glance(); ok {
		return treatment{then: countGlance(glance, s.charged), counters: s.charged}
	}
	return treatment{plan: r.Plan(s.scope()), lookup: r.Spec.Flags & (command.Lookup | command.LookupEach), counters: s.charged}
}
