package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sublet/sublet/internal/invalidation/source"
)

func (b *broker) Backlog(ctx context.Context) (backlog source.Backlog, err error) {
	if b.backlogConn == nil {
		if b.backlogConn, err = b.connect(ctx); err != nil {
			return backlog, err
		}
	}
	if backlog, err = b.measure(ctx, b.backlogConn); err != nil {
		err = b.backlogConn.explain(err)
		b.Close()
	}
	return backlog, err
}

// measure creates no consumer, since a process that only watches must leave no trace.
func (b *broker) measure(ctx context.Context, l *connection) (none source.Backlog, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	stream, skew, err := b.findStream(ctx, l)
	if err != nil {
		return none, err
	}
	count, from, err := b.unfinished(ctx, stream)
	if err != nil || count == 0 {
		return none, err
	}
	oldest, err := stream.GetMsg(ctx, from, jetstream.WithGetMsgSubject(cmp.Or(b.Subject, ">")))
	switch {
	case errors.Is(err, jetstream.ErrMsgNotFound): // They have just been finished, or have expired.
		return none, nil
	case err != nil:
		return none, fmt.Errorf("ask JetStream for the oldest event in %s: %w", b.Stream, err)
	}
	return source.Backlog{Events: int64(count), Oldest: max(time.Since(oldest.Time.Add(skew)), time.Millisecond)}, nil
}

// unfinished counts the events that no worker has acknowledged. The oldest is the
// first message that the subject matches, from the returned sequence number on.
func (b *broker) unfinished(ctx context.Context, stream jetstream.Stream) (count, from uint64, err error) {
	switch consumer, err := b.findConsumer(ctx, stream); {
	case err != nil:
		return 0, 0, err
	case consumer != nil && consumer.NumAckPending > 0:
		return consumer.NumPending + uint64(consumer.NumAckPending), consumer.AckFloor.Stream + 1, nil
	case consumer != nil:
		return consumer.NumPending, consumer.Delivered.Stream + 1, nil
	case b.Subject == "":
		return stream.CachedInfo().State.Msgs, 1, nil
	}
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter(b.Subject))
	if err != nil {
		return 0, 0, fmt.Errorf("ask JetStream for the subjects in %s: %w", b.Stream, err)
	}
	for _, n := range info.State.Subjects {
		count += n
	}
	return count, 1, nil
}
