package gateway

import (
	"bytes"
	"cmp"

	"github.com/sublet/sublet/internal/gateway/routing"
	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/redis/resp"
)

// watch is a session's WATCH. The backend keeps it, on the dedicated connection.
type watch struct {
	active bool
	lost   bool                 // a WATCH has failed, or its namespace has moved since, so EXEC must fail
	where  *routing.Transaction // set while it is active
}

func cmdMulti(c *call) outcome {
	s := c.s
	if s.tx != nil {
		return c.fail("ERR MULTI calls can not be nested")
	}
	s.tx = &transaction{s: s, db: s.db}
	return c.ok()
}

func planExec(c *call) outcome {
	s, tx := c.s, c.s.tx
	switch {
	case tx == nil:
		return c.fail("ERR EXEC without MULTI")
	case tx.spoiled:
		return abortTransaction(c, "-EXECABORT Transaction discarded because of previous errors.\r\n")
	case s.watch.active && s.backend.mayResend(): // Where its WATCH ends up decides what is sent.
		return s.suspend(waitReplies)
	case s.watch.lost:
		return abortTransaction(c, string(s.proto.AppendNullArray(nil)))
	}
	if refusal := tx.resolve(); refusal != "" {
		return c.refuse(refusal)
	}
	if result := tx.tracking.run(s); result != proceed {
		return result
	}
	c.Route, c.shard = tx.where.Route, tx.shard
	c.size, c.dedicated = tx.size+tx.scriptText, tx.onProbation
	return proceed
}

func cmdExec(c *call) outcome {
	s, tx := c.s, c.s.tx
	if refusal := tx.checkNames(); refusal != "" {
		return c.refuse(refusal)
	}
	b := tx.newBatch(c.verdict)
	if b == nil {
		return c.refuse(tx.tooLarge())
	}
	if queued := tx.tracking; queued.commands != nil {
		b.undos = append(b.undos, func() { queued.undo(s) })
		b.exclusive = true
	}
	s.backend.write(c.Route, b.commands, b.replies, nil)
	for owner := range b.owners {
		s.backend.current.SetScriptOwner(owner)
	}
	c.showTransaction()
	tx.end()
	s.watch.active = false

	p := c.expect(len(b.commands) + len(b.steps)*stepBytes)
	p.weigh(b.replies)
	p.replies, p.results = b.replies, &execResults{steps: b.steps, shown: tx.count}
	p.onReply = onFailedExec(s, b.undos)
	p.counters = cmp.Or(b.tenant, p.counters)
	if b.exclusive {
		s.out.suspendUntil(p)
	}
	// The transaction came in one piece. Like Redis, give +QUEUED and the results in one write.
	if s.conn.Buffered() > 0 && s.out.pending.Len() == 1 {
		s.conn.Gather(true)
	}
	return done
}

// onFailedExec takes the replies to MULTI and to each queued command, and that to EXEC unless it has results.
func onFailedExec(s *session, undos []func()) onReply {
	var cause []byte // the first command that the backend would not queue
	return func(frame []byte) []byte {
		if s.out.pending.Front().replies > 1 {
			if cause == nil && resp.IsError(frame) {
				cause = bytes.Clone(frame)
			}
			return nil
		}
		for _, undo := range undos {
			undo()
		}
		if cause != nil && bytes.HasPrefix(frame, []byte("-EXECABORT")) {
			return append([]byte("-EXECABORT Transaction discarded because of: "), cause[1:]...)
		}
		return frame
	}
}

func cmdDiscard(c *call) outcome {
	if c.s.tx == nil {
		return c.fail("ERR DISCARD without MULTI")
	}
	return abortTransaction(c, replyOK)
}

func cmdUnwatch(c *call) outcome { return abortTransaction(c, replyOK) }

// abortTransaction drops any transaction and the watched keys, and answers with frame.
func abortTransaction(c *call, frame string) outcome {
	s := c.s
	if s.tx != nil {
		s.tx.tracking.undo(s)
		s.tx.end()
	}
	if conn := s.backend.dedicated; s.watch.active && conn != nil {
		s.backend.use(true)
		route := s.ns.locations.Home.Route(upstream.Unwatch | upstream.Keyless)
		s.backend.sendInternal(route, resp.AppendCommand(nil, "UNWATCH"), 1, func(reply []byte) []byte {
			conn.Spent = conn.Spent || resp.IsError(reply)
			return nil
		})
	}
	s.watch = watch{}
	return c.answer(frame)
}

func planWatch(c *call) outcome {
	s := c.s
	if s.tx != nil {
		return c.fail("ERR WATCH inside MULTI is not allowed")
	}
	s.memory.countBackendState()
	if !s.memory.mayKeep(stateOf(c.args[1:])) {
		return c.refuse(errTooMuchState)
	}
	if s.ns.direct == nil && s.watch.active && !routing.Together(c.Route, s.watch.where.Route) {
		s.watch.lost = true // A client that overlooks the error must not take the key for watched.
		return c.refuse(s.ns.locations.CrossSlot())
	}
	c.Traits, c.dedicated = upstream.Watch|upstream.Fragile, true
	return proceed
}

func cmdWatch(c *call) outcome {
	s := c.s
	c.forward()
	if p := s.out.pending.Back(); s.backend.current.IsMulti() { // It outlives a WATCH that it could not deliver.
		p.onlyErrors = true
		p.onReply = func(frame []byte) []byte {
			s.watch.lost = s.watch.lost || s.watch.active
			return frame
		}
	}
	s.watch.active = true
	s.watch.where = &routing.Transaction{Route: upstream.Route{Pools: c.Pools, Slot: c.Slot}, Tenant: bytes.Clone(c.tenant)}
	s.memory.watched += stateOf(c.args[1:])
	s.memory.countBackendState()
	return done
}
