package stats

import (
	"math"
	"time"

	"github.com/sublet/sublet/internal/telemetry/counter"
)

const (
	// The counters are read each second, until none has been stirred for restAfter. Then they are
	// read only each restFor, so that idle tenants cost next to nothing.
	restAfter = forgetCrowded + 2*time.Second
	restFor   = 10 * time.Second
)

// endSecond sweeps, or puts that off while nothing is counted.
func (agg *Aggregator) endSecond(wall time.Time, now time.Duration) {
	if agg.counters.TakeStir(wall) {
		agg.stirred = now
	}
	if now-agg.stirred < restAfter || now-agg.lastRead >= restFor {
		agg.catchUp()
		agg.sweep(wall, now, true)
		agg.lastRead = now
	}
	agg.second, agg.ended, agg.endedAt = wall.Unix(), now, wall
}

// catchUp lets the seconds pass for which a sweep was put off. What has been counted since belongs to the next.
func (agg *Aggregator) catchUp() {
	if agg.swept < agg.ended {
		agg.sweep(agg.endedAt, agg.ended, false)
	}
}

// lockCaughtUp takes the lock, for reading figures that fade.
func (agg *Aggregator) lockCaughtUp() {
	agg.mu.Lock()
	agg.catchUp()
}

// sweep brings every namespace up to a time. Without read, it takes their counters not to have changed.
func (agg *Aggregator) sweep(wall time.Time, now time.Duration, read bool) {
	s := newSweepStep(wall, max(now-agg.swept, tick))
	agg.swept = now
	var candidates []candidate
	for _, a := range agg.apps {
		agg.takeNew(a)
		a.leastSeconds = float32(min(now, halfWindow).Seconds())
		s.counted = math.MaxInt64 // A worker leaves it to the gateways.
		if counted, accounts := a.counters.Counted(); accounts {
			s.counted = counted.UnixMilli()
		}
		whole, sum, held := &a.whole, a.forgotten.totals, 0
		whole.clients, whole.memory, whole.keys, whole.uncounted = 0, 0, 0, false
		whole.stampedes = Stampedes{Count: a.forgotten.stampedes, Last: whole.stampedes.Last}
		for _, ns := range a.namespaces {
			totals := ns.totals
			if read {
				totals = agg.readCounters(ns)
			}
			ns.advance(&totals, &s)
			if ns.window == nil && ns.detector != nil {
				ns.detector.expire(agg.ticked)
			}
			if ns != a.namespaces[0] {
				sum.Add(&totals)
				ns.showIn(ns.counters)
			}
			whole.addState(ns)
			if ns.counters.Held() {
				held++
			}
			if ns.window != nil && ns.detail == nil && ns != a.namespaces[0] {
				candidates = propose(candidates, candidate{ns, agg.priority(ns)})
			}
		}
		a.counters.SetTenantsTotals(sum)
		sum.Add(&a.namespaces[0].totals)
		whole.advance(&sum, &s)
		whole.showIn(a.namespaces[0].counters)
		a.expireMissing(s.second)
		a.held = held
	}
	agg.assignDetails(candidates)
	if read {
		agg.forgetIdle()
	}
}

func (agg *Aggregator) readCounters(ns *namespaceState) counter.Totals {
	c := ns.counters
	used := c.TakeUse()
	totals := agg.table.Read(c)
	if used || totals != ns.totals {
		ns.lastUsed = agg.swept
	}
	ns.clients, ns.memory, ns.keys = c.Clients.Load(), c.Memory.Load(), c.Keys.Load()
	return totals
}

// showIn leaves the figures that INFO cannot work out for itself.
func (ns *namespaceState) showIn(c *counter.Set) {
	var pace uint32
	if ns.window != nil {
		pace = uint32(ns.window.pace + 0.5)
	}
	if c.Pace.Load() != pace {
		c.Pace.Store(pace)
	}
	c.PeakMemory(ns.memory)
}

// addState adds how one of its namespaces stands to an app as a whole.
func (ns *namespaceState) addState(part *namespaceState) {
	ns.uncounted = ns.uncounted || part.uncounted
	ns.clients += part.clients
	ns.memory += part.memory
	ns.keys += part.keys
	ns.stampedes.Add(&part.stampedes)
}

func (a *appState) expireMissing(second int64) {
	for name, missing := range a.missing {
		if second-missing.Last.Unix() > int64(time.Hour.Seconds()) {
			delete(a.missing, name)
		}
	}
}
