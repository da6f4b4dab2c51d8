package limit

import (
	"slices"
	"time"

	"github.com/sublet/sublet/internal/keyspace"
)

// maxHints bounds the keys that wait to be named to the leader.
const maxHints = 1024

// A Written is one namespace's part of a gateway's report. It covers only
// commands that the backend has answered, so the leader can see all their effects.
type Written struct {
	Login string `json:"n"`
	Bytes int64  `json:"b,omitempty"` // without the price of runs
	Runs  int64  `json:"r,omitempty"`
	Want  int64  `json:"w,omitempty"` // the size of a write for which room must be made
}

// A Grant is the leader's word on the room that is left, for all gateways together.
type Grant struct {
	Gateways   int64       `json:"g"`
	Bounded    bool        `json:"m,omitempty"` // the backend has a maxmemory
	Room       int64       `json:"r,omitempty"`
	EqualShare int64       `json:"e,omitempty"` // of one app
	Apps       []AppGrant  `json:"a,omitempty"`
	Leaves     []LeafGrant `json:"l,omitempty"`
}

// An AppGrant is the room that an app's tenants share.
type AppGrant struct {
	Login  string `json:"n"`
	Pooled bool   `json:"p,omitempty"` // Room applies
	Room   int64  `json:"r,omitempty"`
	// Ceiling is each tenant's fair share while memory is short, and otherwise 0.
	// 1 means that there is no room for anyone.
	Ceiling int64 `json:"c,omitempty"`
	// Whole means that the grant lists every gate of the app that holds anything.
	Whole bool `json:"w,omitempty"`
	// Live means that the figures follow each write. Otherwise Age is how long ago
	// the count that they come from began, or 0 if none has ended.
	Live bool          `json:"l,omitempty"`
	Age  time.Duration `json:"g,omitempty"`
}

// counted returns the time before which all writes are in the app's figures.
func (a *AppGrant) counted() time.Time {
	switch {
	case a.Live:
		return time.Now().AddDate(100, 0, 0)
	case a.Age > 0:
		return time.Now().Add(-a.Age)
	}
	return time.Time{}
}

// A LeafGrant is the state of one gate.
type LeafGrant struct {
	Login string `json:"n"`
	Bytes int64  `json:"b,omitempty"`
	Keys  int64  `json:"k,omitempty"`
	Limit int64  `json:"l,omitempty"`
	Room  int64  `json:"r,omitempty"` // under Limit
	Stuck bool   `json:"s,omitempty"` // it has nothing that may be evicted
	// Pass is room set aside for a Want, and TooBig a Want that cannot be met.
	Pass   int64 `json:"p,omitempty"`
	TooBig int64 `json:"t,omitempty"`
	// RunCost is what each of the reported runs was seen to take.
	RunCost int64 `json:"c,omitempty"`
}

// Kick gets a value when a report should not wait.
func (b *Book) Kick() <-chan struct{} { return b.kick }

// Waiting reports whether any write waits for a grant.
func (b *Book) Waiting() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.waiters) > 0
}

// Expect says whether the backend has a maxmemory. If so, writes wait for a first grant.
func (b *Book) Expect(bounded bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if bounded != b.bounded {
		b.bounded, b.backend.capped, b.backend.room = bounded, bounded, 0
	}
	b.down = false
	b.changed()
}

// Down has writes that are out of credit fail and not wait, until Expect.
func (b *Book) Down() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.down = true
	b.changed()
}

// Report returns what has been written and not yet counted, or nil. A report
// repeats whatever no grant has answered, so one that is lost does no harm.
func (b *Book) Report() []Written {
	b.mu.Lock()
	defer b.mu.Unlock()
	var report []Written
	send := func(c *credit) { c.sent, c.done = c.sent+c.done, 0 }
	for _, g := range b.dirty {
		r := &g.runs
		report = append(report, Written{Login: g.name.String(), Bytes: g.done - r.priced, Runs: r.done, Want: g.want})
		r.sent, r.done, r.priced, g.want = r.sent+r.done, 0, 0, 0
		send(&g.credit)
		send(&g.app.credit)
	}
	send(&b.backend)
	b.reported = len(b.dirty)
	return report
}

// Apply takes in a grant, unless it was made for another version of the config.
// answers says that it counts this gateway's last report.
func (b *Book) Apply(grant *Grant, version int, answers bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if version != b.version {
		return
	}
	b.gateways, b.bounded, b.equalShare = max(grant.Gateways, 1), grant.Bounded, grant.EqualShare
	set := func(c *credit, capped bool, room int64) {
		if c.capped, c.room = capped, (room+b.gateways-1)/b.gateways; answers {
			c.sent = 0
		}
	}
	set(&b.backend, grant.Bounded, grant.Room)
	for _, app := range grant.Apps {
		if name, err := keyspace.Parse(app.Login); err == nil && b.apps[name] != nil {
			set(&b.apps[name].credit, app.Pooled, app.Room)
			b.apps[name].ceiling = app.Ceiling
			if app.Whole {
				for _, g := range b.apps[name].gates {
					g.room, g.omitted = 0, true
				}
			}
		}
	}
	for _, leaf := range grant.Leaves {
		name, err := keyspace.Parse(leaf.Login)
		if err != nil || b.apps[name.AppName()] == nil {
			continue
		}
		g := b.gate(b.apps[name.AppName()], name)
		set(&g.credit, leaf.Limit > 0, leaf.Room)
		if !answers {
			leaf.Pass, leaf.TooBig = 0, 0
		}
		// The leader may not have seen a write that went on an earlier pass, and so has given its room again.
		unseen := max(max(b.backend.overdrawn(), g.app.overdrawn())-b.held, 0)
		leaf.Pass = max(leaf.Pass-unseen, 0)
		if r := &g.runs; answers && r.sent > 0 {
			// The price falls slowly, since a round's runs seem free if the one before saw their growth.
			r.price, r.window, r.sent = max(leaf.RunCost, r.price*7/8), min(max(r.window, 2*r.sent), maxRuns), 0
		}
		g.omitted = false
		g.show(leaf)
	}
	for i := range grant.Apps {
		b.closeGrant(&grant.Apps[i])
	}
	if answers {
		b.unlist()
	}
	b.changed()
}

// closeGrant follows the leaves, so that the meters never show as empty a gate that is not.
func (b *Book) closeGrant(grant *AppGrant) {
	name, _ := keyspace.Parse(grant.Login)
	a := b.apps[name]
	if a == nil {
		return
	}
	if grant.Whole {
		for _, g := range a.gates {
			if g.omitted {
				g.show(LeafGrant{})
			}
		}
	}
	a.counted = grant.counted()
	b.showCounted(name, a)
}

// unlist drops the gates that have nothing more to report.
func (b *Book) unlist() {
	reported := b.reported
	b.dirty = slices.DeleteFunc(b.dirty, func(g *Gate) bool {
		reported--
		gone := b.apps[g.name.AppName()] != g.app
		g.listed = !gone && (reported < 0 || g.done+g.sent+g.want+g.last.Pass+g.last.TooBig > 0)
		return !g.listed
	})
	b.reported = 0
}

// Hint names a stored key that may have grown without the backend saying so, as
// a stream does through its consumer groups.
func (b *Book) Hint(stored string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.hints) < maxHints && len(stored) <= 1<<10 {
		b.hints[stored] = struct{}{}
	}
}

// Hints takes the keys that Hint was given.
func (b *Book) Hints() (keys [][]byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for key := range b.hints {
		keys = append(keys, []byte(key))
	}
	clear(b.hints)
	return keys
}
