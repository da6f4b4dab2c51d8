// Package stats holds measurements in forms that add up across processes, and
// says what they mean. It does no I/O.
package stats

import "github.com/sublet/sublet/internal/telemetry/counter"

// What Counts count. Processes exchange them by position, so add only at the end.
const (
	Commands = iota
	BytesIn
	BytesOut
	Hits
	Misses
	Refusals
	Overruns
	EvictedByQuota
	EvictedByShare
	EvictedByRedis
	Slowed
	Delayed
	OutOfMemory
	TurnedAway
	ShieldWaits
	Invalidations
	InvalidationLag // in microseconds, added up
	Costly          // commands whose work can grow with the data; estimated from samples
	kinds
)

// Totals are exact counts since a process started.
type Totals [kinds]uint64

// Read returns a namespace's totals, but for Costly.
func Read(c *counter.Set) Totals {
	return Totals{
		Commands: c.Commands.Load(), BytesIn: c.BytesIn.Load(), BytesOut: c.BytesOut.Load(),
		Hits: c.Hits.Load(), Misses: c.Misses.Load(), Refusals: c.Refusals.Load(), Overruns: c.Overruns.Load(),
		EvictedByQuota: c.EvictedByQuota.Load(), EvictedByShare: c.EvictedByShare.Load(), EvictedByRedis: c.EvictedByRedis.Load(),
		Slowed: c.Slowed.Load(), Delayed: c.Delayed.Load(), OutOfMemory: c.OutOfMemory.Load(), TurnedAway: c.TurnedAway.Load(),
		ShieldWaits: c.ShieldWaits.Load(), Invalidations: c.Invalidations.Load(), InvalidationLag: c.InvalidationLag.Load(),
	}
}

// Add adds another's totals.
func (t *Totals) Add(other *Totals) {
	for i, n := range other {
		t[i] += n
	}
}

// Since returns what has been counted after an earlier reading.
func (t *Totals) Since(earlier *Totals) (c Counts) {
	for i, n := range t {
		c[i] = float32(n - earlier[i])
	}
	return c
}

// Counts are the events of a short time, or their rates.
type Counts [kinds]float32

// Add adds a multiple of other. No count goes below zero.
func (c *Counts) Add(other *Counts, times float32) {
	for i, n := range other {
		c[i] = max(c[i]+n*times, 0)
	}
}

// Lookups returns hits and misses together.
func (c *Counts) Lookups() float32 { return c[Hits] + c[Misses] }

// Bytes returns the bytes in both directions.
func (c *Counts) Bytes() float32 { return c[BytesIn] + c[BytesOut] }

// Evictions returns those of every cause.
func (c *Counts) Evictions() float32 {
	return c[EvictedByQuota] + c[EvictedByShare] + c[EvictedByRedis]
}

// Throttles returns the times that a limit held a client back.
func (c *Counts) Throttles() float32 { return c[Slowed] + c[Delayed] + c[OutOfMemory] + c[TurnedAway] }
