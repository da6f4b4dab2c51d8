package gateway

import (
	"slices"

	"github.com/sublet/sublet/internal/gateway/ban"
	"github.com/sublet/sublet/internal/gateway/routing"
	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/limits/admission"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/lua"
	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/internal/telemetry/counter"
)

const (
	// stepBytes is about what a queued command costs at EXEC, beyond its own bytes.
	stepBytes = 96
	// usualBytes holds the commands of a short transaction.
	usualBytes = 256
	// maxAnswers bounds the commands of one transaction that the gateway runs
	// itself. All run at once, and a short one can have a long reply.
	maxAnswers   = 10_000
	preludeBytes = 16 << 10
	// Its scripts' text may add growthAllowances of the namespace's allowance to a transaction, up to maxGrowth.
	growthAllowances = 8
	maxGrowth        = 256 << 20
)

// A transaction is an open MULTI. Its commands wait here and go out together at
// EXEC, so that it can use a shared connection.
type transaction struct {
	s        *session
	commands []byte // as the client sent them
	count    int
	answers  int
	db       int // after the SELECTs queued so far
	spoiled  bool
	// The first tenant whose keys it names, and how many commands do. EXEC waits for that one's limit on ops.
	tenant     []byte
	tenantsOwn int
	kind       uint64         // that of its last command that may be slow
	others     map[string]int // the same counts for further tenants, if any limit on ops applies

	size        int  // the most that they grow to when rewritten
	scriptText  int  // and about how much further, when each script is sent as wrapped text
	onProbation bool // the owner of one of those is
	scripts     queuedScripts

	// Of its commands that list keys: see listing.go.
	lists       lua.Lists
	loaded      lua.Lists // of the scripts that it loads, which any EVALSHA after that may mean
	listed      []byte    // the tenant whose keys all of them list, if there is one
	needsNames  bool      // one cannot run without them
	scriptLists bool      // one is a script

	tracking queuedTracking

	// From resolve, for as long as the thread has that snapshot.
	resolved *snapshot
	where    routing.Transaction
	shard    *shard
	reply    expectedReply
}

func (tx *transaction) footprint() int { return cap(tx.commands) + tx.count*stepBytes }

func (tx *transaction) enqueue(c *call) outcome {
	if refusal := tx.noteListing(c); refusal != "" {
		return c.refuse(refusal)
	}
	if c.spec.Name == "client|tracking" {
		tx.tracking.add(c.args)
	}
	if c.handler.answer != nil || c.handler.queued != nil {
		tx.answers++
		if tx.answers > maxAnswers {
			return c.refuse("ERR a transaction may hold at most 10000 commands that the gateway answers itself")
		}
	}
	before := tx.footprint()
	tx.commands = slices.Grow(tx.commands, max(c.length, usualBytes-len(tx.commands)))
	tx.commands = resp.AppendCommand(tx.commands, c.args...)
	tx.count++
	tx.pace(c)
	if c.mayBeSlow() {
		tx.kind = c.commandKind() << 10
	}
	tx.s.memory.stored += tx.footprint() - before
	tx.size += c.size
	if c.handler.translate != nil {
		tx.scriptText += preludeBytes
		tx.onProbation = tx.onProbation || c.onProbation()
	}
	tx.db = c.databaseAfter()
	return c.answer("+QUEUED\r\n")
}

func (c *call) databaseAfter() int {
	if c.spec.Name == "select" {
		if next, refusal := c.s.parseDatabase(c.args[1]); refusal == "" {
			return next
		}
	}
	return c.db
}

// counters returns those of its first tenant, or else its login's.
func (tx *transaction) counters(login *counter.Set) *counter.Set {
	if tx.tenant == nil {
		return login
	}
	return tx.s.ns.appCounters.Tenant(tx.tenant)
}

func (tx *transaction) end() {
	tx.s.memory.stored -= tx.footprint()
	tx.s.tx = nil
}

