package scheduler_test

import (
	"slices"
	"testing"
	"time"

	"github.com/sublet/sublet/internal/gateway/eventloop"
	"github.com/sublet/sublet/internal/gateway/scheduler"
	"github.com/sublet/sublet/internal/namespace/keyspace"
)

// A loop holds deferred tasks until the test runs them.
type loop struct{ tasks []eventloop.Task }

func (l *loop) Defer(task eventloop.Task) { l.tasks = append(l.tasks, task) }

func (l *loop) run() {
	for len(l.tasks) > 0 {
		task := l.tasks[0]
		l.tasks = l.tasks[1:]
		task.Run()
	}
}

type client struct{ turn func() }

func (c *client) TakeTurn() { c.turn() }

func newQueue(s *scheduler.Scheduler, app, tenant string, roundTrip time.Duration) *scheduler.Queue {
	return s.NewQueue(keyspace.Name{Env: "prod", App: app, Tenant: tenant}, func() time.Duration { return roundTrip })
}

// flood sends small commands whenever it may, and returns how many it has sent so far.
func flood(q *scheduler.Queue) (sent *int) {
	sent = new(int)
	c := new(client)
	c.turn = func() {
		for *sent < 1e5 && q.Shard(0).Admit(c) {
			q.Shard(0).Add(1)
			*sent++
		}
	}
	c.turn()
	return sent
}

// alternate has two queues ask for so many turns each, one after the other.
func alternate(a, b *scheduler.Queue, turns int) {
	for range turns {
		a.Shard(0).Admit(new(client))
		b.Shard(0).Admit(new(client))
	}
}

func TestLoadInFlightIsBounded(t *testing.T) {
	for _, tc := range []struct {
		name        string
		app, tenant string // the neighbour, which has one command in flight
		commands    int    // that it has sent before, between the other's
		since       time.Duration
		roundTrip   time.Duration
		want        int
	}{
		{name: "alone", want: 2048},
		{name: "alone, with a distant backend", roundTrip: time.Millisecond, want: 2048 + 800},
		{name: "beside a busy app", app: "blog", commands: 25, want: 96},
		{name: "beside a busy tenant of the same app", app: "shop", tenant: "b", commands: 25, want: 48},
		{name: "beside a busy app, with a distant backend", app: "blog", commands: 25, roundTrip: time.Millisecond, want: 96 + 200},
		{name: "a second after it was busy", app: "blog", commands: 25, since: time.Second, want: 256},
		{name: "beside an app that sends little", app: "blog", commands: 20, want: 256},
		{name: "beside a tenant that sends little", app: "shop", tenant: "b", want: 48},
		{name: "beside that app, with a distant backend", app: "blog", roundTrip: time.Millisecond, want: 256 + 800},
		{name: "with a backend on the same machine", app: "blog", roundTrip: 150 * time.Microsecond, want: 256},
		{name: "with a very distant backend", app: "blog", roundTrip: time.Second, want: 256 + 9800},
		{name: "soon after a neighbour", app: "blog", since: 29 * time.Second, want: 256},
		{name: "long after a neighbour", app: "blog", since: 30 * time.Second, want: 2048},
	} {
		s := scheduler.New(new(loop))
		q := newQueue(s, "shop", "a", tc.roundTrip)
		if tc.app != "" {
			neighbour := newQueue(s, tc.app, tc.tenant, 0)
			alternate(neighbour, q, tc.commands+1)
			neighbour.Shard(0).Add(1)
		}
		s.SetTime(tc.since)
		if got := *flood(q); got != tc.want {
			t.Errorf("%s: %d in flight, want %d", tc.name, got, tc.want)
		}
	}
}

func TestFloodDoesNotStarveAQuietQueue(t *testing.T) {
	l := new(loop)
	s := scheduler.New(l)
	loud, quiet := newQueue(s, "shop", "loud", 0), newQueue(s, "shop", "quiet", 0)
	alternate(loud, quiet, 50)
	sent, answered := flood(loud), 0
	for round := range 10 {
		if !quiet.Shard(0).Admit(new(client)) {
			t.Fatalf("round %d: the quiet queue waits behind %d commands", round, *sent-answered)
		}
		quiet.Shard(0).Add(1)
		loud.Shard(0).Add(answered - *sent)
		answered = *sent
		l.run()
		if ahead := *sent - answered; ahead != 48 {
			t.Fatalf("round %d: the flood has %d in flight, want its half of 96", round, ahead)
		}
		quiet.Shard(0).Add(-1)
	}
}

func TestEveryQueueMayHaveTwoInFlight(t *testing.T) {
	s := scheduler.New(new(loop))
	for i := range 200 {
		sent := *flood(newQueue(s, "shop", string(rune('a'+i)), 0))
		if sent < 2 || (i > 96 && sent > 2) {
			t.Fatalf("beside %d busy tenants, %d are in flight", i, sent)
		}
	}
}

func TestTurnsGoInOrder(t *testing.T) {
	l := new(loop)
	q := newQueue(scheduler.New(l), "shop", "", 0)
	var order string
	send := func(name string, commands int) {
		c := new(client)
		c.turn = func() {
			for ; commands > 0 && q.Shard(0).Admit(c); commands-- {
				q.Shard(0).Add(1)
				order += name
			}
		}
		c.turn()
	}
	q.Shard(0).Add(2048)
	send("a", 3)
	send("b", 1)
	send("c", 2)
	q.Shard(0).Add(-1)
	send("d", 1) // There is room, but the others came first.
	if order != "" {
		t.Fatalf("%q went before the loop ran", order)
	}
	for i := range len("abcdaca") {
		l.run()
		if want := "abcdaca"[:i+1]; order != want {
			t.Fatalf("sent %q, want %q", order, want)
		}
		q.Shard(0).Add(-1)
	}
}

func TestEachServerHasItsOwnLoad(t *testing.T) {
	s := scheduler.New(new(loop))
	q := newQueue(s, "shop", "a", 0)
	q.Shard(2).Add(2048)
	if q.Shard(2).Admit(new(client)) {
		t.Error("a full server took another command")
	}
	if !q.Shard(0).Admit(new(client)) {
		t.Error("a full server held up a command for another")
	}
	sibling, stranger := newQueue(s, "shop", "b", 0), newQueue(s, "blog", "", 0)
	idle := []bool{sibling.Shard(0).AppIdle(), sibling.Shard(2).AppIdle(), stranger.Shard(2).AppIdle()}
	if want := []bool{true, false, true}; !slices.Equal(idle, want) {
		t.Errorf("idle: %v, want %v", idle, want)
	}
}

func TestWeightFollowsSizeAndRecentReplies(t *testing.T) {
	load := newQueue(scheduler.New(new(loop)), "shop", "", 0).Shard(0)
	for _, step := range []struct{ reply, command, want int }{
		{0, 1023, 1}, {0, 4 << 10, 5}, {64 << 10, 0, 33}, {64 << 10, 0, 49}, {0, 0, 25},
	} {
		load.NoteReply(step.reply)
		if got := load.Weigh(step.command); got != step.want {
			t.Errorf("%+v: got %d", step, got)
		}
	}
}
