package counter

import (
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

// maxRules bounds the rules that one namespace has counts for, since reloads can bring any number.
const maxRules = 64

// RuleKeys counts the keys that one rule has named.
type RuleKeys struct {
	Rule    string `json:"rule"`
	Deleted uint64 `json:"deleted"`
	Absent  uint64 `json:"absent"`
}

type ruleCounts struct {
	mu  sync.Mutex
	all []RuleKeys
}

// NoteInvalidation counts an event that took lag from publication to deletion.
func (s *Set) NoteInvalidation(lag time.Duration) {
	s.Invalidations.Add(1)
	s.InvalidationLag.Add(uint64(lag.Microseconds()))
	sampler := s.app.registry.Sampler()
	if sampler == nil {
		return
	}
	// A tenant's events may be rare however many its commands are, so its own thinning does not apply.
	if weight := uint32(1) << sampler.thinning.Load(); rand.Uint32()&(weight-1) == 0 {
		sampler.Put(&Sample{Of: s, Kind: Invalidated, Weight: weight, Took: lag})
	}
}

// NoteKeys counts keys that a rule has named, for the namespace and for its app as a whole.
func (s *Set) NoteKeys(keys RuleKeys) {
	s.KeysDeleted.Add(keys.Deleted)
	s.KeysAbsent.Add(keys.Absent)
	s.app.own.addRuleKeys(keys)
	if s != &s.app.own {
		s.addRuleKeys(keys)
	}
}

func (s *Set) addRuleKeys(keys RuleKeys) {
	if s.rules.Load() == nil {
		s.rules.CompareAndSwap(nil, new(ruleCounts))
	}
	counts := s.rules.Load()
	counts.mu.Lock()
	defer counts.mu.Unlock()
	counts.all = AddRuleKeys(counts.all, keys)
	if len(counts.all) > maxRules {
		counts.all = slices.Delete(counts.all, 0, 1)
	}
}

// AddRuleKeys adds keys to the element for their rule, which it appends if need be.
func AddRuleKeys(all []RuleKeys, keys RuleKeys) []RuleKeys {
	i := slices.IndexFunc(all, func(other RuleKeys) bool { return other.Rule == keys.Rule })
	if i < 0 {
		return append(all, keys)
	}
	all[i].Deleted += keys.Deleted
	all[i].Absent += keys.Absent
	return all
}

// ByRule returns a tenant's counts, or for an app's own set those of the whole app.
func (s *Set) ByRule() []RuleKeys {
	counts := s.rules.Load()
	if counts == nil {
		return nil
	}
	counts.mu.Lock()
	defer counts.mu.Unlock()
	return slices.Clone(counts.all)
}
