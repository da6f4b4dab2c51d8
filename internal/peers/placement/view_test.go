package placement

import (
	"slices"
	"testing"

	"github.com/sublet/sublet/internal/namespace/keyspace"
)

func billing() keyspace.Name { return keyspace.Name{Env: "prod", App: "billing"} }

func record(number int, id string, step int, state State) Record {
	return Record{Number: number, ID: id, Step: step, State: state, From: "a", To: "b", Before: "a", After: "b"}
}

// stored is a backend that has a record. The zero one stands for text that cannot be read.
func stored(r Record) *Copy {
	c := &Copy{Moves: map[keyspace.Name]Record{}, texts: map[keyspace.Name]string{billing(): r.text()}}
	if r.Number > 0 {
		c.Moves[billing()] = r
	}
	return c
}

func TestMerge(t *testing.T) {
	copying, paused, moved := record(1, "x", 1, Copying), record(1, "x", 3, Paused), record(1, "x", 4, Moved)
	for name, test := range map[string]struct {
		a, b     *Copy
		home     string
		disputed []string
	}{
		"no record":                       {&Copy{}, &Copy{}, "configured", nil},
		"a move that has not switched":    {stored(paused), stored(copying), "a", nil},
		"one backend is behind":           {stored(moved), stored(copying), "b", nil},
		"one backend has lost it":         {stored(moved), &Copy{}, "b", nil},
		"a later move":                    {stored(moved), stored(record(2, "y", 2, Stayed)), "a", nil},
		"unreadable, beside a good one":   {stored(Record{}), stored(moved), "b", nil},
		"two moves of one number":         {stored(moved), stored(record(1, "y", 9, Moved)), "", []string{"a", "b"}},
		"two outcomes of one step":        {stored(moved), stored(record(1, "x", 4, Stayed)), "", []string{"a", "b"}},
		"a step after the end of a move":  {stored(moved), stored(record(1, "x", 5, Copying)), "", []string{"a", "b"}},
		"unreadable, and there's no more": {stored(Record{}), &Copy{}, "", []string{"a"}},
	} {
		t.Run(name, func(t *testing.T) {
			v := Merge(nil, map[string]*Copy{"a": test.a, "b": test.b})
			if got := v.Disputed[billing()]; !slices.Equal(got, test.disputed) || (v.Dispute(billing()) == nil) != (got == nil) {
				t.Errorf("disputed on %v, want %v", got, test.disputed)
			}
			swapped := Merge(nil, map[string]*Copy{"a": test.b, "b": test.a})
			if len(swapped.Disputed[billing()]) != len(test.disputed) {
				t.Errorf("in the other order, disputed on %v", swapped.Disputed[billing()])
			}
			for _, view := range []*View{v, swapped} {
				if home := view.Home(billing(), func(keyspace.Name) string { return "configured" }); test.disputed == nil && home != test.home {
					t.Errorf("the home is %q, want %q", home, test.home)
				}
			}
		})
	}
}

func TestARecordOutlivesItsBackendsMemory(t *testing.T) {
	moved := record(1, "x", 4, Moved)
	before := Merge(nil, map[string]*Copy{"a": stored(moved)})
	for _, now := range []*Copy{{}, stored(record(1, "x", 1, Copying))} {
		if v := Merge(before, map[string]*Copy{"a": now}); v.Moves[billing()] != moved || len(v.Disputed) > 0 {
			t.Errorf("got %+v", v)
		}
	}
}

func TestATenantFollowsItsAppUnlessItHasABackend(t *testing.T) {
	v := Merge(nil, map[string]*Copy{"a": stored(record(1, "x", 4, Moved))})
	configured := func(name keyspace.Name) string { return map[string]string{"": "a", "big": "c"}[name.Tenant] }
	for tenant, want := range map[string]string{"small": "b", "big": "c"} {
		if home := v.Home(keyspace.Name{Env: "prod", App: "billing", Tenant: tenant}, configured); home != want {
			t.Errorf("%s lives on %q, want %q", tenant, home, want)
		}
	}
}

func TestAnAnswerCountsOnlyForItsStep(t *testing.T) {
	step1, step11 := record(1, "x", 1, Closing), record(1, "x", 11, Paused)
	id, answers, ok := parseName(nameStem + "G" + ready.to(step1) + noTarget.to(record(1, "y", 11, Closing)))
	if !ok || id != "G" || answerTo(step1, answers) != ready || answerTo(step11, answers) != silent {
		t.Errorf("got %q, %q, %v", id, answers, ok)
	}
}
