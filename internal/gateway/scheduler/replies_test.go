package scheduler_test

import (
	"slices"
	"testing"

	"github.com/sublet/sublet/internal/gateway/scheduler"
)

func TestReplyRoomBound(t *testing.T) {
	for _, tc := range []struct {
		inFlight, size int64
		want           bool
	}{{60, 40, true}, {60, 41, false}, {0, 5000, true}, {1, 5000, false}, {5000, 1, false}} {
		room := scheduler.New(new(loop)).NewReplyRoom()
		room.Add(tc.inFlight)
		if got := room.Admit(new(client), tc.size, 100); got != tc.want {
			t.Errorf("%+v: got %t", tc, got)
		}
	}
}

func TestReplyRoomKeepsOrder(t *testing.T) {
	l := new(loop)
	room := scheduler.New(l).NewReplyRoom()
	var sent []int64
	for _, size := range []int64{60, 500, 10, 90, 1} {
		c := new(client)
		c.turn = func() {
			if room.Admit(c, size, 100) {
				room.Add(size)
				sent = append(sent, size)
			}
		}
		c.turn()
	}
	for _, step := range []struct {
		answered int64
		want     []int64
	}{
		{0, []int64{60}}, // The small ones would fit, but must not overtake.
		{59, nil},
		{1, []int64{500}}, // Over the bound, but alone.
		{500, []int64{10, 90}},
		{10, []int64{1}},
	} {
		room.Add(-step.answered)
		l.run()
		if !slices.Equal(sent, step.want) {
			t.Fatalf("%+v: sent %v", step, sent)
		}
		sent = nil
	}
}

func TestReplyRoomOutlivesAClientThatLeft(t *testing.T) {
	l := new(loop)
	room := scheduler.New(l).NewReplyRoom()
	room.Add(100)
	called := false
	room.Admit(&client{func() {}}, 100, 100)
	room.Admit(&client{func() { called = true }}, 100, 100)
	room.Add(-100)
	l.run()
	if !called {
		t.Error("the next client got no turn")
	}
}
