package stale

import (
	"fmt"
	"hash/maphash"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/telemetry/counter"
)

// A site is one tenant's cache, two gateways and a worker, on a clock of their own.
type site struct {
	of      *counter.Set
	cached  map[string]bool
	reads   [2]Reads
	shapes  [2]Shapes
	tracker *Tracker
	random  *rand.Rand
	seed    maphash.Seed
	now     time.Duration
}

func newSite(seed uint64) *site {
	app := keyspace.Name{Env: "prod", App: "billing"}
	of := new(counter.Registry).App(app).Tenant([]byte("acme"))
	return &site{of: of, cached: map[string]bool{}, tracker: NewTracker(app), random: rand.New(rand.NewPCG(seed, 1)), seed: maphash.MakeSeed()}
}

func (s *site) wall() time.Time { return time.Unix(1e9, 0).Add(s.now) }

func (s *site) sample(gateway int, kind counter.Kind, key string, reads bool) {
	s.now += time.Millisecond
	sample := counter.Sample{Of: s.of, Kind: kind, Reads: reads, Key: maphash.String(s.seed, key), At: s.now}
	sample.SetKey([]byte(key))
	s.reads[gateway].Note(&sample, &s.shapes[gateway])
}

func (s *site) write(key string) {
	s.sample(s.random.IntN(2), counter.Sent, key, false)
	s.cached[key] = true
}

func (s *site) read(key string) {
	gateway := s.random.IntN(2)
	s.sample(gateway, counter.Sent, key, true)
	if !s.cached[key] {
		s.sample(gateway, counter.Missed, key, false)
		s.write(key)
	}
}

func (s *site) outdate(key string) {
	s.now += time.Millisecond
	if s.cached[key] {
		delete(s.cached, key)
		s.tracker.Deleted("acme", ShapeOf(key), "rule")
	} else {
		s.tracker.Absent("acme", ShapeOf(key), "rule", Try{Name: key, At: s.wall()})
	}
}

func (s *site) judge() Finding {
	s.now += 2 * time.Second
	for _, p := range s.tracker.Probes(s.wall()) {
		var sightings []Sighting
		for i := range s.reads {
			sightings = append(sightings, s.reads[i].Answer([]Probe{p}, s.now, func(keyspace.Name) *Shapes { return &s.shapes[i] })...)
		}
		s.tracker.Judge(&p, sightings, s.wall())
	}
	return s.tracker.Findings(s.wall())["acme"]
}

func TestTwentyUpdatesOfARowShowAChangedKey(t *testing.T) {
	t.Parallel()
	const uuid = "0b9f6a52-7c1e-4d0a-9d3b-5a1f2e8c7d40"
	for _, keys := range [][2]string{
		{"invoice:42", "invoice:v2:42"}, {"invoice:v1:42", "invoice:v2:42"}, {"invoice:42", "v2:invoice:42"}, {"invoice:42", "invoice:42:json"},
		{"invoice:42", "invoices::42"}, {":1:invoice:42", ":2:invoice:42"}, {"user:alice", "user:v2:alice"}, {"order:" + uuid, "order:full:" + uuid},
	} {
		s := newSite(1)
		s.read(keys[0])
		for range 20 {
			s.read(keys[1])
			s.outdate(keys[0])
		}
		if got := s.judge(); got != (Finding{Rule: "rule", Tried: keys[0], Read: keys[1]}) {
			t.Errorf("%v: found %+v", keys, got)
		}
		s.read(keys[0])
		if got := s.judge(); got != (Finding{}) {
			t.Errorf("%v: found %+v after the app went back", keys, got)
		}
	}
}

func TestOnlyABrokenRuleIsFoundInSeededTraffic(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		reads, rules, writes string // writes are the app's own, at each change
		stale                bool
	}{
		"few rows are cached":         {reads: "invoice:%d", rules: "invoice:%d"},
		"a sibling needs no rule":     {reads: "invoice:%d invoice:%d:pdf", rules: "invoice:%d"},
		"another context has the ids": {reads: "customer:%d cache:customer:%d", rules: "invoice:%d cache:invoice:%d"},
		"the rule has old and new":    {reads: "invoice:v2:%d", rules: "invoice:%d invoice:v2:%d"},
		"the app writes through":      {reads: "invoice:%d:status", rules: "invoice:%d", writes: "invoice:%d:status"},
		"other ids are beside it":     {reads: "invoice:7:line:%d", rules: "invoice:%d"},
		"the key has changed":         {reads: "invoice:v2:%d session:x%d", rules: "invoice:%d", stale: true},
		"one of two keys has changed": {reads: "invoice:%d invoice:%d:lines:v2", rules: "invoice:%d invoice:%d:lines", stale: true},
	} {
		for seed := range uint64(2) {
			s, found := newSite(seed), Finding{}
			each := func(formats string, id int, do func(string)) {
				for format := range strings.FieldsSeq(formats) {
					do(fmt.Sprintf(format, id))
				}
			}
			for range 60 {
				for range 10 {
					id := s.random.IntN(300) // A sixth of the rows are ever read.
					each(c.rules, id, s.outdate)
					each(c.writes, id, s.write)
				}
				for range s.random.IntN(60) {
					each(c.reads, s.random.IntN(50), s.read)
				}
				found = found.Merge(s.judge())
			}
			if (found != Finding{}) != c.stale {
				t.Errorf("%s, seed %d: found %+v", name, seed, found)
			}
		}
	}
}

func TestStateIsBoundedAndAStaleTenantIsFoundInACrowd(t *testing.T) {
	t.Parallel()
	s := newSite(1)
	for i := range 100_000 {
		for range suspectAfter + 1 {
			s.tracker.Absent(strconv.Itoa(i), ShapeOf("invoice:1"), "rule", Try{Name: "invoice:1", At: s.wall()})
		}
	}
	for i := range 3 * generationKeys {
		s.write("session:" + strings.Repeat("_", i%100) + strconv.Itoa(i))
	}
	if len(s.tracker.streaks) > maxStreaks || len(s.reads[0].young)+len(s.reads[0].old) > 2*generationKeys || len(s.shapes[0].all) > maxShapes {
		t.Fatalf("%d streaks and %d shapes are kept", len(s.tracker.streaks), len(s.shapes[0].all))
	}
	for range 100 {
		s.outdate("invoice:42")
		s.read("invoice:v2:42")
		if s.judge() != (Finding{}) {
			return
		}
	}
	t.Error("it was not found")
}

func TestAFindingEndsWhenItsRuleGoesOrAnotherNamesTheKey(t *testing.T) {
	t.Parallel()
	for name, mend := range map[string]func(*site){
		"changed": func(s *site) { s.tracker.Forget("rule") },
		"named":   func(s *site) { s.outdate("invoice:7:views") },
	} {
		s := newSite(1)
		for range 20 {
			s.read("invoice:42:views")
			s.outdate("invoice:42")
		}
		s.judge()
		s.tracker.Forget("another rule")
		before := s.judge()
		mend(s)
		if after := s.judge(); before == (Finding{}) || after != (Finding{}) {
			t.Errorf("%s: found %+v, and then %+v", name, before, after)
		}
	}
}
