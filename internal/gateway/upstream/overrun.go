package upstream

import (
	"bytes"
	"strings"
	"time"

	"github.com/sublet/sublet/internal/redis/client"
)

// stallAfter is how long a script goes unanswered before the server is asked why.
const stallAfter = 200 * time.Millisecond

// An Overrun is a script that has run for so long that the server answers BUSY.
type Overrun struct {
	console *client.Conn
	reason  string
}

// Kill kills the script, and reports whether it could: not after it has written.
func (o *Overrun) Kill() bool {
	kind := "SCRIPT"
	if strings.Contains(o.reason, "FUNCTION KILL") {
		kind = "FUNCTION"
	}
	reply, err := o.console.Do(kind, "KILL")
	return err == nil && !reply.IsError()
}

// A blame names who answers for an unanswered command that may run for long.
type blame struct {
	owner any
	reply int64         // which of the link's replies is that command's
	sent  time.Duration // by the pool's clock
}

// Blame names the owner of the last command sent, for Pool.Suspects.
func (l *Conn) Blame(owner any) {
	if l.span == nil {
		*l.blames.Push() = blame{owner: owner, reply: l.asked, sent: l.pool.now}
		return
	}
	u := l.span.units.Back()
	u.blames = append(u.blames, owner)
	if u.state == flying {
		u.leg.link.Blame(owner)
	}
}

// suspects visits the owners of the commands that the server may be running. It
// reads no more from a link while it runs one, so later ones are left out.
func (l *Conn) suspects(visit func(owner any)) {
	for i := range l.blames.Len() {
		if b := l.blames.At(i); b.sent <= l.pool.now-l.quiet+stallAfter/2 {
			visit(b.owner)
		}
	}
}

// An orphan is a suspect whose link has closed, which does not stop its script.
type orphan struct {
	owner   any
	answers int64 // the backend's count when that happened
}

// watchForKill tells of a blamed command whose reply says that it was killed. A
// script can return the same words, so they count only just after a silence.
func (l *Conn) watchForKill(part []byte) {
	if l.stalledAt == 0 || l.pool.now-l.stalledAt > stallAfter {
		return
	}
	for i := 0; i < l.blames.Len() && l.blames.At(i).reply == l.answered+1; i++ {
		if bytes.Contains(part, []byte("-ERR Script killed by user")) {
			l.pool.node.backend.hooks.Watchdog.Killed(l.blames.At(i).owner)
		}
	}
}

// A Watchdog hears of scripts that block a backend.
type Watchdog interface {
	// Overrun is called, on the goroutine that watches the node, each time that
	// it finds the server stuck in a script.
	Overrun(node *Node, busy *Overrun)
	// Killed is called, on a loop, with the owner of a script that was killed.
	Killed(owner any)
}

// Suspects visits the owner of each command that the backend may be stuck in. It
// is stuck if its link has long been silent: a busy server answers all others.
func (p *Pool) Suspects(visit func(owner any, stuck bool)) {
	for l := range p.links {
		if l.quiet > 0 && l.conn.Attached() {
			l.suspects(func(owner any) { visit(owner, l.quiet >= stallAfter) })
		}
	}
	for _, o := range p.orphans {
		visit(o.owner, false)
	}
}
