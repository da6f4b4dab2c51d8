package gateway

import (
	"bytes"
	"slices"

	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/limits/admission"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/redis/resp"
)

const (
	multiCommand   = "*1\r\n$5\r\nMULTI\r\n"
	execCommand    = "*1\r\n$4\r\nEXEC\r\n"
	unwatchCommand = "*1\r\n$7\r\nUNWATCH\r\n"
	// stepBytes is about what a queued command costs at EXEC, beyond its own bytes.
	stepBytes = 96
	// maxAnswers bounds the commands of one transaction that the gateway runs
	// itself. All run at once, and a short one can have a long reply.
	maxAnswers   = 10_000
	preludeBytes = 16 << 10
)

// A transaction is an open MULTI. Its commands wait here and go out together at
// EXEC, so that it can use the shared link.
type transaction struct {
	commands []byte // as the client sent them
	count    int
	answers  int
	size     int // the most that they grow to when rewritten
	grows    int // and about how much further, when each script is sent as wrapped text
	db       int // after the SELECTs queued so far
	// For pricing it: what it writes, the largest key that it copies, whether it
	// may rename one.
	bill
	written, copied int64
	moved           bool
	reply           expectedReply
	reader          *admission.Account // which answers for that
	tenant          []byte             // whose server it goes to
	spoiled         bool
	suspect         bool // it runs a script of an owner on probation
	scripts         queuedScripts
}

func (tx *transaction) footprint() int { return cap(tx.commands) + tx.count*stepBytes }

func (s *session) multi(*command.Spec, [][]byte) bool {
	if s.tx != nil {
		s.fail("ERR MULTI calls can not be nested")
		return true
	}
	s.tx = &transaction{db: s.db}
	s.say(replyOK)
	return true
}

func (s *session) admitQueued(spec *command.Spec, dialect *command.Dialect) string {
	switch {
	case dialect.NoMulti(spec) && s.facts().Valkey():
		return "ERR Command '" + spec.Name + "' not allowed inside a transaction"
	case dialect.NoMulti(spec):
		return "ERR Command not allowed inside a transaction"
	case spec.Is(command.Alone):
		return "ERR " + spec.Title() + " is not allowed inside a transaction: through the gateway it takes more than one step"
	}
	return ""
}

func (s *session) enqueue(spec *command.Spec, args [][]byte) bool {
	tx := s.tx
	parsed := slices.Clone(args) // Parsing may replace arguments.
	if refusal := s.parse(spec, parsed, tx.db); refusal != "" {
		return s.refuse(spec, refusal)
	}
	if admitted, result := s.queueCost(spec, args); !admitted {
		return result
	}
	if s.w.g.handlers[spec.ID].answer != nil {
		tx.answers++
		if tx.answers > maxAnswers {
			return s.refuse(spec, "ERR a transaction may hold at most 10000 commands that the gateway answers itself")
		}
	}
	s.stored -= tx.footprint()
	tx.commands = resp.AppendCommand(tx.commands, args...)
	tx.count++
	s.stored += tx.footprint()
	tx.size += s.w.request.Size(s.scope())
	if s.w.g.handlers[spec.ID].translate != nil {
		tx.grows += preludeBytes
		tx.suspect = tx.suspect || s.onProbation()
	}
	tx.db = databaseAfter(spec, args, tx.db)
	s.say("+QUEUED\r\n")
	return true
}

func databaseAfter(spec *command.Spec, args [][]byte, db int) int {
	if spec.Name == "select" {
		if next, refusal := parseDatabase(args[1]); refusal == "" {
			return next
		}
	}
	return db
}

