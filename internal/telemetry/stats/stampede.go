package stats

import (
	"math"
	"slices"
	"time"
)

// docs/observability.md defines a stampede in these terms.
const (
	burstMisses = 15   // more than the baseline would give
	burstDrop   = 0.25 // in the hit rate
	calmDrop    = 0.05
	calmLookups = 10 // the fewest by which to judge a slice
	calmFor     = 500 * time.Millisecond
	calmLatency = 10 * time.Millisecond // that p99 may always be above its baseline

	// Chance explains this many standard deviations.
	burstDeviations, calmDeviations = 5, 3

	baselineFade    = time.Minute
	baselineLookups = 100
	assumedHitRate  = 0.95 // until there is a baseline
	plateauSpan     = 5 * time.Second

	fillPatience = 10 * time.Second
	maxAwaited   = 256
	staleSlice   = 5 * time.Second
	abandonAfter = time.Minute // without a read
	giveUpAfter  = 10 * time.Minute
)

// A detector finds one namespace's stampedes. In each tick it is given the
// lookups, then the samples, and then it judges. Times are those of the sampler.
type detector struct {
	hits, lookups float64   // the baseline, which fades
	latency       Histogram // likewise
	faded         time.Duration

	slice   slice
	awaited []awaited // in the order of their first misses
	episode *episode
}

// A slice is a tick, or as many as it takes to have something to judge.
type slice struct {
	began         time.Duration
	lastBad       time.Duration // when it last had a miss or a slow answer
	hits, misses  float64
	answers, slow float64
}

// An awaited is a key whose misses have not been filled.
type awaited struct {
	key    uint64
	since  time.Duration
	weight float32
}

// An episode lasts from a burst until it is sure that things are back.
type episode struct {
	began, lastBad, lastRead time.Duration
	misses                   float64
	hitRate                  float64 // to return to
	slow                     time.Duration
	cold                     bool // there was no baseline
	filled                   bool

	calm          bool // since calmFrom
	calmFrom      time.Duration
	answers, late float64 // since calmFrom

	span          slice   // of a cold start
	first, before float64 // the hit rates of its first span and its last; negative if none
}

// An outcome is what an episode came to.
type outcome struct {
	began, took time.Duration
	misses      float64
	recovered   bool
}

func (d *detector) baseline() (hitRate float64, known bool) {
	if d.lookups < baselineLookups {
		return assumedHitRate, false
	}
	return d.hits / d.lookups, true
}

// excess returns the misses that a hit rate does not explain, or 0 if they are
// within a drop in it, or within some standard deviations.
func (s *slice) excess(hitRate, drop, deviations float64) float64 {
	n := s.hits + s.misses
	if over := s.misses - n*(1-hitRate); over > drop*n && over > deviations*math.Sqrt(n*hitRate*(1-hitRate)) {
		return over
	}
	return 0
}

// look takes the lookups of the tick that began at from. A burst may end the episode before it.
func (d *detector) look(from time.Duration, hits, misses float64) (ended *outcome) {
	s := &d.slice
	d.expire(from)
	if d.episode == nil && from-s.began >= staleSlice {
		d.learn(from, from)
	}
	if s.hits+s.misses == 0 {
		s.began = from
	}
	s.hits, s.misses = s.hits+hits, s.misses+misses
	if misses > 0 {
		s.lastBad = from + tick
	}
	e := d.episode
	if e != nil && hits+misses > 0 {
		e.lastRead = from
	}
	if e != nil && !e.settled(from) {
		return nil
	}
	hitRate, known := d.baseline()
	if s.excess(hitRate, burstDrop, burstDeviations) < burstMisses {
		return nil
	}
	if e != nil {
		ended = e.end(true)
	}
	p99 := time.Duration(d.latency.Quantile(0.99) * float64(time.Second))
	d.episode = &episode{
		began: s.began, lastBad: s.began, lastRead: from, hitRate: hitRate, cold: !known,
		slow: max(2*p99, p99+calmLatency), span: slice{began: s.began}, first: -1, before: -1,
	}
	return ended
}

func (d *detector) answered(at, took time.Duration, weight float32) {
	e := d.episode
	if e == nil || e.settled(at) {
		d.latency[BucketOf(took)] += weight
	}
	d.slice.answers += float64(weight)
	if e != nil && took > e.slow {
		d.slice.slow += float64(weight)
		d.slice.lastBad = max(d.slice.lastBad, at)
	}
}

// missed notes a miss, whose latency lasts until its key is filled.
func (d *detector) missed(key uint64, sent time.Duration, weight float32) {
	if i := d.find(key); i >= 0 {
		d.awaited[i].weight += weight
	} else if len(d.awaited) < maxAwaited {
		d.awaited = append(d.awaited, awaited{key, sent, weight})
	} else {
		d.awaited[maxAwaited-1] = awaited{key, sent, weight}
	}
}

func (d *detector) find(key uint64) int {
	return slices.IndexFunc(d.awaited, func(a awaited) bool { return a.key == key })
}

func (d *detector) filled(key uint64, at time.Duration) {
	i := d.find(key)
	if i < 0 {
		return
	}
	miss := d.awaited[i]
	d.awaited = slices.Delete(d.awaited, i, i+1)
	if e := d.episode; e != nil && e.owns(miss) && at-miss.since > e.slow {
		e.filled = true
		e.calm = false
		e.lastBad = max(e.lastBad, at)
		return
	} else if e != nil {
		e.filled = true
	}
	d.answered(at, at-miss.since, miss.weight)
}

