//go:build kafka

package kafka_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sublet/sublet/internal/invalidation/source"
	"github.com/sublet/sublet/internal/invalidation/source/kafka"
	"github.com/sublet/sublet/internal/invalidation/source/sourcetest"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/test/harness/kafkatest"
	"github.com/sublet/sublet/test/harness/proctest"
)

// A broker is slow to start, so the tests share one, each with a topic and a group of its own.
func TestKafka(t *testing.T) {
	shared := kafkatest.Start(t)
	t.Run("contract", func(t *testing.T) {
		t.Parallel()
		sourcetest.Run(t, func(t *testing.T) sourcetest.Broker {
			server := shared
			if strings.Contains(t.Name(), "restarts") {
				server = kafkatest.Start(t)
			}
			r := newRig(t, server, 4)
			return sourcetest.Broker{Spec: r.spec, Restart: server.Restart, Publish: func(eventType string, data ...string) {
				r.client.Store(r.topic, eventType, data...)
			}}
		})
	})
	for name, test := range map[string]func(*rig){
		"a message arrives whole":             wholeMessage,
		"each app has its own group":          defaultGroups,
		"a missing topic is only reported":    missingTopic,
		"a topic is made anew":                recreatedTopic,
		"only committed transactions count":   transactions,
		"the age is the first waiting one's":  age,
		"a slow batch is finished once":       slowBatch,
		"a failing worker gives way":          failingWorker,
		"compressed messages come bit by bit": compressedBacklog,
		"discarded events are reported":       discardedEvents,
		"logins":                              logins,
		"refusals":                            refusals,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newRig(t, shared, 1))
		})
	}
}

type rig struct {
	*testing.T

	server *kafkatest.Server
	client *kafkatest.Client
	topic  string
	spec   kafka.Spec
	app    string
	log    slog.Handler
}

func newRig(t *testing.T, server *kafkatest.Server, partitions int32) *rig {
	r := &rig{T: t, server: server, client: server.Connect(t), topic: rand.Text(), app: "billing", log: slog.DiscardHandler}
	r.client.AddTopic(r.topic, partitions)
	r.spec = kafka.Spec{Brokers: []string{server.Addr}, Topics: []string{r.topic}, Group: r.topic}
	return r
}

func (r *rig) open() source.Source {
	s := r.spec.Open(source.Env{App: keyspace.Name{Env: "prod", App: r.app}, Worker: rand.Text(), Logger: slog.New(r.log)})
	r.Cleanup(s.Close)
	return s
}

// work consumes as a worker does, until the test ends.
func (r *rig) work(apply func([]source.Event) error) {
	s := r.open()
	var running sync.WaitGroup
	r.Cleanup(running.Wait)
	running.Go(func() {
		for ctx := r.Context(); ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			_ = s.Consume(ctx, apply)
		}
	})
}

// collect starts a worker, and returns a function that waits for its next event.
func (r *rig) collect() (next func() source.Event) {
	events := make(chan source.Event, 100)
	r.work(func(batch []source.Event) error {
		for _, e := range batch {
			events <- e
		}
		return nil
	})
	return func() (e source.Event) {
		r.Helper()
		select {
		case e = <-events:
		case <-time.After(proctest.Patience):
			r.Fatal("no event arrived")
		}
		return e
	}
}

func (r *rig) expect(next func() source.Event, values ...string) {
	r.Helper()
	for _, want := range values {
		if got := string(next().Raw.Value); got != want {
			r.Fatalf("got %q, want %q", got, want)
		}
	}
}

func (r *rig) awaitBacklog(events int64) (backlog source.Backlog) {
	r.Helper()
	s := r.open()
	proctest.Eventually(r, fmt.Sprint("a backlog of ", events), func() bool {
		time.Sleep(100 * time.Millisecond)
		var err error
		backlog, err = s.Backlog(r.Context())
		return err == nil && backlog.Events == events
	})
	return backlog
}

// expectFailure waits until both halves of the source fail for a cause. A busy broker may time out first.
func (r *rig) expectFailure(cause string) {
	r.Helper()
	s := r.open()
	ctx, cancel := context.WithTimeout(r.Context(), proctest.Patience)
	defer cancel()
	for {
		_, blind := s.Backlog(ctx)
		stopped := s.Consume(ctx, func([]source.Event) error { return errors.New("an event arrived") })
		both := fmt.Sprint(blind, "\n", stopped)
		if ctx.Err() != nil || strings.Contains(both, kafkatest.Password) {
			r.Fatalf("got %s\nwant %q", both, cause)
		}
		if blind != nil && strings.Contains(blind.Error(), cause) && strings.Contains(stopped.Error(), cause) {
			return
		}
		time.Sleep(time.Second)
	}
}

func (r *rig) produce(record *kgo.Record) {
	r.Helper()
	record.Topic = r.topic
	r.client.StoreRecords(record)
}

func wholeMessage(r *rig) {
	r.produce(&kgo.Record{Key: []byte("k\xff"), Headers: []kgo.RecordHeader{{Key: "a", Value: []byte("1")}, {Key: "a", Value: []byte("2")}}})
	e := r.collect()()
	if m := e.Raw; e.ID != r.topic+"/0/0" || m.Subject != r.topic || string(m.Key) != "k\xff" || m.Value != nil || fmt.Sprintf("%s", m.Fields) != "[{a 1} {a 2}]" {
		r.Errorf("got %s: %+v", e.ID, m)
	}
}

