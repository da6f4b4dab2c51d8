package kafka

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sublet/sublet/internal/invalidation/source"
)

const (
	batchSize = 1000
	roundSize = source.MaxApplying * batchSize
	// stuckAfter is how long a worker may hold events, applying them or failing to, before it gives up its partitions.
	stuckAfter = 2 * source.ReclaimAfter
	maxLate    = 8 * roundSize
)

// A consumer applies one round at a time, so a marked offset has nothing unapplied before it.
// That stays true whoever owns the partition by then, and no rebalance has to wait for a round.
//
// It stays in the group when apply fails, since each return would cost every worker a rebalance.
type consumer struct {
	cluster *cluster
	member  *member
	round   *round // one that apply has failed
	// late holds the messages that were applied after the member had left as stuck, and so could not be
	// committed. They are passed over when they come again, or a round that is always slow would never end.
	late map[messageID]bool
}

// A round is the messages of one poll.
type round struct {
	records []*kgo.Record
	batches [][]source.Event // those that are not applied yet
	stuck   *time.Timer      // makes the member leave
	due     time.Time        // when it does
}

// A messageID has the time, as a topic that is made anew has the old one's offsets.
type messageID struct {
	partitionID

	offset, time int64
}

func idOf(r *kgo.Record) messageID {
	return messageID{partitionID{r.Topic, r.Partition}, r.Offset, r.Timestamp.UnixMilli()}
}

func (c *consumer) Consume(ctx context.Context, apply func([]source.Event) error) error {
	for {
		if c.round == nil {
			if err := c.poll(ctx); err != nil {
				c.leave()
				return c.cluster.explain(err)
			}
		}
		if err := c.round.apply(apply); err != nil {
			if ctx.Err() != nil || time.Now().After(c.round.due) {
				c.leave()
			}
			return err
		}
		c.finishRound()
	}
}

// poll waits for messages, and starts a round with them.
func (c *consumer) poll(ctx context.Context) (err error) {
	if c.member == nil {
		if c.member, err = c.cluster.join(ctx); err != nil {
			return err
		}
	}
	fetches := c.member.take(ctx, roundSize)
	if err := cmp.Or(ctx.Err(), c.cluster.failureOf(fetches)); err != nil {
		return err
	}
	records := fetches.Records()
	events := make([]source.Event, 0, len(records))
	for _, r := range records {
		if !r.Attrs.IsControl() && !c.late[idOf(r)] {
			events = append(events, eventOf(r))
		}
	}
	c.round = &round{
		records: records, batches: slices.Collect(slices.Chunk(events, batchSize)),
		stuck: time.AfterFunc(stuckAfter, c.member.leave), due: time.Now().Add(stuckAfter),
	}
	return nil
}

// apply runs the round's batches at once, and keeps those that fail.
func (r *round) apply(apply func([]source.Event) error) error {
	failures := make([]error, len(r.batches))
	var applying sync.WaitGroup
	for i, batch := range r.batches {
		applying.Go(func() { failures[i] = apply(batch) })
	}
	applying.Wait()
	var failed [][]source.Event
	for i, err := range failures {
		if err != nil {
			failed = append(failed, r.batches[i])
		}
	}
	r.batches = failed
	return cmp.Or(failures...)
}

func (c *consumer) finishRound() {
	if c.round.stuck.Stop() {
		c.member.MarkCommitRecords(c.round.records...)
		c.round = nil
		return
	}
	if c.late == nil || len(c.late) > maxLate {
		c.late = map[messageID]bool{}
	}
	for _, r := range c.round.records {
		c.late[idOf(r)] = true
	}
	c.leave()
}

// leave drops any round with the member, so the next one begins at the committed offsets.
func (c *consumer) leave() {
	if c.round != nil {
		c.round.stuck.Stop()
	}
	if c.member != nil {
		c.member.leave()
	}
	c.member, c.round = nil, nil
}

func eventOf(r *kgo.Record) source.Event {
	message := &source.Message{Subject: r.Topic, Key: r.Key, Value: r.Value}
	for _, h := range r.Headers {
		message.Fields = append(message.Fields, source.Field{Name: h.Key, Value: h.Value})
	}
	e := source.Event{ID: fmt.Sprintf("%s/%d/%d", r.Topic, r.Partition, r.Offset), Published: r.Timestamp, Raw: message}
	if r.Timestamp.UnixMilli() <= 0 { // Its producer gave it no time.
		e.Published = time.Now()
	}
	return e
}
