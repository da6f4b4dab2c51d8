package readcache

import "time"

const (
	// splitCost is how many hits make up for a turn of the loop that uses the cache's connection as well as
	// another: a write, a read and a wake-up at each end. A hit counts once more for each bytesPerHit.
	splitCost, bytesPerHit = 16, 2 << 10
	// fewSplits in a tick cost too little to matter.
	fewSplits = 50
	// A rest is twice as long as the last, unless the cache has paid for longestRest since.
	firstRest, longestRest = 100 * time.Millisecond, 3 * time.Second
)

// A payoff finds out whether the cache saves more than it costs. It does not with single reads of small values among other commands.
type payoff struct {
	// The last turns with a barrier, with a command that went by, and with both.
	barrierTurn, bypassTurn, splitTurn uint64

	splits, saved   int // in this tick
	rest, restUntil time.Duration
}

// NoteBypass notes a command that goes to a server by another connection.
func (c *Cache) NoteBypass() {
	c.payoff.bypassTurn = c.loop.Turn()
	c.payoff.countSplit()
}

// Resting reports whether reads are better off without the cache for now.
func (c *Cache) Resting() bool { return c.now < c.payoff.restUntil }

func (p *payoff) noteBarrier(turn uint64) {
	p.barrierTurn = turn
	p.countSplit()
}

func (p *payoff) countSplit() {
	if p.barrierTurn == p.bypassTurn && p.splitTurn != p.bypassTurn {
		p.splitTurn = p.bypassTurn
		p.splits++
	}
}

func (p *payoff) noteHit(size int) { p.saved += 1 + size/bytesPerHit }

func (c *Cache) judgePayoff() {
	p := &c.payoff
	if p.splits > fewSplits && p.saved < p.splits*splitCost && !c.Eager() {
		if c.now > p.restUntil+longestRest {
			p.rest = 0
		}
		p.rest = min(max(2*p.rest, firstRest), longestRest)
		p.restUntil = c.now + p.rest
	}
	p.splits, p.saved = 0, 0
}