func (s *session) exec(spec *command.Spec, _ [][]byte) bool {
	tx := s.tx
	switch {
	case tx == nil:
		s.fail("ERR EXEC without MULTI")
		return true
	case tx.spoiled:
		s.abort("-EXECABORT Transaction discarded because of previous errors.\r\n")
		return true
	case s.watching && s.mayBeResending(): // Where its WATCH ends up decides what is sent.
		return false
	case s.watchLost:
		s.abort(string(s.proto.AppendNullArray(nil)))
		return true
	case !s.route(tx.size+tx.grows > largeRequest || tx.suspect), !s.awaitReplyRoom(tx.reply), !s.affordReplies():
		return false
	}
	if admitted, result := s.affordAll(spec, &tx.bill); !admitted {
		return result
	}
	// A reload may have changed the rules since the commands were queued.
	aim, refusal := s.aimQueued()
	if refusal != "" {
		return s.refuse(spec, refusal)
	}
	b := s.newBatch(aim)
	s.charged = s.ns.counters
	if b == nil {
		return s.refuse(spec, s.tooLarge())
	}
	s.aim = aim
	for _, cancellation := range b.cancellations {
		s.cancelLoads(cancellation)
	}
	s.write(b.commands, b.replies, nil)
	for owner := range b.owners {
		s.link.Blame(owner)
	}
	count := s.tx.count
	s.endTransaction()
	s.watching = false

	undos := b.undos
	var early []byte // the first command that the backend would not queue
	p := s.expectWrite(len(b.commands) + len(b.steps)*stepBytes)
	s.weigh(b.replies)
	s.w.owner = nil
	p.replies, p.results, p.holds = b.replies, &results{steps: b.steps, shown: count}, b.holds
	s.held = b.holds
	p.then = func(frame []byte) []byte {
		if s.pending.Front().replies > 1 {
			if early == nil && resp.IsError(frame) {
				early = bytes.Clone(frame)
			}
			return nil
		}
		for _, undo := range undos {
			undo()
		}
		if early != nil && bytes.HasPrefix(frame, []byte("-EXECABORT")) {
			return append([]byte("-EXECABORT Transaction discarded because of: "), early[1:]...)
		}
		return frame
	}
	return true
}

// aimQueued finds where the transaction goes, or why it cannot run.
func (s *session) aimQueued() (aim upstream.Route, refusal string) {
	fits := true
	if s.watching {
		aim, s.tx.tenant = upstream.Route{Pools: s.watchAim.Pools, Slot: s.watchAim.Slot}, s.watchTenant
	}
	refusal = s.eachQueued(func(*handler, *command.Spec, [][]byte) { fits = fits && (s.ns.direct != nil || s.joinAim(&aim)) })
	if aim.Pools == nil {
		aim = s.ns.home.aimAt(aim.Traits)
	}
	aim.Traits |= upstream.Transaction | upstream.Fragile
	if !fits && refusal == "" {
		return aim, s.crossSlot()
	}
	return aim, refusal
}

func (s *session) crossSlot() string {
	if s.ns.home.spread() {
		return errCrossSlot
	}
	return errMixed
}

// eachQueued parses each queued command into the worker's request, and visits it.
// It stops at the first that is refused.
func (s *session) eachQueued(visit func(*handler, *command.Spec, [][]byte)) (refusal string) {
	var parser resp.Parser
	var args [][]byte
	for rest, db := s.tx.commands, s.db; len(rest) > 0; {
		var size int
		args, size, _ = parser.Next(rest, resp.LoggedIn(), args)
		rest = rest[size:]
		spec := s.w.table.Lookup(args)
		refusal = s.admit(spec, args)
		if refusal == "" {
			refusal = s.parse(spec, args, db)
		}
		if refusal != "" {
			return refusal
		}
		visit(&s.w.g.handlers[spec.ID], spec, args)
		db = databaseAfter(spec, args, db)
	}
	return ""
}

// A batch is a transaction as the backend must see it.
type batch struct {
	cancellations [][]byte // for the shield; they go first
	commands      []byte
	replies       int
	answers       int // bytes of the replies that are already made
	steps         []step
	undos         []func()
	owners        map[scriptOwner]bool
	// holds is set if the gateway runs a command itself. One such as SELECT takes
	// effect only if EXEC succeeds, and later commands depend on it.
	holds bool
}

