package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sublet/sublet/internal/invalidation/source"
)

const (
	// sessionTimeout is the nearest to source.ReclaimAfter that brokers allow by default.
	sessionTimeout = 6 * time.Second
	heartbeatEvery = time.Second
	commitEvery    = 200 * time.Millisecond
	// discoverEvery is how soon a new partition, or a topic that was missing, is noticed.
	discoverEvery = 5 * time.Second
	fetchWait     = time.Second

	// The client holds one fetch from each broker. These sizes are before decompression.
	fetchBytes     = 1 << 20
	partitionBytes = 256 << 10
	// maxBatchBytes bounds one batch of a producer, after decompression.
	maxBatchBytes = 64 << 20
)

// A member is one stay in the group. It commits only the offsets that are marked.
type member struct {
	*kgo.Client

	inflater *inflater
	// leave commits, gives up the partitions and disconnects. Any goroutine may call it, again and again.
	leave func()
}

func (c *cluster) join(ctx context.Context) (*member, error) {
	scout, err := c.newClient(kgo.MaxDecompressBatchBytes(maxBatchBytes))
	if err != nil {
		return nil, err
	}
	defer scout.Close()
	if err := c.inspect(ctx, scout); err != nil {
		return nil, err
	}
	// The library gives out a decompressor with a limit only as a client's.
	inflater := &inflater{Decompressor: scout.OptValue(kgo.WithDecompressor).(kgo.Decompressor)}
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	client, err := c.newClient(
		kgo.WithContext(life), kgo.ConsumerGroup(c.Group), kgo.ConsumeTopics(c.Topics...),
		kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
		kgo.AutoCommitMarks(), kgo.AutoCommitInterval(commitEvery),
		kgo.SessionTimeout(sessionTimeout), kgo.HeartbeatInterval(heartbeatEvery), kgo.RebalanceTimeout(2*source.ReclaimAfter),
		kgo.MetadataMaxAge(discoverEvery), kgo.MetadataMinAge(retryEvery),
		kgo.FetchMaxWait(fetchWait), kgo.FetchMaxBytes(fetchBytes), kgo.FetchMaxPartitionBytes(partitionBytes),
		kgo.WithDecompressor(inflater),
		// An event that is applied before its transaction ends could let the old value be cached again.
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		// The marker that ends a transaction has an offset, which would stay in the backlog uncommitted.
		kgo.KeepControlRecords(),
	)
	if err != nil {
		end()
		return nil, err
	}
	return &member{Client: client, inflater: inflater, leave: sync.OnceFunc(func() {
		patience, cancel := context.WithTimeout(life, retryFor)
		defer cancel()
		_ = client.LeaveGroupContext(patience) // Otherwise the session times out, and the last events come again.
		end()
		client.Close()
	})}, nil
}

// take waits for up to limit messages.
func (m *member) take(ctx context.Context, limit int) kgo.Fetches {
	m.inflater.held.Store(m.BufferedFetchBytes())
	return m.PollRecords(ctx, limit)
}

// inspect finds what a member would wait on, or pass over, in silence.
func (c *cluster) inspect(ctx context.Context, client *kgo.Client) error {
	s, err := c.survey(ctx, client)
	if kerr.IsRetriable(err) { // A partition with no leader must not hold up the rest. The backlog reports it.
		return nil
	}
	if err != nil {
		return err
	}
	if len(s.missing) == len(c.Topics) {
		return s.missingError()
	}
	if len(s.missing) > 0 {
		c.env.Logger.Warn("invalidation goes on with the other topics", "error", s.missingError())
	}
	for _, p := range s.partitions {
		if p.committed != notCommitted && p.committed < p.start {
			c.env.Logger.Warn("Kafka discarded events before they were applied; invalidate the app's cache, and raise the topic's retention",
				"topic", p.topic, "partition", p.number, "events", p.start-p.committed)
		}
	}
	return nil
}

// failureOf returns the first error in some fetches that ends a member.
func (c *cluster) failureOf(fetches kgo.Fetches) error {
	for _, f := range fetches.Errors() {
		var loss *kgo.ErrDataLoss
		switch {
		case errors.Is(f.Err, errEnoughInflated):
		case errors.As(f.Err, &loss): // The client has gone back to what the broker still has.
			c.env.Logger.Warn("Kafka lost messages that it had stored", "error", loss)
		case f.Topic == "":
			return fmt.Errorf("read from Kafka as the group %s: %w", c.Group, f.Err)
		default:
			return fmt.Errorf("read the Kafka topic %s: %w", f.Topic, f.Err)
		}
	}
	return nil
}
