package gateway

import (
	"github.com/sublet/sublet/internal/gateway/ban"
	"github.com/sublet/sublet/internal/limits/admission"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/redis/resp"
)

// A translation is what goes to the backend in a command's place, or else a reply for the client.
// It is one step, so it also works in a transaction.
type translation struct {
	replyHandler

	request    []byte
	extra      int // further replies, for a request of several commands
	load       int // what it weighs beyond its size
	reply      []byte
	everywhere bool             // each of the namespace's servers must run it
	exclusive  bool             // later commands wait for the reply
	undo       func()           // for a transaction that does not run after all
	owner      *ban.Owner       // set if the request runs a client's Lua
	plain      bool             // it runs no script, and weighs only its size
	charge     admission.Charge // for what it may write, if the stage admit has left that to it
}

func failure(text string) translation { return translation{reply: resp.AppendError(nil, text)} }

// send is the last stage: it queues the command, answers it, or gives it to the backend.
func (c *call) send() outcome {
	s, h := c.s, c.handler
	switch {
	case c.queued:
		return s.tx.enqueue(c)
	case h.run != nil:
		return h.run(c)
	case h.answer != nil:
		c.replyWith(s.thread.keep(h.answer(s, s.thread.scratch, c.args)))
	case c.Split:
		c.sendSplit()
	default:
		c.forward()
	}
	return done
}

func (c *call) replyWith(frame []byte) {
	if resp.IsError(frame) {
		c.countFailed()
	}
	c.s.out.reply(frame)
}

// translated reports whether translate may have anything to send in the command's place.
func (c *call) translated() bool {
	return c.handler.translate != nil || len(c.s.ns.policy.Shield()) > 0
}

// translate returns the zero value for a command that goes as it is.
func (c *call) translate() translation {
	if c.handler.translate == nil {
		return c.s.shield.translate(c)
	}
	t := c.handler.translate(c)
	if !t.plain {
		t.load = c.scriptLoad()
	}
	return t
}

// forward sends one command on the connection that schedule has picked.
func (c *call) forward() {
	s := c.s
	if c.size > hugeRequest {
		s.backend.dedicated.Spent = true
	}
	var t translation
	if c.translated() {
		t = c.translate()
	}
	s.tracking.noteRequest(c)
	switch {
	case t.request != nil:
		c.sendTranslation(&t)
	case t.reply != nil:
		c.replyWith(t.reply)
	case c.request.Blocks:
		c.sendBlocking()
	default:
		c.sendRequest()
	}
}

// sendRequest sends the command itself, with the prefix on its names.
func (c *call) sendRequest() {
	s, r := c.s, &c.request
	if c.spec.Syntax == command.Sort && c.At.Cluster && r.HasPatterns() { // The keys that it reads must all be on its node.
		s.backend.sendGuard(c.Route, resp.AppendCommand(nil, "EXISTS", keyspace.Anchor(c.Slot)))
	}
	conn := s.backend.current
	conn.SetRoute(c.Route)
	conn.Send(r.Append(conn.Reserve(&s.out, s.ns, c.spec.Bare(len(r.Args)), c.size), c.scope()), 1)
	c.expect(c.size).replyHandler = c.replyHandler()
}

func (c *call) sendTranslation(t *translation) {
	s := c.s
	if t.everywhere && s.ns.direct == nil {
		sendEverywhere(s, t.request, t.request, passOn)
		return
	}
	s.backend.write(c.Route, t.request, 1+t.extra, t.owner)
	p := c.expect(len(t.request))
	p.onReply, p.onlyErrors, p.lookup = t.onReply, t.onlyErrors, t.lookup
	p.replies += t.extra
	p.weigh(t.load)
	if t.charge != (admission.Charge{}) {
		p.charges = append(p.charges, t.charge)
	}
	if t.exclusive {
		s.out.suspendUntil(p)
	}
}

// expect notes that the command has been sent. What was set aside for it is held until its reply is complete.
func (c *call) expect(size int) *pending {
	p := c.s.out.expect(c.Route, size)
	c.handOver(p)
	return p
}

func (c *call) handOver(p *pending) {
	p.charge, c.charge = c.charge, admission.Charge{}
	p.timing.spec = c.spec
	p.shrinksOnly = c.verdict != admission.Allow
	if a := c.s.attempt; a != nil {
		p.charges, a.charges = a.charges, nil
	}
	if c.reply.room != nil {
		p.reply = c.reply
		p.reply.room.Add(p.reply.size)
	}
}

// replyHandler returns what to do with the reply to the command itself.
func (c *call) replyHandler() replyHandler {
	if read, ok := c.fastRead(); ok {
		return replyHandler{onReply: countFastRead(read, c.counters), counters: c.counters}
	}
	return replyHandler{plan: c.request.Plan(c.scope()), lookup: c.spec.Flags & (command.Lookup | command.LookupEach), counters: c.counters}
}

// planPing sends a PING where its answer means most.
func planPing(c *call) outcome {
	if c.s.ns.direct == nil && c.s.pubsub.active() {
		c.Route = c.s.pubsub.anyRoute(c.Route)
	}
	return proceed
}

func cmdPing(c *call) outcome {
	s := c.s
	if s.ns.direct == nil && !s.pubsub.active() && s.tracking.on() && s.backend.use(true) {
		// Its answer says that no invalidation is still on its way, from any server.
		s.backend.sendToAll(s.backend.dedicated.Reached(), 0, resp.AppendCommand(nil, c.args...), passOn)
	} else {
		c.forward()
	}
	return done
}

// planClusterCommand answers as a standalone server would, where the backend may be none.
func planClusterCommand(c *call) outcome {
	if c.s.ns.direct == nil && (c.spec.Name == "cluster|help" || !c.serverInfo().Valkey()) {
		return c.fail(errNoCluster)
	}
	return proceed
}