// newBatch returns nil if the transaction grows too large.
func (s *session) newBatch(aim upstream.Route) *batch {
	b := &batch{replies: 2, steps: make([]step, 0, s.tx.count)}
	b.commands = append(make([]byte, 0, len(multiCommand)+s.tx.size+len(execCommand)), multiCommand...)
	// While a slot migrates, its old node knows nothing of a watched key that is made on the
	// new one, and SORT finds only some of its keys. The anchor has it refuse the transaction.
	if aim.Pools.Shape().Cluster && (aim.Traits&upstream.Script != 0 || (s.watching && !s.link.WatchesImport())) {
		b.steps = append(b.steps, b.add(translation{
			request: resp.AppendCommand(nil, "EXISTS", keyspace.Anchor(aim.Slot)), treatment: treatment{then: func([]byte) []byte { return nil }},
		}))
	}
	hidden, growth := len(b.steps), s.maxGrowth()
	s.eachQueued(func(h *handler, spec *command.Spec, args [][]byte) {
		next := step{answer: h.answer}
		var fill translation
		if s.ns.direct == nil {
			s.followAim(aim)
		}
		if len(s.ns.policy.Shield()) > 0 {
			if cancellation := s.cancellation(); cancellation != nil {
				b.cancellations = append(b.cancellations, cancellation)
			}
			fill = s.shielded(true)
		}
		switch {
		case len(b.commands)+b.answers > s.tx.size+growth || s.tx.scripts.bytes > maxGrowth:
			return
		case h.answer != nil:
			next.args, b.holds = slices.Clone(args), true
		case fill.request != nil:
			next = b.add(fill)
		case h.translate != nil:
			next = b.add(s.repeatEverywhere(h.translate(s, spec, args)))
		default:
			next.treatment = s.treatment()
			if s.book().Limited() {
				s.noteUse()
			}
			b.commands, b.replies = s.w.request.Append(b.commands, s.scope()), b.replies+1
		}
		s.trackRequest()
		b.steps = append(b.steps, next)
	})
	if len(b.steps)-hidden < s.tx.count {
		return nil
	}
	b.commands = append(b.commands, execCommand...)
	return b
}

func (b *batch) add(t translation) step {
	if t.request == nil {
		b.answers += len(t.reply)
		return step{answer: func(_ *session, out []byte, _ [][]byte) []byte { return append(out, t.reply...) }}
	}
	if t.undo != nil {
		b.undos = append(b.undos, t.undo)
	}
	if t.owner != nil {
		if b.owners == nil {
			b.owners = map[scriptOwner]bool{}
		}
		b.owners[*t.owner] = true
	}
	b.commands, b.replies, b.holds = append(b.commands, t.request...), b.replies+1, b.holds || t.holds
	return step{treatment: t.treatment}
}

func (s *session) discard(*command.Spec, [][]byte) bool {
	if s.tx == nil {
		s.fail("ERR DISCARD without MULTI")
	} else {
		s.abort(replyOK)
	}
	return true
}

func (s *session) unwatch(*command.Spec, [][]byte) bool {
	s.abort(replyOK)
	return true
}

// abort drops the transaction and the watched keys, and answers with frame.
func (s *session) abort(frame string) {
	s.endTransaction()
	if s.watching && s.own != nil {
		link := s.own
		s.link, s.aim = link, s.ns.home.aimAt(upstream.Unwatch|upstream.Keyless)
		s.ask([]byte(unwatchCommand), 1, func(reply []byte) []byte {
			link.Spent = link.Spent || resp.IsError(reply)
			return nil
		})
	}
	s.watching, s.watchLost = false, false
	s.say(frame)
}

func (s *session) endTransaction() {
	if s.tx != nil {
		s.stored -= s.tx.footprint()
		s.tx = nil
	}
}

func (s *session) watch(spec *command.Spec, args [][]byte) bool {
	if refusal := s.parse(spec, args, s.db); refusal != "" {
		return s.refuse(spec, refusal)
	}
	if s.tx != nil {
		s.fail("ERR WATCH inside MULTI is not allowed")
		return true
	}
	s.countState()
	if !s.mayKeep(stateOf(args[1:])) {
		return s.refuse(spec, errTooMuchState)
	}
	if s.ns.direct == nil && s.watching && !together(s.aim, s.watchAim) {
		s.watchLost = true // A client that overlooks the error must not take the key for watched.
		return s.refuse(spec, s.crossSlot())
	}
	s.aim.Traits, s.watchAim, s.watchTenant = upstream.Watch|upstream.Fragile, s.aim, bytes.Clone(s.w.owner)
	if !s.send(true) {
		return false
	}
	if p := s.pending.Back(); s.link.IsMulti() { // A span outlives a WATCH that it could not deliver.
		p.onlyErrors, p.then = true, func(frame []byte) []byte {
			s.watchLost = s.watchLost || s.watching
			return frame
		}
	}
	s.watching, s.watchedBytes = true, s.watchedBytes+stateOf(args[1:])
	s.countState()
	return true
}
