package worker

import (
	"testing"
	"time"

	"github.com/sublet/sublet/internal/invalidation/rule"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/telemetry/stale"
)

func TestAReloadForgetsOnlyTheRulesThatItChanges(t *testing.T) {
	t.Parallel()
	tallyOf := func(db int) *tally {
		return newTally(keyspace.Name{}, &rule.Set{Rules: []rule.Rule{{Events: []string{"kept"}}, {Events: []string{"moved"}, DB: db}}}, nil)
	}
	old, next := tallyOf(0), tallyOf(1)
	for r, label := range old.labels {
		name := r.Events[0] + ":1"
		for range 10 {
			old.tracker.Absent("acme", stale.ShapeOf(name), label, stale.Try{Name: name, At: time.Now()})
		}
	}
	next.inherit(old)
	if probes := next.tracker.Probes(time.Now()); len(probes) != 1 || probes[0].Example != "kept:1" {
		t.Errorf("it follows %+v", probes)
	}
}
