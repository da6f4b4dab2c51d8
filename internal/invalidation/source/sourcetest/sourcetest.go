// Package sourcetest is the contract that every source must keep.
package sourcetest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/sublet/sublet/internal/invalidation/event"
	"github.com/sublet/sublet/internal/invalidation/format"
	"github.com/sublet/sublet/internal/invalidation/source"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/ops/operator"
	"github.com/sublet/sublet/test/harness/redistest"
)

// A Broker is a real server with no events yet, for the app prod.billing.
type Broker struct {
	Spec  source.Spec
	Redis operator.Opener // if the source needs it
	// Publish returns once the broker has stored an event for each data.
	Publish func(eventType string, data ...string)
	// Restart kills the server and starts it again.
	Restart func()
}

// Run runs the suite. Each test gets a broker of its own from start.
func Run(t *testing.T, start func(t *testing.T) Broker) {
	for name, test := range map[string]func(*rig){
		"events from before the first start": earlyEvents,
		"text and numbers arrive exact":      exactData,
		"a failed batch comes again":         failedBatch,
		"so does one in a backlog":           failedInBacklog,
		"workers share":                      sharedWork,
		"a stuck worker's events move on":    stuckWorker,
		"the broker restarts":                restartedBroker,
		"a large event blocks no other":      largeEvent,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(&rig{T: t, Broker: start(t), seen: map[int64]int{}})
		})
	}
}

type rig struct {
	*testing.T
	Broker

	mu     sync.Mutex
	events []source.Event
	seen   map[int64]int // by the field n
}

func (r *rig) open() source.Source {
	s := r.Spec.Open(source.Env{App: keyspace.Name{Env: "prod", App: "billing"}, Worker: rand.Text(), Redis: r.Redis, Logger: slog.New(slog.DiscardHandler)})
	r.Cleanup(s.Close)
	return s
}

// work consumes as a worker does, until the test ends. It records what apply accepts.
func (r *rig) work(apply func([]source.Event) error) {
	s := r.open()
	var running sync.WaitGroup
	r.Cleanup(running.Wait)
	running.Go(func() {
		for ctx := r.Context(); ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			_ = s.Consume(ctx, func(batch []source.Event) error {
				batch = format.Native.Decode(batch, nil)
				err := apply(batch)
				if err == nil {
					r.record(batch)
				}
				return err
			})
		}
	})
}

func accept([]source.Event) error { return nil }

func (r *rig) record(batch []source.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range batch {
		r.events = append(r.events, e)
		r.seen[gjson.GetBytes(e.Data, "n").Int()]++
	}
}

func (r *rig) publish(from, to int) {
	var data []string
	for n := from; n <= to; n++ {
		data = append(data, fmt.Sprintf(`{"n": %d}`, n))
	}
	r.Publish("invoice.updated", data...)
}

func (r *rig) await(last int64) {
	r.Helper()
	redistest.Eventually(r.T, fmt.Sprintf("events 1 to %d", last), func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		for n := range last {
			if r.seen[n+1] == 0 {
				return false
			}
		}
		return true
	})
}

func (r *rig) awaitBacklog(what string, test func(source.Backlog) bool) {
	r.Helper()
	s := r.open()
	redistest.Eventually(r.T, what, func() bool {
		backlog, err := s.Backlog(r.Context())
		return err == nil && test(backlog)
	})
}

func (r *rig) awaitEmpty() {
	r.Helper()
	r.awaitBacklog("an empty backlog", func(b source.Backlog) bool { return b == source.Backlog{} })
}

func earlyEvents(r *rig) {
	r.publish(1, 2500)
	r.awaitBacklog("a backlog of 2500", func(b source.Backlog) bool { return b.Events == 2500 && b.Oldest > 0 })
	r.work(accept)
	r.await(2500)
	r.awaitEmpty()
}

func exactData(r *rig) {
	r.work(accept)
	before := time.Now()
	r.Publish("invoice.updated", `{"n": 1, "id": 18446744073709551617, "name": "ü'\"*\\"}`)
	r.await(1)
	r.mu.Lock()
	defer r.mu.Unlock()
	e := r.events[0]
	if e.Type != "invoice.updated" || e.ID == "" || e.Flaw != "" ||
		gjson.GetBytes(e.Data, "id").Raw != "18446744073709551617" || gjson.GetBytes(e.Data, "name").Str != `ü'"*\` {
		r.Errorf("got %+v with data %s", e, e.Data)
	}
	if e.Published.Before(before.Add(-redistest.Patience)) || e.Published.After(time.Now().Add(redistest.Patience)) {
		r.Errorf("published at %v, and reported as %v", before, e.Published)
	}
}

func failedBatch(r *rig) {
	r.publish(1, 50)
	failures := 0
	r.work(func([]source.Event) error {
		failures++
		if failures <= 3 {
			return errors.New("the backend is down")
		}
		return nil
	})
	r.await(50)
	r.awaitEmpty()
}

// failedInBacklog fails a large batch once, while later batches may be under way.
func failedInBacklog(r *rig) {
	const events = 5000
	r.publish(1, events)
	var failed atomic.Bool
	var applying atomic.Int32
	r.work(func(batch []source.Event) error {
		defer applying.Add(-1)
		if n := applying.Add(1); n > source.MaxApplying {
			r.Errorf("%d batches are applied at once", n)
		}
		for _, e := range batch {
			if gjson.GetBytes(e.Data, "n").Int() == events/2 && !failed.Swap(true) {
				return errors.New("the backend is down")
			}
		}
		return nil
	})
	r.await(events)
	r.awaitEmpty()
}

// sharedWork has each worker hold its first batch until the other has one too.
func sharedWork(r *rig) {
	r.publish(1, 5000)
	var holding sync.WaitGroup
	holding.Add(2)
	for range 2 {
		arrive := sync.OnceFunc(holding.Done)
		context.AfterFunc(r.Context(), arrive)
		r.work(func([]source.Event) error {
			arrive()
			holding.Wait()
			return nil
		})
	}
	r.await(5000)
	r.awaitEmpty()
}

func stuckWorker(r *rig) {
	r.publish(1, 10)
	stuck := make(chan struct{})
	arrive := sync.OnceFunc(func() { close(stuck) })
	r.work(func([]source.Event) error {
		arrive()
		<-r.Context().Done()
		return r.Context().Err()
	})
	select {
	case <-stuck:
	case <-time.After(redistest.Patience):
		r.Fatal("no batch arrived")
	}
	r.awaitBacklog("the held events to age", func(b source.Backlog) bool { return b.Events == 10 && b.Oldest > time.Second })
	r.work(accept)
	r.await(10)
	r.awaitEmpty()
}

func restartedBroker(r *rig) {
	r.work(accept)
	r.publish(1, 1000)
	r.Restart()
	r.publish(1001, 2000)
	r.await(2000)
	r.awaitEmpty()
}

func largeEvent(r *rig) {
	r.Publish("invoice.updated", `{"pad": "`+strings.Repeat("x", event.MaxData)+`"}`)
	r.publish(1, 5)
	r.work(accept)
	r.await(5)
	r.awaitEmpty()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range r.events {
		if e.Flaw != "" || len(e.Data) > event.MaxData {
			return
		}
	}
	r.Error("the large event was dropped, or cut short without a flaw")
}
