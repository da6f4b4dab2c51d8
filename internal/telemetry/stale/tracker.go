package stale

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/telemetry/counter"
	"github.com/sublet/sublet/internal/telemetry/units"
)

const (
	// A tenant's names of one shape are followed once suspectAfter tries in a row have deleted nothing.
	suspectAfter = 4
	// It is stale when enoughTries more, and one in rarestShare, were each followed by a hit of their kin.
	enoughTries = 5
	rarestShare = 20
	// quietFor is how long a shape must be out of use, if its kin was in use beside it. Then
	// they may be two things, such as an invoice and its PDF.
	quietFor = 5 * time.Minute
	// findingLasts is from the last hit that was seen, and streakLasts from the last try.
	findingLasts = 5 * time.Minute
	streakLasts  = time.Hour

	// These bound an app's state, and a round's questions.
	maxCounted = 1 << 18
	maxStreaks = 2048
	maxTries   = 32
	maxNamed   = 4096
	maxProbes  = 64
)

// A Tracker follows the deletions of one app's rules. It is safe for concurrent use.
type Tracker struct {
	app  keyspace.Name
	seed maphash.Seed

	mu      sync.Mutex
	counted map[uint64]uint8 // tries in a row that deleted nothing, by a hash of the subject
	streaks map[subject]*streak
	named   map[Shape]string // for any tenant, with a rule that does
}

type subject struct {
	tenant string
	shape  Shape
}

// A streak is tries that have all deleted nothing.
type streak struct {
	rule          string
	tries         []try // the last few
	all, hit      int   // how many there were, and how many were followed by a hit
	began, probed time.Time

	tried  Try // the last pair that was found
	read   SightedKey
	readAt time.Time
}

// A Try is a key that a rule named, and its tenant did not have.
type Try struct {
	Name string
	// Meant is set if the rule repeats the tenant's prefix. It is the name without that.
	Meant string
	DB    int
	At    time.Time // when its event was published
}

// sought returns the name whose kin the tenant may be reading.
func (t *Try) sought() string { return cmp.Or(t.Meant, t.Name) }

type try struct {
	Try

	hit bool
}

// NewTracker returns a tracker for an app.
func NewTracker(app keyspace.Name) *Tracker {
	return &Tracker{app: app, seed: maphash.MakeSeed(), counted: map[uint64]uint8{}, streaks: map[subject]*streak{}, named: map[Shape]string{}}
}

// Deleted notes that a tenant had a key of a shape that a rule named.
func (t *Tracker) Deleted(tenant string, shape Shape, rule string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.name(shape, rule)
	t.end(subject{tenant, shape})
}

// Forget drops what was learnt from a rule that has been changed or removed.
func (t *Tracker) Forget(rule string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.named, func(_ Shape, by string) bool { return by == rule })
	for of, s := range t.streaks {
		if s.rule == rule {
			t.end(of)
		}
	}
}

func (t *Tracker) name(shape Shape, rule string) {
	if len(t.named) < maxNamed && t.named[shape] == "" {
		t.named[shape] = rule
	}
}

func (t *Tracker) end(of subject) {
	delete(t.counted, maphash.Comparable(t.seed, of))
	delete(t.streaks, of)
}

// Absent notes that a tenant did not have a key that a rule named.
func (t *Tracker) Absent(tenant string, shape Shape, rule string, tried Try) {
	t.mu.Lock()
	defer t.mu.Unlock()
	of := subject{tenant, shape}
	s := t.streaks[of]
	t.name(shape, rule)
	if s == nil {
		if !t.count(of) || len(t.streaks) == maxStreaks {
			return
		}
		s = &streak{rule: rule, began: tried.At}
		t.streaks[subject{strings.Clone(tenant), shape}] = s
	}
	if len(s.tries) == maxTries {
		if s.tries[0].At.After(s.probed) { // In a flood, the first of each round stand for all.
			return
		}
		s.tries = slices.Delete(s.tries, 0, 1)
	}
	if len(tried.sought()) <= counter.MaxText { // A sample has only the start of a longer one.
		s.tries = append(s.tries, try{Try: tried})
		s.all++
	}
}

// count reports whether enough tries have come before this one.
func (t *Tracker) count(of subject) bool {
	id := maphash.Comparable(t.seed, of)
	if t.counted[id] == suspectAfter {
		return true
	}
	if len(t.counted) == maxCounted {
		clear(t.counted)
	}
	t.counted[id]++
	return false
}

