package accounting

import (
	"math"
	"time"
)

// Redis finds expired keys by sampling, so beside many long TTLs it leaves short ones for
// minutes. The ledger knows each key's deadline, and measuring a key that has passed it removes the key.

// A tick is a time, counted from when the leader began.
type tick uint32

const (
	tickLength      = 100 * time.Millisecond
	never      tick = math.MaxUint32
	// blockSize is how many entries share one figure for their soonest deadline.
	blockSize = 64
)

func (l *leader) now() tick { return tick(time.Since(l.began) / tickLength) }

// deadlineOf returns the first tick by which a key with that reply to PTTL has expired, or 0.
func (l *leader) deadlineOf(ttl int64) tick {
	if ttl < 0 {
		return 0
	}
	ticks := (time.Since(l.began).Milliseconds()+min(ttl, math.MaxInt64/2))/tickLength.Milliseconds() + 1
	return tick(min(ticks, int64(never-1)))
}

// expiries finds the ledger's expired entries. Its figures may be too soon, and are corrected when they come.
type expiries struct {
	blocks   []tick
	soonest  tick
	expiring int64 // entries with a deadline
}

func (l *ledger) setDeadline(i id, deadline tick) {
	e := l.at(i)
	if e.deadline != 0 {
		l.expiring--
	}
	e.deadline = deadline
	if deadline == 0 {
		return
	}
	l.expiring++
	for int(i/blockSize) >= len(l.blocks) {
		l.blocks = append(l.blocks, never)
	}
	l.blocks[i/blockSize] = min(l.blocks[i/blockSize], deadline)
	l.soonest = min(l.soonest, deadline)
}

// expired visits about as many as most of the entries whose deadline has come. Each is
// visited once, unless it is given a deadline again.
func (l *ledger) expired(now tick, most int, visit func(id)) {
	if l.soonest > now {
		return
	}
	l.soonest = never
	for block, soonest := range l.blocks {
		if soonest <= now && most > 0 {
			soonest = never
			for i := id(block * blockSize); i < id(block+1)*blockSize; i++ {
				switch deadline := l.at(i).deadline; {
				case deadline > now:
					soonest = min(soonest, deadline)
				case deadline != 0:
					most--
					visit(i)
				}
			}
			l.blocks[block] = soonest
		}
		l.soonest = min(l.soonest, soonest)
	}
}
