package nats_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	client "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sublet/sublet/internal/invalidation/format"
	"github.com/sublet/sublet/internal/invalidation/source"
	"github.com/sublet/sublet/internal/invalidation/source/nats"
	"github.com/sublet/sublet/internal/invalidation/source/sourcetest"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/test/harness/natstest"
	"github.com/sublet/sublet/test/harness/redistest"
)

func TestContract(t *testing.T) {
	t.Parallel()
	sourcetest.Run(t, func(t *testing.T) sourcetest.Broker {
		server := natstest.Start(t, "max_payload: 2MB")
		server.Connect().AddStream("BILLING", "invoice.>")
		return sourcetest.Broker{
			Spec: nats.Spec{URL: server.URL, Stream: "BILLING"}, Restart: server.Restart,
			Publish: func(eventType string, data ...string) { server.Connect().Store(eventType, nil, data...) },
		}
	})
}

func start(t *testing.T) (*natstest.Client, jetstream.Stream, nats.Spec) {
	server := natstest.Start(t)
	c := server.Connect()
	return c, c.AddStream("BILLING", "invoice.>", "order.>"), nats.Spec{URL: server.URL, Stream: "BILLING"}
}

func open(t *testing.T, spec nats.Spec, env, app string) source.Source {
	s := spec.Open(source.Env{App: keyspace.Name{Env: env, App: app}, Worker: "w"})
	t.Cleanup(s.Close)
	return s
}

func billing(t *testing.T, spec nats.Spec) source.Source { return open(t, spec, "prod", "billing") }

// A worker consumes until its test ends. It waits for the test to take each batch, and then to finish it.
type worker struct {
	t        *testing.T
	batches  chan []source.Event
	finished chan struct{}
}

func work(t *testing.T, s source.Source) *worker {
	w := &worker{t: t, batches: make(chan []source.Event, 1), finished: make(chan struct{})}
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		for ctx := t.Context(); ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			_ = s.Consume(ctx, func(events []source.Event) error {
				if ctx.Err() == nil {
					w.batches <- events
				}
				select {
				case <-w.finished:
				case <-ctx.Done():
				}
				return ctx.Err()
			})
		}
	})
	return w
}

func (w *worker) hold() []source.Event {
	w.t.Helper()
	select {
	case events := <-w.batches:
		return events
	case <-time.After(redistest.Patience):
		w.t.Fatal("no batch arrived")
		return nil
	}
}

func (w *worker) finish() { w.finished <- struct{}{} }

// expect finishes batches until it has seen as many events as it wants, each as its type and data.
func (w *worker) expect(want ...string) {
	w.t.Helper()
	var got []string
	for seen := map[string]bool{}; len(got) < len(want); w.finish() {
		for _, e := range format.Native.Decode(w.hold(), nil) {
			if !seen[e.ID] {
				seen[e.ID], got = true, append(got, e.Type+" "+string(e.Data))
			}
		}
	}
	if !slices.Equal(got, want) {
		w.t.Fatalf("\n got %q\nwant %q", got, want)
	}
}

// refuses checks that neither Consume nor Backlog works, and that both say why.
func refuses(t *testing.T, spec nats.Spec, cause string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), redistest.Patience)
	defer cancel()
	s := billing(t, spec)
	_, blind := s.Backlog(ctx)
	for _, err := range []error{blind, s.Consume(ctx, func([]source.Event) error { return errors.New("it delivered") })} {
		if text := fmt.Sprint(err); !strings.Contains(text, cause) || strings.Contains(text, "s3cret") {
			t.Errorf("got %q, want %q and no secret", text, cause)
		}
	}
}

func TestTypeComesFromHeaderOrEnvelopeOrSubject(t *testing.T) {
	t.Parallel()
	c, _, spec := start(t)
	const envelope = `{"data": {"id": 18446744073709551617}, "type": "inner"}`
	var want []string
	for _, m := range []struct {
		header     client.Header
		body, want string
	}{
		{client.Header{"type": {"a"}, "ce-type": {"b"}}, envelope, "a " + envelope},
		{client.Header{"Ce-Type": {"b"}}, `{}`, `b {}`},
		{nil, envelope, `inner {"id": 18446744073709551617}`},
		{nil, `{"type": "refund", "id": 1}`, `invoice.x {"type": "refund", "id": 1}`},
		{nil, `{"type": 1, "data": {}}`, `invoice.x {"type": 1, "data": {}}`},
		{nil, `{"type": "cut", "data": {}`, `invoice.x {"type": "cut", "data": {}`},
		{nil, `[{"type": "a", "data": {}}]`, `invoice.x [{"type": "a", "data": {}}]`},
		{client.Header{"Status": {"404"}}, ``, `invoice.x `},
		{client.Header{"Status": {"503"}}, ``, `invoice.x `},
		{nil, `{}`, `invoice.x {}`},
	} {
		c.Store("invoice.x", m.header, m.body)
		want = append(want, m.want)
	}
	work(t, billing(t, spec)).expect(want...)
}