// walk resolves each queued command again, since a reload may have changed the rules, and
// visits it. It stops at the first that is refused.
func (tx *transaction) walk(visit func(*call)) (refusal string) {
	s, part := tx.s, &tx.s.thread.part
	defer part.release()
	var parser resp.Parser
	args := make([][]byte, 0, 8)
	for rest, db := tx.commands, s.db; len(rest) > 0; db = part.databaseAfter() {
		var size int
		args, size, _ = parser.Next(rest, resp.LoggedIn(), args)
		rest = rest[size:]
		part.begin(s, s.thread.table.Lookup(args), args, db)
		if refusal := part.resolve(); refusal != "" {
			return refusal
		}
		part.size = part.request.Size(part.scope())
		visit(part)
	}
	return ""
}

// resolve finds where the transaction goes, or why it cannot run.
func (tx *transaction) resolve() (refusal string) {
	s, locations := tx.s, &tx.s.ns.locations
	if tx.resolved == s.thread.snapshot {
		return ""
	}
	tx.where, tx.reply = routing.Transaction{}, expectedReply{}
	if s.watch.active {
		tx.where = *s.watch.where
	}
	fits := true
	refusal = tx.walk(func(part *call) {
		fits = fits && (s.ns.direct != nil || locations.Join(&tx.where, &part.request, part.Target, part.tenant))
		tx.reply.add(part.expectedReply())
	})
	if refusal == "" && !fits {
		return locations.CrossSlot()
	}
	if tx.lists&^lua.Reports != 0 { // Lua will look for keys that it does not declare.
		tx.where.Traits |= upstream.Script
	}
	locations.Finish(&tx.where)
	at := locations.For(tx.where.Tenant)
	if at.Pools != tx.where.Pools {
		at = locations.Home
	}
	tx.shard, tx.resolved = s.ns.shardOf(at, tx.where.Slot), s.thread.snapshot
	return refusal
}

// each visits the commands of a transaction that has been resolved.
func (tx *transaction) each(visit func(*call)) {
	ns := tx.s.ns
	tx.walk(func(part *call) {
		if ns.direct == nil {
			part.tenant = ns.locations.Follow(&tx.where, &part.request, &part.Target, part.tenant)
			part.shard = ns.shardOf(part.At, part.Slot)
		}
		visit(part)
	})
}

// maxGrowth bounds what the gateway may add to the transaction, which the backend must hold whole.
func (tx *transaction) maxGrowth() int {
	if ns := tx.s.ns; tx.scriptText > 0 && !ns.isOperator {
		return int(min(growthAllowances*ns.recordLimits().Account(ns.name).Allowance(), maxGrowth))
	}
	return maxGrowth
}

// tooLarge returns the refusal for a transaction that has passed a bound.
func (tx *transaction) tooLarge() string {
	if tx.maxGrowth() < maxGrowth && tx.scripts.bytes <= maxGrowth {
		return "OOM the scripts of this transaction are too large for the namespace's memory: split it into smaller ones"
	}
	return "ERR the scripts of one transaction may total at most 256 MiB"
}

// A batch is a transaction as the backend must see it.
type batch struct {
	commands []byte
	replies  int
	answers  int // bytes of the replies that are already made
	steps    []execStep
	undos    []func()
	owners   map[ban.Owner]bool
	tenant   *counter.Set // the first whose keys it names
	// exclusive is set if the gateway runs a command itself. One such as SELECT takes
	// effect only if EXEC succeeds, and later commands depend on it.
	exclusive bool
}

