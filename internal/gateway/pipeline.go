package gateway

import (
	"cmp"

	"github.com/sublet/sublet/internal/gateway/routing"
	"github.com/sublet/sublet/internal/limits/admission"
)

// An outcome is what a stage or a handler has made of a command.
type outcome uint8

const (
	proceed outcome = iota // to the next stage
	done                   // it has been answered, or sent
	// retryLater means that the session is suspended, and that the command starts again when it is resumed.
	// So a stage that returns this must leave nothing half done, but in the session's attempt.
	retryLater
)

// run takes a command through the pipeline. Plain commands, scripts, transactions
// and split commands all go this way: the last two are one call with several parts.
func (c *call) run() outcome {
	if refusal := c.resolve(); refusal != "" {
		return c.refuse(refusal)
	}
	if c.fromLibrary() && c.shardIsStalled() {
		return c.putOff(errStalled)
	}
	if result := c.paceTenant(); result != proceed {
		return result
	}
	if result := c.plan(); result != proceed {
		return result
	}
	if result := c.schedule(); result != proceed {
		return result
	}
	if result := c.admit(); result != proceed {
		return result
	}
	if c.cached {
		return c.sendCached()
	}
	c.shield()
	return c.sendTimed()
}

// resolve finds what a command is, whether it may run, and where. It changes
// nothing, so EXEC can do it again for each queued command.
func (c *call) resolve() (refusal string) {
	if refusal := c.parse(); refusal != "" {
		return refusal
	}
	if refusal := c.authorize(); refusal != "" {
		return refusal
	}
	return c.route()
}

// execute runs a session's next command, which came as raw. behind is the input that follows it.
// The call's length is then all that it has taken, which may be more: see takeRun.
func (c *call) execute(s *session, args [][]byte, raw, behind []byte) outcome {
	spec := s.client.lastCommand // Clients repeat themselves, and comparing is cheaper than hashing.
	if spec == nil || !spec.IsCalledBy(args[0]) {
		spec = s.thread.table.Lookup(args)
	}
	c.begin(s, spec, args, s.db)
	c.raw, c.length, c.behind = raw, len(raw), behind
	if c.queued {
		c.db = s.tx.db
	}
	mode := s.replyMode
	if mode == skipNext {
		s.replyMode = repliesOn
	}
	s.out.begin(c.counters, mode != repliesOn, len(behind) > 0)
	owed := s.out.pending.Len()
	run := (*call).run
	if spec == nil {
		run = (*call).runUnknown
	}
	if run(c) == retryLater {
		s.replyMode = mode
		return retryLater
	}
	c.finish(c.length, s.out.pending.Len() > owed)
	return done
}

// finish counts a command that has run.
func (c *call) finish(size int, sent bool) {
	s := c.s
	c.sample(sent)
	c.sampleUnmatched()
	if !s.thread.gateway.monitors.Idle() {
		c.show()
	}
	if s.tracking.on() {
		s.tracking.afterCommand(c, sent)
	}
	if s.shield.runs != nil {
		s.shield.follow(c)
	}
	s.client.lastCommand = c.spec
	s.endAttempt()
	if c.charge != (admission.Charge{}) { // It was admitted, and then not sent after all.
		c.charge.Settle()
		c.charge = admission.Charge{}
	}
	if c.counters == nil {
		return
	}
	if s.ns != nil && c.spec != nil {
		s.ns.tally(c.spec).Count.Add(1)
	}
	c.counters.Commands.Add(1)
	c.counters.BytesIn.Add(uint64(size))
	c.counters.Stir()
	c.spendTenantsOps()
	if s.ns != nil && s.ns.paced && !c.wasPutOff {
		c.pace()
	}
}

// route finds the server that has the command's keys.
func (c *call) route() (refusal string) {
	ns := c.s.ns
	if c.handler.local() && !c.queued {
		return ""
	}
	if ns.locations.Home.Stopped != "" && !c.handler.local() && !ns.paused {
		return ns.locations.Home.Stopped
	}
	if c.parsed && c.request.Spans {
		return c.routeAcross()
	}
	if ns.direct != nil || !c.parsed {
		c.shard = ns.homeShard()
		return ""
	}
	options := routing.Options{Queued: c.queued, Mixes: c.s.isOperator || (!c.queued && ns.rules.Spans(c.spec))}
	runsLua := routing.RunsLua(c.spec)
	if runsLua {
		options.AnySlots, options.Script = c.libraryScript != nil, c.undeclaredScript()
	}
	var tenant []byte
	c.Target, tenant, refusal = ns.locations.Route(&c.request, options)
	if runsLua && tenant != nil {
		if err := ns.rules.CheckEnabled(tenant); err != nil { // It may be a guess, which no check has seen.
			return "NOPERM " + err.Error()
		}
		c.tenant = tenant
	}
	c.shard = ns.shardOf(c.At, c.Slot)
	dialect := c.serverInfo().Dialect
	if c.At != ns.locations.Home && (!dialect.Knows(c.spec) || dialect.Foreign(c.spec)) {
		return "ERR the backend of this tenant does not have " + c.spec.Title()
	}
	return cmp.Or(refusal, c.request.Flaw(dialect))
}

// plan decides how a command is sent, once it is known that its namespace is not about to move.
func (c *call) plan() outcome {
	s, h := c.s, c.handler
	s.out.counters = c.counters
	if !h.local() && s.ns.paused {
		return s.thread.paused.add(s)
	}
	if h.local() && !c.queued {
		return proceed
	}
	c.size = c.request.Size(c.scope())
	c.forwarded = !c.queued && (h.run == nil || h.plan != nil)
	switch {
	case c.queued:
	case h.plan != nil:
		return h.plan(c)
	case c.Split:
		return c.planSplit()
	case c.forwarded && c.request.Blocks:
		return c.planBlocking()
	}
	return proceed
}

// schedule has a command wait for its turn, for whatever it must not overtake, and for a connection.
func (c *call) schedule() outcome {
	s, h := c.s, c.handler
	if s.ns == nil {
		return proceed
	}
	switch {
	case c.overtakesFastRead():
		return s.suspend(waitReplies)
	// One that waits for the backend's time has had this turn. If it queued again, it would lose each turn while waiting for the other.
	case c.needsTurn() && s.attempt.ownTurn() == nil && !c.shard.load.Admit(s):
		return s.suspend(waitTurn)
	case !h.beforeLogin && !h.whileSubscribed && s.ns.subscribes.mustWait(s):
		return s.suspend(waitSubscribe)
	case s.tracking.on() && !s.tracking.feedsReady(c):
		return s.suspend(waitFeed)
	case h.readsScripts && !c.lookUpScripts():
		return s.suspend(waitReplies)
	case !c.forwarded:
		return proceed
	case !c.hasNames():
		return retryLater
	case !c.useCache() && !s.backend.use(c.dedicated || c.size > largeRequest || (h.translate != nil && c.onProbation())):
		return s.suspend(waitReplies)
	case !c.awaitTime():
		return s.suspend(waitTime)
	case !c.replyFits():
		return s.suspend(waitTurn)
	}
	return proceed
}

// needsTurn reports whether the command may send anything now.
func (c *call) needsTurn() bool {
	h := c.handler
	return !h.local() && !c.queued && (!h.inMulti || h.plan != nil)
}