// owns reports whether a miss is among those of the burst.
func (e *episode) owns(miss awaited) bool {
	return miss.since >= e.began-tick && (!e.calm || miss.since < e.calmFrom)
}

func (e *episode) settled(now time.Duration) bool { return e.calm && now-e.calmFrom >= calmFor }

func (e *episode) end(recovered bool) *outcome {
	return &outcome{began: e.began, took: e.lastBad - e.began, misses: e.misses, recovered: recovered}
}

// expire gives up on the misses that have waited too long for a fill.
func (d *detector) expire(now time.Duration) {
	for len(d.awaited) > 0 && now-d.awaited[0].since > fillPatience {
		d.awaited = d.awaited[1:]
	}
	if len(d.awaited) == 0 {
		d.awaited = nil
	}
}

// judge ends the tick that ran from from to now.
func (d *detector) judge(from, now time.Duration) *outcome {
	e, s := d.episode, d.slice
	if e == nil || e.settled(from) {
		d.learn(from, now)
	} else if s.hits+s.misses >= calmLookups {
		d.slice = slice{}
		e.take(s)
	}
	if e == nil {
		return nil
	}
	ended, over := d.conclude(e, now)
	if over {
		d.episode = nil
	}
	return ended
}

// learn adds the slice to the baseline, unless it may yet turn out to start a burst.
func (d *detector) learn(from, now time.Duration) {
	s := &d.slice
	hitRate, _ := d.baseline()
	if s.excess(hitRate, burstDrop, 0) > 0 && now-s.began < staleSlice {
		return
	}
	// Readers that miss a hot key stop until it is loaded, so the burst shows a tick later.
	carried := s.excess(hitRate, 0, burstDeviations)
	if s.began < from || carried < burstMisses {
		carried = 0
	}
	if age := now - d.faded; age >= time.Second {
		// A namespace that reads little keeps enough to have a baseline.
		keep := min(max(math.Exp(-age.Seconds()/baselineFade.Seconds()), 2*baselineLookups/max(d.lookups, 1)), 1)
		d.hits *= keep
		d.lookups *= keep
		d.faded = now
		d.latency.Add(&d.latency, float32(keep-1))
	}
	d.hits, d.lookups = d.hits+s.hits, d.lookups+s.hits+s.misses-carried
	*s = slice{began: from, lastBad: now, misses: carried}
}

// take judges a slice of an episode.
func (e *episode) take(s slice) {
	e.span.hits, e.span.misses = e.span.hits+s.hits, e.span.misses+s.misses
	if !e.calm {
		e.answers, e.late = 0, 0
	}
	e.answers, e.late = e.answers+s.answers, e.late+s.slow
	switch {
	case s.excess(e.hitRate, calmDrop, calmDeviations) >= 1 || (s.slow > 0 && e.late > 0.01*e.answers):
		e.calm = false
		e.lastBad = max(e.lastBad, s.lastBad)
		e.misses += s.misses
	case !e.calm:
		e.calm = true
		e.calmFrom = max(s.began, e.lastBad)
		// With no fill in sight, readers that were silent until now were waiting for one.
		if !e.filled && s.began-e.lastBad < fillPatience {
			e.lastBad = e.calmFrom
		}
	}
}

// conclude reports whether an episode is over, and its outcome if it counts as a stampede.
func (d *detector) conclude(e *episode, now time.Duration) (ended *outcome, over bool) {
	switch {
	case e.settled(now):
		if slices.ContainsFunc(d.awaited, e.owns) {
			return nil, false
		}
		return e.end(true), true
	case now-e.lastRead > abandonAfter:
		return nil, true
	case now-e.began > giveUpAfter:
		d.hits, d.lookups, d.latency = 0, 0, Histogram{}
		d.adopt(e)
		e.lastBad = now
		return e.end(false), true
	case e.cold && now-e.span.began >= plateauSpan && e.span.hits+e.span.misses >= baselineLookups:
		return d.levelOff(e, now)
	}
	return nil, false
}

// levelOff ends a cold start whose hit rate has stopped rising.
func (d *detector) levelOff(e *episode, now time.Duration) (ended *outcome, over bool) {
	rate := e.span.hits / (e.span.hits + e.span.misses)
	if e.first < 0 {
		e.first = rate
	}
	if e.before < 0 || rate > e.before+0.02 {
		e.before = rate
		e.span = slice{began: now}
		return nil, false
	}
	d.adopt(e)
	if rate-e.first < 0.1 {
		return nil, true // It was always so.
	}
	e.lastBad = e.span.began - plateauSpan
	return e.end(true), true
}

// adopt takes the hit rate that an episode has come to for the baseline.
func (d *detector) adopt(e *episode) {
	d.hits, d.lookups = d.hits+e.span.hits, d.lookups+e.span.hits+e.span.misses
}

// ongoing returns for how long a stampede has been under way. A cold start may
// prove to be the namespace's usual state, and so is known only once it has ended.
func (d *detector) ongoing(now time.Duration) time.Duration {
	if e := d.episode; e != nil && !e.cold && !e.calm && now-e.lastRead < fillPatience {
		return now - e.began
	}
	return 0
}

// busy reports whether the detector has something to judge without further traffic.
func (d *detector) busy() bool {
	return d.episode != nil || d.slice.misses >= burstMisses
}
