package scheduler_test

import (
	"testing"

	"github.com/sublet/sublet/internal/gateway/scheduler"
)

func TestStepsGoOneAtATime(t *testing.T) {
	var steps scheduler.Steps
	var sent string
	take := func(c *client, name string) {
		steps.Take(c, func() bool {
			sent += name
			return true
		})
	}
	check := func(when, want string) {
		t.Helper()
		if sent != want {
			t.Fatalf("%s: sent %q, want %q", when, sent, want)
		}
	}
	a, b, c := new(client), new(client), new(client)
	take(a, "a")
	take(b, "b")
	steps.Take(new(client), func() bool { return false })
	take(c, "c")
	check("at first", "a")
	steps.End(c)
	check("after an End by one that waits", "a")
	steps.End(a)
	take(a, "a")
	check("after the first step", "ab")
	steps.End(b)
	check("past a client that has left", "abc")
	steps.End(c)
	check("after all have had a turn", "abca")
}