// newBatch takes the verdict for its scripts. It returns nil if the transaction grows too large.
func (tx *transaction) newBatch(verdict admission.Verdict) *batch {
	const multi, exec = "*1\r\n$5\r\nMULTI\r\n", "*1\r\n$4\r\nEXEC\r\n"
	s, route := tx.s, tx.where.Route
	b := &batch{replies: 2, steps: make([]execStep, 0, tx.count)}
	b.commands = append(make([]byte, 0, len(multi)+tx.size+len(exec)), multi...)
	// While a slot migrates, its old node knows nothing of a watched key that is made on the
	// new one, and SORT finds only some of its keys. The anchor has it refuse the transaction.
	if route.Pools.Shape().Cluster && (route.Traits&upstream.Script != 0 || (s.watch.active && !s.backend.current.WatchesImport())) {
		b.addTranslation(translation{request: resp.AppendCommand(nil, "EXISTS", keyspace.Anchor(route.Slot)), replyHandler: replyHandler{onReply: ignore}})
	}
	hidden, most := len(b.steps), tx.size+tx.maxGrowth()
	tx.each(func(part *call) {
		if len(b.commands)+b.answers <= most && tx.scripts.bytes <= maxGrowth {
			part.verdict = verdict
			b.add(part)
			s.listing().noteWrites(part)
			s.tracking.noteRequest(part)
		}
	})
	if len(b.steps)-hidden < tx.count {
		for _, undo := range b.undos {
			undo()
		}
		return nil
	}
	b.commands = append(b.commands, exec...)
	return b
}

func (b *batch) add(c *call) {
	if b.tenant == nil && len(c.tenant) > 0 {
		b.tenant = c.counters
	}
	if c.handler.queued != nil {
		if t := c.handler.queued(c); t.request != nil || t.reply != nil {
			b.addTranslation(t)
			return
		}
	}
	if c.handler.answer != nil {
		b.steps = append(b.steps, execStep{answer: c.handler.answer, args: slices.Clone(c.args)})
		b.exclusive = true
		return
	}
	if c.translated() {
		if t := c.translate(); t.request != nil || t.reply != nil {
			b.addTranslation(repeatEverywhere(c.s, t))
			return
		}
	}
	b.steps = append(b.steps, execStep{replyHandler: c.replyHandler()})
	b.commands = c.request.Append(b.commands, c.scope())
	b.replies++
}

func (b *batch) addTranslation(t translation) {
	if t.request == nil {
		b.answers += len(t.reply)
		b.steps = append(b.steps, execStep{answer: func(_ *session, out []byte, _ [][]byte) []byte { return append(out, t.reply...) }})
		return
	}
	if t.undo != nil {
		b.undos = append(b.undos, t.undo)
	}
	if t.owner != nil {
		if b.owners == nil {
			b.owners = map[ban.Owner]bool{}
		}
		b.owners[*t.owner] = true
	}
	b.steps = append(b.steps, execStep{replyHandler: t.replyHandler})
	b.commands = append(b.commands, t.request...)
	b.replies++
	b.exclusive = b.exclusive || t.exclusive
}

// An execStep says where one element of EXEC's reply comes from.
type execStep struct {
	replyHandler

	answer answer // if set, the gateway runs the command with args
	args   [][]byte
}

// execResults turns the backend's reply to a successful EXEC into the client's, one
// element at a time, so that a long one is never held whole.
type execResults struct {
	steps   []execStep // those still to come
	shown   int        // how many of all the steps are the client's
	scanner resp.Scanner
	opened  bool
}

// takes reports whether a part of EXEC's reply belongs to an array of results.
func (r *execResults) takes(part []byte) bool {
	return r.opened || (part[0] == '*' && !resp.IsNull(part))
}

func (r *execResults) relay(o *output, part []byte, last bool) {
	s, t := o.s, o.s.thread
	if !r.opened {
		_, part = resp.Elements(part)
		r.opened = true
		o.emit(t.keep(resp.AppendArray(t.scratch, r.shown)))
	}
	for len(r.steps) > 0 && s.state != closed {
		step, whole := &r.steps[0], true
		switch {
		case step.answer != nil:
			o.emit(t.keep(step.answer(s, t.scratch, step.args)))
			s.memory.enforce()
		case len(part) == 0 && !last:
			return
		case len(part) == 0:
			s.drop("the backend's reply to EXEC is shorter than the transaction")
		default:
			var n int
			n, whole, _ = r.scanner.Scan(part)
			if n == 0 {
				s.drop("the backend's reply to EXEC cannot be read")
				return
			}
			o.relay(&step.replyHandler, part[:n], whole)
			part = part[n:]
		}
		if whole {
			r.steps = r.steps[1:]
		}
	}
}
