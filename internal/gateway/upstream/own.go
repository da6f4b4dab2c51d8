package upstream

import (
	"slices"
	"strconv"

	"github.com/sublet/sublet/internal/redis/resp"
)

// maxLoaded bounds the scripts that a link remembers having loaded.
const maxLoaded = 50_000

// modes returns the link whose exported fields hold for this one.
func (l *Conn) modes() *Conn {
	if l.front != nil {
		return l.front
	}
	return l
}

// needs reports whether a script has to be loaded, and takes it that it then is. A
// link ends with the server's process, and so with its scripts.
func (l *Conn) needs(digest [40]byte) bool {
	if l.scripts[digest] {
		return false
	}
	if l.scripts == nil || len(l.scripts) > maxLoaded {
		l.scripts = map[[40]byte]bool{}
	}
	l.scripts[digest] = true
	return true
}

// Preload has the server load a script before the next command, unless it has on this link.
func (l *Conn) Preload(digest [40]byte, text []byte) {
	if l.span != nil {
		l.span.preload = &preload{digest, text}
	} else if l.needs(digest) {
		l.SendOne(&loading{l}, resp.AppendCommand(nil, []byte("SCRIPT"), []byte("LOAD"), text))
	}
}

type loading struct{ link *Conn }

func (*loading) Unanswered(Fault) {}

func (l *loading) Reply(part []byte, _ bool) {
	if resp.IsError(part) {
		l.link.ForgetScripts()
	}
}

// ForgetScripts has Preload load every script again.
func (l *Conn) ForgetScripts() {
	clear(l.scripts)
	if l.span != nil {
		for _, g := range l.span.legs {
			clear(g.link.scripts)
		}
	}
}

// WatchesImport reports whether the watched keys are on a node that is importing their slot.
func (l *Conn) WatchesImport() bool { return l.span != nil && len(l.span.watched) > 0 && l.span.asked }

// Unblock asks the server to end the link's blocking command, if it is known to have one.
func (l *Conn) Unblock(reason string) {
	if l.span != nil {
		for _, leg := range l.span.flying() {
			leg.Unblock(reason)
		}
	} else if l.id != 0 {
		l.Spent = true // A late request must not hit the link's next owner.
		l.pool.Shared(resp.RESP2).SendOne(Discard{}, resp.AppendCommand(nil, "CLIENT", "UNBLOCK", strconv.Itoa(l.id), reason))
	}
}

// HangUp tells the server that its client has left, which ends a blocking
// command. A reply that is already on its way is still delivered. It reports
// false, and does nothing, if a command has yet to leave.
func (l *Conn) HangUp() bool {
	if l.span == nil {
		l.Spent, l.hungUp = true, l.conn.CloseWrite()
	} else if s := l.span; s.count > 0 && s.bounced == 0 && s.fresh == s.units.Len() {
		l.Spent, l.hungUp = true, !slices.ContainsFunc(s.flying(), func(leg *Conn) bool { return !leg.HangUp() })
	}
	return l.hungUp
}

// Desist has a span send nothing that has not left yet, and keep no reply.
func (l *Conn) Desist() {
	if l != nil && l.span != nil {
		l.dead = true
	}
}

// Close closes the link without telling its receivers or its owner.
func (l *Conn) Close() {
	if l.span != nil {
		l.span.eachOwn((*Conn).Close)
	} else if !l.dead {
		l.dead = true
		l.conn.Close()
		l.pool.forget(l)
	}
}

// Abandon closes the link without telling its owner. If a script is running on
// it, that waits for the reply, which says whether the script had to be killed.
func (l *Conn) Abandon() {
	l.owner, l.Spent = nil, true
	if l.span != nil {
		l.span.eachOwn((*Conn).Abandon)
	} else if l.blames.Len() == 0 || l.Blocking || l.Subscribed || !l.conn.Attached() {
		l.Close()
	}
}

// Release gives up a link that has an owner. It must owe no reply, and the server
// must hold no state for it.
func (l *Conn) Release() {
	l.owner, l.Blocking, l.Subscribed, l.quiet = nil, false, false, 0
	if l.span != nil {
		l.span.eachOwn((*Conn).Release)
		return
	}
	if l.Spent || l.dead || l.claims.Len() > 0 || l.state != between || len(l.line) > 0 || l.pool.retired {
		l.Close()
		return
	}
	idle := &l.pool.idle[l.Proto-resp.RESP2]
	*idle = append(*idle, l)
}