func TestEachAppAndSubjectGetsEveryEvent(t *testing.T) {
	t.Parallel()
	c, _, spec := start(t)
	c.Store("invoice.x", nil, "1")
	c.Store("order.x", nil, "2")
	work(t, open(t, spec, "a_b", "c")).expect("invoice.x 1", "order.x 2")
	work(t, open(t, spec, "a", "b_c")).expect("invoice.x 1", "order.x 2")
	spec.Subject = "order.*"
	work(t, open(t, spec, "a", "b_c")).expect("order.x 2")
}

func TestWaitsForAMissingStream(t *testing.T) {
	t.Parallel()
	c, _, spec := start(t)
	spec.Stream = "LATE"
	w := work(t, billing(t, spec))
	for _, data := range []string{"1", "2"} {
		refuses(t, spec, "no stream LATE; create it")
		c.AddStream("LATE", "late")
		c.Store("late", nil, data)
		w.expect("late " + data)
		awaitBacklog(t, billing(t, spec), 0)
		if err := c.DeleteStream(t.Context(), "LATE"); err != nil {
			t.Fatal(err)
		}
	}
}

func TestAConsumerThatExistsIsUsedOnlyIfItLosesNothing(t *testing.T) {
	t.Parallel()
	c, stream, spec := start(t)
	for cause, config := range map[string]jetstream.ConsumerConfig{
		"does not acknowledge each": {Durable: "a", AckPolicy: jetstream.AckAllPolicy},
		"gives up":                  {Durable: "b", MaxDeliver: 3},
		"only headers":              {Durable: "c", HeadersOnly: true},
		"has a filter":              {Durable: "d", FilterSubject: "order.>"},
		"":                          {Durable: "e", MaxRequestBatch: 1, MaxRequestMaxBytes: 10, MaxRequestExpires: time.Second / 2},
	} {
		if _, err := stream.CreateConsumer(t.Context(), config); err != nil {
			t.Fatal(err)
		}
		spec.Durable = config.Durable
		if cause != "" {
			refuses(t, spec, cause)
		}
	}
	spec.Durable = "e"
	c.Store("invoice.x", nil, "1", "2")
	work(t, billing(t, spec)).expect("invoice.x 1", "invoice.x 2")
}

func TestASlowBatchIsSignalledAndFinishesHoweverLate(t *testing.T) {
	t.Parallel()
	c, _, spec := start(t)
	answers, err := c.Conn().SubscribeSync("$JS.ACK.>")
	if err != nil {
		t.Fatal(err)
	}
	c.Store("invoice.x", nil, "1")
	slow := work(t, billing(t, spec))
	slow.hold()
	if m, err := answers.NextMsg(redistest.Patience); err != nil || string(m.Data) != "+WPI" {
		t.Fatalf("got %v, %v", m, err)
	}
	work(t, billing(t, spec)).hold()
	slow.finish()
	awaitBacklog(t, billing(t, spec), 0)
}

// awaitBacklog returns the span of time in which, by the backlog, its oldest event was published.
func awaitBacklog(t *testing.T, s source.Source, events int64) (earliest, latest time.Time) {
	t.Helper()
	redistest.Eventually(t, fmt.Sprint("a backlog of ", events), func() bool {
		before := time.Now()
		b, err := s.Backlog(t.Context())
		earliest, latest = before.Add(-b.Oldest), time.Now().Add(-b.Oldest)
		return err == nil && b.Events == events
	})
	return earliest, latest
}

func TestBacklogIsTheUnfinishedEventsOfItsSubject(t *testing.T) {
	t.Parallel()
	c, stream, spec := start(t)
	spec.Subject, spec.Durable = "invoice.*", "shared"
	watcher := billing(t, spec)
	// publish adds a bystander and an event, far enough apart that their ages can be told.
	publish := func() {
		for _, subject := range []string{"order.x", "invoice.x"} {
			c.Store(subject, nil, "{}")
			time.Sleep(50 * time.Millisecond)
		}
	}
	wantOldest := func(events int64, sequence uint64) {
		t.Helper()
		m, err := stream.GetMsg(t.Context(), sequence)
		if err != nil {
			t.Fatal(err)
		}
		if earliest, latest := awaitBacklog(t, watcher, events); m.Time.Before(earliest.Add(-time.Millisecond)) || m.Time.After(latest.Add(time.Millisecond)) {
			t.Fatalf("the oldest is from %v, and was put between %v and %v", m.Time, earliest, latest)
		}
	}
	awaitBacklog(t, watcher, 0)
	for range 4 {
		publish()
	}
	wantOldest(4, 2)
	if _, err := stream.Consumer(t.Context(), "shared"); !errors.Is(err, jetstream.ErrConsumerNotFound) {
		t.Fatalf("watching made a consumer: %v", err)
	}

	// Three workers hold an event each, for as long as the test likes, and finish out of order.
	if _, err := stream.CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "shared", FilterSubject: spec.Subject, MaxRequestBatch: 1, AckWait: time.Hour}); err != nil {
		t.Fatal(err)
	}
	wantOldest(4, 2)
	var workers [3]*worker
	for i := range workers {
		workers[i] = work(t, billing(t, spec))
		workers[i].hold()
	}
	wantOldest(4, 2)
	workers[1].finish()
	workers[1].hold()
	wantOldest(3, 2)
	workers[0].finish()
	wantOldest(2, 6)
	workers[2].finish()
	wantOldest(1, 8)
	workers[1].finish()
	awaitBacklog(t, watcher, 0)
}
