package migrate

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/sublet/sublet/internal/limits/share"
	"github.com/sublet/sublet/internal/namespace/keyspace"
)

// Keys may take one part in tolerance more than the source said, before the room is checked again.
const tolerance = 50

// An assessment is what an adoption still has to bring, by backend.
type assessment struct {
	*adopter

	loads    map[string]*load
	foreseen AdoptResult
	largest  int64
	prefixes prefixCounter
	// begun means that keys which are in place may have been put there by this run.
	begun bool
	// unrenamable is why --take would not work, if it would not.
	unrenamable error
}

// plan says what an adoption would do, and fails if there is no room for that. It writes nothing.
func (a *adopter) plan(ctx context.Context, begun bool) (AdoptResult, error) {
	s := &assessment{adopter: a, loads: map[string]*load{}, prefixes: prefixCounter{}, begun: begun}
	omitted, err := a.walk(Measuring, s.assess)
	if err != nil {
		return AdoptResult{}, err
	}
	s.foreseen.Skipped = omitted.skipped
	s.foreseen.Excluded = omitted.excluded
	s.foreseen.Prefixes = s.prefixes.commonest()
	for _, name := range slices.Sorted(maps.Keys(s.loads)) {
		l := s.loads[name]
		if err := l.check(ctx); err != nil {
			return AdoptResult{}, a.offerTake(err, s.unrenamable == nil && !begun)
		}
		a.guard.expect(l)
		for _, p := range l.parts {
			if a.Take {
				s.foreseen.Growth += p.growth() + l.newTables(p)
			}
		}
	}
	if err := a.guard.read(); err != nil || a.Take {
		return s.foreseen, err
	}
	return s.foreseen, a.guard.admit(demand{replies: min(s.largest, largeKey)})
}

func (s *assessment) assess(items []*keyInfo) error {
	_, taken, err := s.sift(items)
	if err == nil && s.DryRun {
		_, err = s.review(&s.foreseen, items, taken)
	}
	if err != nil {
		return err
	}
	for _, it := range items {
		s.sourceHasKeys = true
		if s.Prefix == "" {
			s.prefixes.add(it.name)
		}
		if taken[it] != nil && !s.begun {
			continue
		}
		l, err := s.loadOf(s.bare(it))
		if err != nil {
			return err
		}
		stored := s.storedOn(l.backend, s.bare(it))
		if taken[it] != nil {
			l.have(it, stored)
			continue
		}
		if s.unrenamable == nil {
			s.unrenamable = s.checkRename(it.name, stored, l.backend)
		}
		if s.Take && s.unrenamable != nil {
			return s.unrenamable
		}
		if s.Take {
			l.vacate(it, s.SourceDB)
		}
		l.add(it, stored, int64(s.scale*float64(it.size+lengthening(it.name, stored))))
		if s.Follow {
			l.partOf(stored).coming.add(keyspace.Name{}, usage{Claim: share.Claim{Size: receiptSize, Fixed: receiptSize}})
		}
		s.largest = max(s.largest, it.size)
		s.foreseen.Adopted++
		s.foreseen.Bytes += it.size
	}
	return nil
}

// loadOf returns the load of the backend that gets one of the namespace's keys.
func (s *assessment) loadOf(key string) (*load, error) {
	b, err := s.backend(s.homeOf(s.ownerOf(key)))
	if err != nil {
		return nil, err
	}
	if s.loads[b.name] == nil {
		how := copied
		if s.Take {
			how = renamed
		}
		s.loads[b.name], err = s.newLoad(b, how, s.guard)
	}
	return s.loads[b.name], err
}

// checkEstimate checks the room again once keys have proved larger here than at the
// source, as they are on an older version or with other encodings.
func (a *adopter) checkEstimate() error {
	ratio := float64(a.actual) / float64(cmp.Or(a.expected, 1))
	if ratio <= a.scale+a.scale/tolerance {
		return nil
	}
	a.scale = ratio
	return a.guard.checkAgain()
}
