package gateway

import (
	"strings"
	"time"

	"github.com/sublet/sublet/internal/cacheentry"

	"github.com/sublet/sublet/internal/gateway/timeshare"

	"github.com/sublet/sublet/internal/namespace/shield"

	"github.com/sublet/sublet/internal/gateway/routing"
	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/limits/admission"
	"github.com/sublet/sublet/internal/namespace/rewrite"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/internal/telemetry/counter"
)

// A call is one command on its way through the pipeline. Each thread reuses one, so nothing is
// allocated. For that reason no callback may keep a call: it copies out what it needs.
type call struct {
	s             *session
	spec          *command.Spec // nil if the command is unknown
	handler       *handler
	args          [][]byte
	libraryScript *cacheentry.Script // the one that it runs, if any
	db            int
	queued        bool // it is inside MULTI
	// Its bytes in the input, how many it has taken, and the input that has come behind it.
	raw    []byte
	length int
	behind []byte

	unshown bool // monitors are not to see it when it is done

	// From parse and authorize.
	request  rewrite.Request
	parsed   bool         // request holds it
	tenant   []byte       // whose keys an app login's command names
	counters *counter.Set // whom it counts against

	// From route.
	routing.Target
	shard *shard
	size  int // about what it sends
	// forwarded means that it is sent as it is, or translated, and not by a handler's own code.
	forwarded bool
	dedicated bool // it needs a connection of the session's own

	// From paceTenant.
	wasPutOff       bool
	unspent         *admission.Account // the tenant's, if the command is yet to count against its limit on ops
	unspentCommands int
	unspentOthers   map[string]int // see transaction.others

	// From schedule and admit.
	cached  bool // it goes to the read cache
	kind    kind
	quick   *quickKind // nil unless it may be slow
	anyKey  *quickKind // with quick: the same for all keys, or nil for a script
	reply   expectedReply
	charge  admission.Charge
	verdict admission.Verdict // for a script: whether it may add data

	shielded *shield.Key // the one that it reads or fills, if it is sent so
}

// An attempt is what outlasts a wait of one command: the work that a retry must not repeat.
type attempt struct {
	scripts             scriptLookup
	waitedForSubscribes bool
	parts               []*routing.Part // of a split command
	due                 time.Time       // its turn under its tenant's limit on ops, once it has one
	turn                *timeshare.Turn // for its share of the backend's time
	listing             *listing
	pricing
}

// thisAttempt returns the attempt of the current command. Most commands need none.
func (s *session) thisAttempt() *attempt {
	if s.attempt == nil {
		s.attempt = new(attempt)
	}
	return s.attempt
}

// endAttempt also gives back any room that the command was granted and has not used.
func (s *session) endAttempt() {
	if s.attempt != nil {
		settleAll(s.attempt.charges)
		s.attempt.passTurn()
		s.attempt = nil
	}
}

// begin makes c a new command of a session.
func (c *call) begin(s *session, spec *command.Spec, args [][]byte, db int) {
	c.s, c.spec, c.args, c.db = s, spec, args, db
	c.handler = s.thread.gateway.handlers.of(spec)
	c.libraryScript = nil
	if c.handler.evaluates {
		c.libraryScript = findLibraryScript(spec, args)
	}
	c.queued = s.tx != nil && !c.handler.inMulti
	c.parsed, c.forwarded, c.dedicated, c.verdict = false, false, false, admission.Allow
	c.tenant, c.reply.room = nil, nil
	c.quick, c.cached, c.unshown = nil, false, false
	c.wasPutOff, c.unspent, c.unspentOthers, c.shielded = false, nil, nil, nil
	if s.ns == nil {
		c.counters, c.At = nil, nil
		return
	}
	c.counters, c.Target = s.ns.counters, s.ns.locations.Keyless()
}

// release drops the call's hold on a session and its input.
func (c *call) release() {
	c.s, c.args, c.tenant, c.raw, c.behind = nil, nil, nil, nil, nil
	c.request.Release()
}

// eachPart visits the commands that a call sends: those of a transaction, the parts of a split command, or else itself.
func (c *call) eachPart(visit func(part *call)) {
	switch {
	case c.handler.exec:
		c.s.tx.each(visit)
	case c.Split:
		c.eachSplitPart(visit)
	default:
		visit(c)
	}
}

// compound reports whether eachPart visits other calls than c.
func (c *call) compound() bool { return c.Split || c.handler.exec }

// serverInfo returns what is known of the backend that the command goes to.
func (c *call) serverInfo() *upstream.ServerInfo {
	if c.At == nil {
		return c.s.thread.gateway.unprobed
	}
	return c.At.Pools.Info()
}

// scope returns the prefixes for the command's names.
func (c *call) scope() *rewrite.Scope {
	if c.spec.Class == command.Channel {
		return c.At.Channels
	}
	return c.At.Keys
}

// stored returns the stored form of one of the command's names.
func (c *call) stored(name []byte) string { return c.request.Plan(c.scope()).Prefix.Join(string(name)) }

// ok answers the command with OK.
func (c *call) ok() outcome { return c.answer(replyOK) }

// answer answers the command with a frame that is a constant.
func (c *call) answer(frame string) outcome {
	c.s.out.replyText(frame)
	return done
}

// fail answers the command with an error that Redis would give too. Its text starts with its code.
func (c *call) fail(text string) outcome {
	c.countFailed()
	c.s.out.replyError(text)
	return done
}

func (c *call) countFailed() {
	if c.s.ns != nil && c.spec != nil {
		c.s.ns.tally(c.spec).Failed.Add(1)
	}
}

// refuse answers a command that the gateway will not run, counts it, and spoils an open transaction.
func (c *call) refuse(text string) outcome {
	if c.counters != nil && !c.isGreeting() {
		c.counters.Refusals.Add(1)
		c.sampleRefusal(text)
	}
	return c.reject(text)
}

// isGreeting reports whether the command is one that client libraries try on each connection, and do without.
func (c *call) isGreeting() bool {
	if len(c.args) < 2 || !resp.IsKeyword(c.args[0], "client") {
		return false
	}
	sub := string(c.args[1])
	return strings.EqualFold(sub, "setinfo") || strings.EqualFold(sub, "capa") || strings.EqualFold(sub, "maint_notifications")
}

// reject is refuse without the counting.
func (c *call) reject(text string) outcome {
	s := c.s
	c.unshown = true
	s.out.counters = c.counters
	s.pubsub.subscribing = false
	c.auditRefusal()
	if s.ns != nil && c.spec != nil {
		s.ns.tally(c.spec).Rejected.Add(1)
	}
	if c.handler.exec {
		return abortTransaction(c, "-EXECABORT Transaction discarded because of: "+strings.TrimPrefix(text, "ERR ")+"\r\n")
	}
	if s.tx != nil {
		s.tx.spoiled = true
	}
	s.out.replyError(text)
	return done
}
