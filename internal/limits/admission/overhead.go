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
func (acct *Account) Allowance() int64 {
	acct.controller.mu.Lock()
	defer acct.controller.mu.Unlock()
	const none = math.MaxInt64
	bound := min(cmp.Or(acct.limits.Memory, none), cmp.Or(acct.app.config.Pool(), none), cmp.Or(acct.controller.granted.EqualShare, none))
	return max(bound/allowancePart, minAllowance)
}

// Hold changes what the backend keeps for the namespace's clients of this gateway, such
// as watched and tracked names. The gateways' figures add up.
func (acct *Account) Hold(change int64) {
	acct.overhead.held.Add(change)
	acct.noteOverhead()
}

// SetStored says what the backend keeps for the namespace whichever gateway it uses, such
// as its scripts. The largest of the gateways' figures counts.
func (acct *Account) SetStored(bytes int64) {
	acct.overhead.stored.Store(bytes)
	acct.noteOverhead()
}

func (acct *Account) noteOverhead() {
	o := &acct.overhead
	now, reported := o.total(), o.reported.Load()
	if max(now-reported, reported-now) < overheadStep && (now > 0 || reported == 0) {
		return
	}
	o.reported.Store(now)
	acct.controller.mu.Lock()
	defer acct.controller.mu.Unlock()
	acct.reportOverhead()
}

func (acct *Account) reportOverhead() {
	acct.overhead.unsent = true
	acct.controller.list(acct)
}
