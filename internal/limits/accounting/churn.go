package accounting

// Measuring a key costs the backend more than writing it. So while an account only overwrites its keys, and has
// room to spare, few are measured in a round. The rest stay dirty, and what was written to them counts as pending.

const (
	// leastSlice is how many of an account's dirty keys are measured in a round, at least.
	leastSlice = 64
	// churnRounds is how many rounds a dirty key waits then: about 5 s.
	churnRounds = 100
	// The backend's memory may move by a driftPart of the account's, and churnSlack, before all its dirty keys are due.
	churnSlack = 1 << 20
)

// A churn is the evidence that an account only overwrites its keys.
type churn struct {
	steady    bool  // the last ones to be measured were as before
	rewritten bool  // a known key has been written since
	due       int   // how many of the dirty keys may have moved the backend's memory
	used      int64 // that memory, when they were counted
}

// sliceSize returns how many of an account's dirty keys to measure in this round.
func (l *leader) sliceSize(acct *account, most int) int {
	c, count := &acct.churn, min(len(acct.dirty), most)
	if moved := max(l.info.Used-c.used, c.used-l.info.Used); moved > acct.bytes/driftPart+churnSlack {
		c.due, c.used = len(acct.dirty), l.info.Used
	}
	fresh := int64(acct.entries) - acct.keys
	if c.steady && c.rewritten && c.due == 0 && fresh <= acct.keys/64 && acct.app.coverage == tracked && !l.crowded(acct) {
		count = min(count, max(len(acct.dirty)/churnRounds, leastSlice))
	}
	c.steady, c.rewritten, c.due = false, false, max(c.due-count, 0)
	return count
}
