package rule

import (
	"fmt"
	"slices"

	"github.com/sublet/sublet/internal/invalidation/event"
)

// A Match is what one rule makes of an event.
type Match struct {
	// Rule counts from 1. It is 0 for an event that needs none.
	Rule     int      `json:"rule"`
	Tenant   string   `json:"tenant,omitempty"`
	DB       int      `json:"db"`
	Keys     []string `json:"keys,omitempty"`
	Patterns []string `json:"patterns,omitempty"`
	Tags     []string `json:"tags,omitempty"`
	Warning  string   `json:"warning,omitempty"`
	Error    string   `json:"error,omitempty"`
}

// Explain is Resolve for each rule apart.
func (s *Set) Explain(eventType string, data []byte) []Match {
	if eventType == event.Direct {
		return []Match{s.match(0, eventType, data)}
	}
	matches := []Match{}
	for i := range s.Rules {
		if s.Rules[i].Takes(eventType) {
			alone := *s
			alone.Rules = s.Rules[i : i+1]
			matches = append(matches, alone.match(i+1, eventType, data))
		}
	}
	return matches
}

func (s *Set) match(number int, eventType string, data []byte) Match {
	m := Match{Rule: number}
	targets, _, flaw := s.Resolve(nil, eventType, data)
	for _, t := range targets {
		m.Tenant, m.DB, m.Patterns, m.Tags = t.Tenant, t.DB, t.Patterns, t.Tags
		for _, name := range slices.Concat(t.Keys, t.Patterns) {
			if _, repeats := s.CutStem(t.Tenant, name); repeats {
				m.Warning = fmt.Sprintf("sublet adds the tenant's prefix itself, so this deletes %s: leave %s out of `keys`", s.Join(t.Tenant, name), s.Stem(t.Tenant))
			}
		}
		for _, key := range t.Keys {
			if s.Protects(t.DB, s.Join(t.Tenant, key)) {
				m.Error = "it names a stream of events, or the dead letters, which are never deleted"
			} else {
				m.Keys = append(m.Keys, key)
			}
		}
	}
	if flaw != nil {
		m.Error = flaw.Error()
	}
	return m
}
