package nats_test

import (
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sublet/sublet/internal/invalidation/source/nats"
	"github.com/sublet/sublet/test/harness/natstest"
	"github.com/sublet/sublet/test/harness/redistest"
)

func startWithRetention(t *testing.T, retention jetstream.RetentionPolicy) (*natstest.Client, jetstream.Stream, nats.Spec) {
	server := natstest.Start(t)
	c := server.Connect()
	stream, err := c.CreateStream(t.Context(), jetstream.StreamConfig{Name: "JOBS", Subjects: []string{"job.>"}, Retention: retention})
	if err != nil {
		t.Fatal(err)
	}
	return c, stream, nats.Spec{URL: server.URL, Stream: "JOBS"}
}

func stateOf(t *testing.T, stream jetstream.Stream) jetstream.StreamState {
	info, err := stream.Info(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return info.State
}

func TestAWorkQueueIsReadOnlyIfItIsTheWorkersAlone(t *testing.T) {
	t.Parallel()
	c, stream, spec := startWithRetention(t, jetstream.WorkQueuePolicy)
	c.Store("job.mail", nil, "{}")
	refuses(t, spec, "set `exclusive: true`")
	if state := stateOf(t, stream); state.Msgs != 1 || state.Consumers != 0 {
		t.Fatalf("the refusal left %d messages and %d consumers", state.Msgs, state.Consumers)
	}

	spec.Exclusive = true
	work(t, billing(t, spec)).expect("job.mail {}")
	redistest.Eventually(t, "the queue to empty", func() bool { return stateOf(t, stream).Msgs == 0 })

	spec.Exclusive = false // That the consumer exists changes nothing.
	refuses(t, spec, "is a work queue")
}

func TestUnderInterestRetentionTheAppKeepsItsMessages(t *testing.T) {
	t.Parallel()
	c, stream, spec := startWithRetention(t, jetstream.InterestPolicy)
	app, err := stream.CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "app", AckPolicy: jetstream.AckExplicitPolicy})
	if err != nil {
		t.Fatal(err)
	}
	c.Store("job.mail", nil, "{}")
	s := billing(t, spec)
	work(t, s).expect("job.mail {}")
	redistest.Eventually(t, "the acknowledgement", func() bool {
		backlog, err := s.Backlog(t.Context())
		return err == nil && backlog.Events == 0
	})
	if m, err := app.Next(); err != nil || m.Subject() != "job.mail" {
		t.Fatalf("the app got %v, %v", m, err)
	}
}
