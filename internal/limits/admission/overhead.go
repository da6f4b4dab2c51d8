package admission

import (
	"cmp"
	"math"
	"sync/atomic"
)

const (
	// A namespace's overhead of each kind may be 1/allowancePart of its limit or equal share, and at least minAllowance.
	allowancePart = 16
	minAllowance  = 1 << 20
	// overheadStep is the least change in overhead that is worth a report.
	overheadStep = 16 << 10
)

// overhead is memory that the backend keeps for a namespace, and that is not its keys.
// No scan can see it, so gateways count it, and the leader adds it to the namespace's usage.
type overhead struct {
	held, stored atomic.Int64
	reported     atomic.Int64 // their sum
	unsent       bool
}

func (o *overhead) total() int64 { return o.held.Load() + o.stored.Load() }

// Allowance returns how much overhead of one kind the backend may keep for the namespace:
// a sixteenth of its limit, or of an app's equal share of the backend, and at least 1 MiB.
func (g *Account) Allowance() int64 {
	g.book.mu.Lock()
	defer g.book.mu.Unlock()
	const none = math.MaxInt64
	bound := min(cmp.Or(g.limits.Memory, none), cmp.Or(g.app.config.Pool(), none), cmp.Or(g.book.granted.EqualShare, none))
	return max(bound/allowancePart, minAllowance)
}

// Hold changes what the backend keeps for the namespace's clients of this gateway, such
// as watched and tracked names. The gateways' figures add up.
func (g *Account) Hold(change int64) {
	g.overhead.held.Add(change)
	g.noteOverhead()
}

// SetStored says what the backend keeps for the namespace whichever gateway it uses, such
// as its scripts. The largest of the gateways' figures counts.
func (g *Account) SetStored(bytes int64) {
	g.overhead.stored.Store(bytes)
	g.noteOverhead()
}

func (g *Account) noteOverhead() {
	o := &g.overhead
	now, reported := o.total(), o.reported.Load()
	if max(now-reported, reported-now) < overheadStep && (now > 0 || reported == 0) {
		return
	}
	o.reported.Store(now)
	g.book.mu.Lock()
	defer g.book.mu.Unlock()
	g.reportOverhead()
}

func (g *Account) reportOverhead() {
	g.overhead.unsent = true
	g.book.list(g)
}