// Probes returns what to ask the gateways next: of the streaks that look worst, and then of those that have waited longest.
func (t *Tracker) Probes(now time.Time) (probes []Probe) {
	t.mu.Lock()
	defer t.mu.Unlock()
	crowded := len(t.streaks) > maxStreaks/2
	for of, s := range t.streaks {
		cleared := crowded && s.hit == 0 && s.probed.Sub(s.began) > time.Minute
		if cleared || len(s.tries) == 0 || now.Sub(s.tries[len(s.tries)-1].At) > streakLasts {
			t.end(of)
		}
	}
	due := func(of subject) time.Time {
		s := t.streaks[of]
		if s.hit > 0 {
			return s.probed.Add(-time.Minute)
		}
		return s.probed
	}
	subjects := slices.SortedFunc(maps.Keys(t.streaks), func(a, b subject) int { return due(a).Compare(due(b)) })
	for _, of := range subjects[:min(len(subjects), maxProbes)] {
		s := t.streaks[of]
		s.probed = now
		p := Probe{Of: t.app, Shape: of.shape, Example: s.tries[0].sought()}
		p.Of.Tenant = of.tenant
		for _, try := range s.tries {
			_, ids := parse(try.sought())
			p.IDs = append(p.IDs, ids)
		}
		slices.Sort(p.IDs)
		p.IDs = slices.Compact(p.IDs)
		probes = append(probes, p)
	}
	return probes
}

// Judge takes all gateways' answers to a probe.
func (t *Tracker) Judge(p *Probe, sightings []Sighting, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	of := subject{p.Of.Tenant, p.Shape}
	s := t.streaks[of]
	if s == nil {
		return
	}
	used, keys := merge(sightings)
	if now.Add(-used).After(s.began) {
		t.end(of)
		return
	}
	for _, key := range keys {
		if t.named[key.Shape] != "" || (key.ShapeBegan > used && used < quietFor) {
			continue
		}
		s.weigh(&key, now)
	}
}

// weigh counts the tries that a key has outlived, and been read after.
func (s *streak) weigh(key *SightedKey, now time.Time) {
	changed, read := now.Add(-key.Changed), now.Add(-key.Read)
	outlived := false
	for i := range s.tries {
		try := &s.tries[i]
		if _, ids := parse(try.sought()); ids != key.IDs || !try.At.After(changed) || !read.After(try.At) {
			continue
		}
		outlived = true
		if !try.hit {
			try.hit = true
			s.hit++
		}
		if read.After(s.readAt) {
			s.tried, s.read, s.readAt = try.Try, *key, read
		}
	}
	if !outlived && key.place() == s.read.place() && changed.After(s.readAt) { // It has been loaded again.
		s.readAt = time.Time{}
	}
}

// A place is a key's name in a database.
type place struct {
	name string
	db   int
}

func (p place) String() string { return fmt.Sprintf("%s in db%d", p.name, p.db) }

func (k *SightedKey) place() place { return place{k.Name, k.DB} }

// merge returns what all gateways together have seen.
func merge(sightings []Sighting) (shapeUsed time.Duration, keys map[place]SightedKey) {
	shapeUsed, keys = never, map[place]SightedKey{}
	for _, sighting := range sightings {
		shapeUsed = min(shapeUsed, sighting.ShapeUsed)
		for _, key := range sighting.Keys {
			if other, known := keys[key.place()]; known {
				key.Read = min(key.Read, other.Read)
				key.Changed = min(key.Changed, other.Changed)
				key.ShapeBegan = max(key.ShapeBegan, other.ShapeBegan)
			}
			keys[key.place()] = key
		}
	}
	return shapeUsed, keys
}

// A Finding says why a namespace is served stale data. The zero value says that it is not.
type Finding struct {
	// Rule names Tried, which is absent, while the namespace reads Read.
	Rule  string `json:"rule,omitempty"`
	Tried string `json:"tried,omitempty"`
	Read  string `json:"read,omitempty"`
	// Waited is the age in seconds of its oldest event that has not been applied, and Cause why that is so.
	Waited float64 `json:"waited_seconds,omitempty"`
	Cause  string  `json:"cause,omitempty"`
}

// Merge returns f with what another process has found, the same in either order.
func (f Finding) Merge(other Finding) Finding {
	if other.Tried+other.Read > f.Tried+f.Read {
		f.Rule, f.Tried, f.Read = other.Rule, other.Tried, other.Read
	}
	f.Waited, f.Cause = max(f.Waited, other.Waited), max(f.Cause, other.Cause)
	return f
}

// Findings returns those of the tenants whose keys a rule misses.
func (t *Tracker) Findings(now time.Time) map[string]Finding {
	t.mu.Lock()
	defer t.mu.Unlock()
	found := map[string]Finding{}
	for of, s := range t.streaks {
		if s.hit >= enoughTries && s.hit*rarestShare >= s.all && now.Sub(s.readAt) < findingLasts && t.named[s.read.Shape] == "" {
			found[of.tenant] = found[of.tenant].Merge(s.finding())
		}
	}
	return found
}

func (s *streak) finding() Finding {
	tried, read := s.tried.Name, s.read.Name
	if s.tried.DB != s.read.DB {
		tried, read = place{tried, s.tried.DB}.String(), s.read.place().String()
	}
	return Finding{Rule: units.Escape(s.rule), Tried: units.Escape(tried), Read: units.Escape(read)}
}
