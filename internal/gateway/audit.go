package gateway

import (
	"crypto/rand"
	"slices"
	"strconv"

	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/lua"
	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/internal/telemetry/audit"
)

// A flushAudit is the audit line of a client's flush whose outcome is not known yet.
// A nil one, as an operator has, records nothing: its command has a line of its own.
type flushAudit struct {
	s     *session
	entry audit.Entry
	keys  int
}

// openFlushes are a thread's. A session that closes must not take its own along.
type openFlushes map[*session][]*flushAudit

func isFlush(name string) bool {
	return name == "flushdb" || name == "flushall" || name == "script|flush" || name == "function|flush"
}

// beginFlush must be followed by end, unless the session closes.
func (c *call) beginFlush() *flushAudit {
	s := c.s
	if s.isOperator || s.ns == nil {
		return nil
	}
	f := &flushAudit{s: s, entry: audit.Entry{Action: c.spec.Title(), Target: s.ns.name.String()}}
	f.entry.Actor = audit.Actor{Login: s.ns.name.String(), User: s.who().User, From: s.client.addr}
	if c.spec.Parent == nil && isFlush(c.spec.Name) {
		f.entry.Keys = &f.keys
	}
	if c.spec.Name == "flushdb" {
		f.entry.Detail = "db " + strconv.Itoa(c.db)
	}
	if s.thread.flushes == nil {
		s.thread.flushes = openFlushes{}
	}
	s.thread.flushes[s] = append(s.thread.flushes[s], f)
	return f
}

// auditRefusal records a flush that the gateway will not run.
func (c *call) auditRefusal() {
	if c.spec != nil && isFlush(c.spec.Name) {
		c.beginFlush().fail()
	}
}

// count adds the keys in a reply to UNLINK.
func (f *flushAudit) count(frame []byte) {
	if f != nil && !resp.IsError(frame) {
		f.keys += resp.Decode(frame).Int()
	}
}

// take reports whether the line is still to be written, and leaves that to the caller.
func (f *flushAudit) take() bool {
	if f == nil {
		return false
	}
	open := f.s.thread.flushes
	i := slices.Index(open[f.s], f)
	if i < 0 {
		return false
	}
	open[f.s] = slices.Delete(open[f.s], i, i+1)
	if len(open[f.s]) == 0 {
		delete(open, f.s)
	}
	return true
}

func (f *flushAudit) post(failed bool) {
	f.entry.Failed = failed
	f.s.thread.gateway.options.Audit.Post(f.entry)
}

// end is the onReply of the flush's last step. A nil frame means that more are to come.
func (f *flushAudit) end(frame []byte) []byte {
	if frame != nil && f.take() {
		f.post(resp.IsError(frame))
	}
	return frame
}

func (f *flushAudit) fail() {
	if f.take() {
		f.post(true)
	}
}

// abandon is for a session that has closed.
func (open openFlushes) abandon(s *session) {
	for _, f := range open[s] {
		f.entry.Detail = "the client left before it ended"
		f.post(true)
	}
	delete(open, s)
}

// A luaFlush is a script, or a command of a transaction, that may flush by listing.lua.
// Its reply need not show whether it did, so that counts what it deletes in a key.
type luaFlush struct {
	*flushAudit

	tally  string
	route  upstream.Route
	script bool
}

// auditLua returns the listing for a call to take, and its audit if that lets it flush.
func (c *call) auditLua(l *lua.Listing) (*lua.Listing, *luaFlush) {
	script := c.handler.evaluates
	if l == nil || !l.MayFlush() || (!script && !isFlush(c.spec.Name)) || c.s.isOperator {
		return l, nil
	}
	own := *l
	own.Tally = l.Journal + ":" + rand.Text()
	f := &luaFlush{flushAudit: c.beginFlush(), tally: own.Tally, route: c.s.listing().route, script: script}
	if script {
		f.entry.Action, f.entry.Detail = "flush", "a script that may have flushed"
	}
	return &own, f
}

// watch has the audit follow the translation of its call.
func (f *luaFlush) watch(t *translation) {
	if f == nil {
		return
	}
	next, undo := t.onReply, t.undo
	t.onlyErrors = false
	t.onReply = func(frame []byte) []byte {
		if next != nil {
			frame = next(frame)
		}
		if frame != nil && f.take() {
			f.readTally(upstream.IsFault(frame))
		}
		return frame
	}
	t.undo = func() {
		if f.take() && !f.script {
			f.post(true)
		}
		if undo != nil {
			undo()
		}
	}
}

func (f *luaFlush) readTally(unanswered bool) {
	sendAside(f.route, resp.RESP2, resp.AppendCommand(nil, "HGETALL", f.tally), func(frame []byte) {
		counts := resp.Decode(frame).Elems
		if len(counts) == 0 {
			if !f.script || unanswered || resp.IsError(frame) {
				f.post(true)
			}
			return
		}
		sendAndForget(f.route, resp.RESP2, resp.AppendCommand(nil, "UNLINK", f.tally))
		for pair := range slices.Chunk(counts, 2) {
			if f.script {
				f.entry.Action, f.entry.Detail = pair[0].Text, "in a script"
			}
			keys, _ := strconv.Atoi(pair[1].Text)
			f.entry.Keys = &keys
			f.post(false)
		}
	})
}
