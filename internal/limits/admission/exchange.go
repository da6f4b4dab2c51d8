package admission

import (
	"slices"

	"github.com/sublet/sublet/internal/namespace/keyspace"
)

// maxHints bounds the keys that wait to be named to the leader.
const maxHints = 1024

// Kick gets a value when a report should not wait.
func (b *Controller) Kick() <-chan struct{} { return b.kick }

// Expect gives the book what holds of the backend until the first grant.
func (b *Controller) Expect(backend BackendGrant) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.applyBackend(backend)
	b.down = false
	b.changed()
}

// Down has writes that are out of credit fail and not wait, until Expect.
func (b *Controller) Down() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.down = true
	b.changed()
}

// Report returns what has been written and not yet counted, or nil. A report
// repeats the namespaces that no grant has answered, so one that is lost does no harm.
func (b *Controller) Report() []Written {
	b.mu.Lock()
	defer b.mu.Unlock()
	var report []Written
	for _, g := range b.dirty {
		r := &g.runs
		report = append(report, Written{
			Login: g.name.String(), Bytes: g.done - r.priced, Runs: r.done, Want: g.want, Refused: g.refused,
			Held: g.overhead.held.Load(), Stored: g.overhead.stored.Load(),
		})
		r.sent, r.done, r.priced = r.sent+r.done, 0, 0
		g.want, g.refused, g.overhead.unsent = Want{}, false, false
		g.send()
		g.app.send()
	}
	b.backend.send()
	b.reported = len(b.dirty)
	return report
}

// Apply takes in a grant, unless it was made for another version of the config.
// answers says that it counts this gateway's last report.
func (b *Controller) Apply(grant *Grant, version int, answers bool) (applied bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.Replies.learn(grant.Large)
	if version != b.version {
		return false
	}
	b.gateways = max(grant.Gateways, 1)
	b.applyBackend(grant.BackendGrant)
	for i := range grant.Apps {
		b.openGrant(&grant.Apps[i])
	}
	if answers {
		b.backend.sent = 0
		for _, g := range b.dirty[:b.reported] {
			g.app.sent, g.app.borrowed = 0, 0
		}
	}
	for _, leaf := range grant.Accounts {
		if name, err := keyspace.Parse(leaf.Login); err == nil && b.apps[name.AppName()] != nil {
			b.gate(b.apps[name.AppName()], name).apply(leaf, answers)
		}
	}
	for i := range grant.Apps {
		b.closeGrant(&grant.Apps[i])
	}
	if answers {
		b.unlist()
	}
	b.changed()
	return true
}

// own returns this gateway's share of some room.
func (b *Controller) own(room int64) int64 { return (max(room, 0) + b.gateways - 1) / b.gateways }

func (b *Controller) applyBackend(grant BackendGrant) {
	b.granted, b.lastUsed = grant, grant.Used
	b.backend.capped, b.backend.room, b.backend.reserve = grant.Bounded, b.own(grant.Room), b.own(grant.Reserve)
	b.Replies.setBounds(grant, b.gateways)
}

func (b *Controller) openGrant(grant *AppGrant) {
	name, _ := keyspace.Parse(grant.Login)
	a := b.apps[name]
	if a == nil {
		return
	}
	a.capped, a.room, a.reserve = grant.Capped, b.own(grant.Room), b.own(grant.Reserve)
	a.ceiling, a.sharedCeiling = grant.Ceiling, grant.SharedCeiling
	replies := b.Replies.App(name)
	replies.ordinary.note(grant.Ordinary)
	replies.anyKey.note(grant.Largest)
	if !grant.Whole {
		return
	}
	for _, g := range a.gates {
		g.omitted = true
		if g.overhead.total() > 0 { // The leader may be a new one.
			g.reportOverhead()
		}
	}
}

func (g *Account) apply(leaf AccountGrant, answers bool) {
	b := g.book
	g.capped, g.room, g.omitted = leaf.Limit > 0 || leaf.Capped, b.own(leaf.Room), false
	if answers {
		g.sent = 0
		g.runs.learn(leaf.RunCost)
	} else {
		leaf.Pass, leaf.TooBig = 0, 0
	}
	// The leader may not have seen a write that went on an earlier pass, and so has given its room again.
	unseen := max(max(b.backend.overdrawn(), g.app.overdrawn())-b.held, 0)
	leaf.Pass = max(leaf.Pass-unseen, 0)
	g.show(leaf)
}

// closeGrant follows the leaves, so that the meters never show as empty a gate that is not.
func (b *Controller) closeGrant(grant *AppGrant) {
	name, _ := keyspace.Parse(grant.Login)
	a := b.apps[name]
	if a == nil {
		return
	}
	if grant.Whole {
		for _, g := range a.gates {
			if g.omitted {
				g.show(AccountGrant{})
				g.assumeRoom()
			}
		}
	}
	a.counted = grant.counted()
	b.showCounted(name, a)
}

// Coast stands in for a grant while the leader does not answer, given the memory that
// the backend uses now. Whatever has been reported has taken no more than the backend has grown.
func (b *Controller) Coast(used int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	growth, step := max(used-b.granted.Used, 0), max(used-b.lastUsed, 0)
	b.lastUsed = used
	room := b.granted.Room - growth
	// The reserve must last until there is a leader again. Each gateway sees what all have taken of it.
	reserve := max(b.granted.Reserve, (b.granted.MaxMemory-b.granted.Used-b.granted.Room)/2)
	b.backend.room, b.backend.reserve, b.backend.sent = b.own(room), max(reserve+min(room, 0), 0), 0
	var runs int64
	for _, g := range b.dirty {
		runs += g.runs.sent
	}
	for _, g := range b.dirty {
		g.sent, g.app.sent, g.app.borrowed = min(g.sent, growth), min(g.app.sent, growth), min(g.app.borrowed, growth)
		g.runs.learn(step / max(runs, 1))
	}
	b.changed()
}

// unlist drops the gates that have nothing more to report.
func (b *Controller) unlist() {
	reported := b.reported
	b.dirty = slices.DeleteFunc(b.dirty, func(g *Account) bool {
		reported--
		gone := b.apps[g.name.AppName()] != g.app
		g.listed = !gone && (reported < 0 || g.done+g.sent+g.want.Need+g.last.Pass+g.last.TooBig > 0 || g.refused || g.overhead.unsent)
		return !g.listed
	})
	b.reported = 0
}

// Hint names a stored key that may have grown without the backend saying so, as
// a stream does through its consumer groups.
func (b *Controller) Hint(stored string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.hints) < maxHints && len(stored) <= 1<<10 {
		b.hints[stored] = struct{}{}
	}
}

// Hints takes the keys that Hint was given.
func (b *Controller) Hints() (keys [][]byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for key := range b.hints {
		keys = append(keys, []byte(key))
	}
	clear(b.hints)
	return keys
}