func defaultGroups(r *rig) {
	r.client.Store(r.topic, "", "one")
	r.spec.Group = ""
	for _, app := range []string{"billing", "shop"} {
		r.app = app
		r.expect(r.collect(), "one")
		proctest.Eventually(r, "a commit", func() bool { return r.client.Committed("sublet.prod."+app, r.topic) == 1 })
	}
}

func missingTopic(r *rig) {
	missing := r.topic + ".later"
	r.spec.Topics = []string{missing}
	r.expectFailure("has no topic " + missing)

	r.spec.Topics = []string{missing, r.topic}
	next := r.collect()
	r.client.Store(r.topic, "", "one")
	r.expect(next, "one")
	if _, err := r.open().Backlog(r.Context()); err == nil || r.client.HasTopic(missing) {
		r.Fatalf("the topic was created, or is not missed: %v", err)
	}
	r.client.AddTopic(missing, 1)
	r.client.Store(missing, "", "two")
	r.expect(next, "two")
}

func recreatedTopic(r *rig) {
	next := r.collect()
	r.client.Store(r.topic, "", "old", "old")
	r.expect(next, "old", "old")
	r.awaitBacklog(0)
	r.client.DeleteTopic(r.topic)
	r.client.AddTopic(r.topic, 1)
	r.server.Connect(r).Store(r.topic, "", "one", "two", "three")
	r.expect(next, "one", "two", "three")
}

func transactions(r *rig) {
	next := r.collect()
	client := r.server.Connect(r, kgo.TransactionalID(r.topic))
	for _, end := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit, kgo.TryAbort} {
		proctest.Must(r, client.BeginTransaction())
		client.Store(r.topic, "", fmt.Sprint("committed: ", end))
		proctest.Must(r, client.EndTransaction(r.Context(), end))
	}
	r.expect(next, "committed: true")
	r.awaitBacklog(0)
	r.client.Store(r.topic, "", "last")
	r.expect(next, "last")
}

func age(r *rig) {
	r.produce(&kgo.Record{Timestamp: time.Now().Add(-3 * time.Hour)})
	var down atomic.Bool
	r.work(func([]source.Event) error {
		if down.Load() {
			return errors.New("the backend is down")
		}
		return nil
	})
	r.awaitBacklog(0)
	down.Store(true)
	r.produce(&kgo.Record{Timestamp: time.Now().Add(-time.Hour)})
	r.produce(&kgo.Record{})
	if got := r.awaitBacklog(2).Oldest; got < time.Hour || got > 2*time.Hour {
		r.Errorf("the oldest has waited for %v, want an hour", got)
	}
}

func discardedEvents(r *rig) {
	r.client.Store(r.topic, "", "applied")
	first := r.open()
	ctx, stop := context.WithTimeout(r.Context(), proctest.Patience)
	defer stop()
	var consuming sync.WaitGroup
	consuming.Go(func() {
		for ctx.Err() == nil {
			_ = first.Consume(ctx, func([]source.Event) error { return nil })
		}
	})
	r.awaitBacklog(0)
	stop()
	consuming.Wait()

	r.client.Store(r.topic, "", "lost", "lost", "kept")
	r.client.Discard(r.topic, 3)
	r.awaitBacklog(1)
	log, err := os.Create(filepath.Join(r.TempDir(), "log"))
	proctest.Must(r, err)
	r.Cleanup(func() { log.Close() })
	r.log = slog.NewTextHandler(log, nil)
	r.expect(r.collect(), "kept")
	if text, _ := os.ReadFile(log.Name()); !strings.Contains(string(text), "partition=0 events=2") {
		r.Errorf("the log has %q", text)
	}
}

func slowBatch(r *rig) {
	r.client.Store(r.topic, "", "slow")
	var calls atomic.Int32
	r.work(func([]source.Event) error {
		calls.Add(1)
		time.Sleep(2*source.ReclaimAfter + time.Second)
		return nil
	})
	r.awaitBacklog(0)
	if calls.Load() != 1 {
		r.Errorf("it was applied %d times", calls.Load())
	}
}

func failingWorker(r *rig) {
	r.client.Store(r.topic, "", "one")
	var failed atomic.Bool
	r.work(func([]source.Event) error {
		failed.Store(true)
		return errors.New("this worker cannot reach the backend")
	})
	proctest.Eventually(r, "a failure", failed.Load)
	r.expect(r.collect(), "one")
}

// compressedBacklog stores 300 MiB that would fit into one fetch.
func compressedBacklog(r *rig) {
	const messages, size = 600, 512 << 10
	client := r.server.Connect(r, kgo.ProducerBatchCompression(kgo.ZstdCompression()))
	body := strings.Repeat("x", size)
	for range messages / 4 {
		client.Store(r.topic, "", body, body, body, body)
	}
	var seen sync.Map
	r.work(func(batch []source.Event) error {
		if len(batch)*size > 32<<20 {
			r.Errorf("%d MiB came at once", len(batch)*size>>20)
		}
		for _, e := range batch {
			seen.Store(e.ID, true)
		}
		return nil
	})
	r.awaitBacklog(0)
	for n := range messages {
		if _, ok := seen.Load(fmt.Sprintf("%s/0/%d", r.topic, n)); !ok {
			r.Fatalf("message %d was passed over", n)
		}
	}
}
