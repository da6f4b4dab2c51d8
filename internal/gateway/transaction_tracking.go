package gateway

import (
	"cmp"
	"slices"

	"github.com/sublet/sublet/internal/redis/resp"
)

// queuedTracking is a transaction's CLIENT TRACKING commands. Each takes several steps, so they
// run just before the transaction is sent, and are undone if that does not run after all.
type queuedTracking struct {
	commands [][][]byte
	// Of those that have run: the reply, and a copy of the mode that followed.
	replies [][]byte
	modes   []*trackingMode
	// How many of them the batch has passed, and the mode there.
	answered int
	shown    *trackingMode
	begun    bool // the next has, and its reply is yet to be told from the mode
	// first is the mode before all of them, and last that before the one that has begun.
	first, last *trackingMode
}

func (q *queuedTracking) add(args [][]byte) {
	var kept [][]byte
	for _, arg := range args {
		kept = append(kept, slices.Clone(arg))
	}
	q.commands = append(q.commands, kept)
}

// run runs the commands that are left, with their replies muted.
func (q *queuedTracking) run(s *session) outcome {
	t := &s.tracking
	for len(q.replies) < len(q.commands) {
		args := q.commands[len(q.replies)]
		if q.begun {
			q.begun = false
			q.note(q.replyTo(args, t.mode), t.mode)
			continue
		}
		if s.out.pending.Len() > 0 {
			return s.suspend(waitReplies)
		}
		if len(q.replies) == 0 {
			q.first, q.shown = t.mode, t.mode.clone()
		}
		if refusal := t.check(args); refusal != "" {
			if next, _ := parseTracking(args); next != nil && next.redirect != 0 {
				return q.refuseRedirected(s, next.redirect, refusal)
			}
			q.note(resp.AppendError(nil, refusal), t.mode)
			continue
		}
		q.begun, q.last = true, t.mode
		muted, part := s.out.muted, &s.thread.part
		s.out.muted = true // Until the session goes on.
		part.begin(s, s.thread.table.Lookup(args), args, s.db)
		cmdClientTracking(part)
		part.release()
		if s.waits != 0 {
			return retryLater
		}
		s.out.muted = muted
	}
	if len(q.commands) > 0 && t.on() && !t.mode.bcast && t.reader == nil && t.startReading().catchUp() {
		return s.suspend(waitFeed)
	}
	return proceed
}

// refuseRedirected first looks for the target of a command that is wrong anyway: Redis reports a missing one before all else.
func (q *queuedTracking) refuseRedirected(s *session, target int64, refusal string) outcome {
	text := errNoTarget
	s.visitPeers(func(peer *session) {
		if peer.client.id == target {
			text = refusal
		}
	}, func(out []byte) []byte {
		q.note(resp.AppendError(nil, text), s.tracking.mode)
		return out
	})
	return retryLater
}

func (q *queuedTracking) note(reply []byte, mode *trackingMode) {
	q.replies = append(q.replies, reply)
	q.modes = append(q.modes, mode.clone())
}

func (m *trackingMode) clone() *trackingMode {
	if m == nil {
		return nil
	}
	copied := *m
	return &copied
}

// check returns the error for a CLIENT TRACKING, as far as the gateway can tell.
func (t *tracking) check(args [][]byte) (refusal string) {
	next, refusal := parseTracking(args)
	switch on, ok := parseSwitch(args[2]); {
	case refusal != "":
		return refusal
	case !ok:
		return errSyntax
	case !on:
		return ""
	case next.bcast && len(next.prefixes) == 0:
		next.prefixes = []string{""}
	}
	return cmp.Or(t.checkPrefixes(next), next.conflict(t.mode))
}

// replyTo returns the reply to a command that has left a mode in force.
func (q *queuedTracking) replyTo(args [][]byte, now *trackingMode) []byte {
	next, _ := parseTracking(args)
	switch on, _ := parseSwitch(args[2]); {
	case on == (now != nil) && (!on || now != q.last || now.repeatedBy(next)):
		return []byte(replyOK)
	case next.redirect != 0:
		return resp.AppendError(nil, errNoTarget)
	}
	return resp.AppendError(nil, "ERR the backend has refused CLIENT TRACKING: send it outside MULTI to see why")
}

// undo is for a transaction that does not run. A mode that was in force cannot be had back, with all that it had read.
func (q *queuedTracking) undo(s *session) {
	switch {
	case len(q.replies) == 0 || s.tracking.mode == q.first:
	case q.first == nil:
		s.tracking.end(false)
	default:
		s.lose()
	}
}

func queuedClientTracking(c *call) translation {
	q := &c.s.tx.tracking
	reply := q.replies[q.answered]
	if !resp.IsError(reply) {
		q.shown = q.modes[q.answered]
	}
	q.answered++
	return translation{reply: reply}
}

// queuedAboutTracking answers a command by the mode at its place in a transaction that changes that.
func queuedAboutTracking(c *call) translation {
	t, q := &c.s.tracking, &c.s.tx.tracking
	if q.commands == nil {
		return translation{}
	}
	now := t.mode
	t.mode = q.shown
	reply := c.handler.answer(c.s, nil, c.args)
	t.mode = now
	if c.spec.Name == "client|caching" && !resp.IsError(reply) {
		q.shown.caching = true
	}
	return translation{reply: reply}
}
