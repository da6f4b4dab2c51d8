package kafka

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sublet/sublet/internal/invalidation/source"
)

// maxDated is how many partitions one measurement reads a timestamp from. Each costs a request and a batch.
const maxDated = 8

// A gauge measures the backlog.
type gauge struct {
	cluster *cluster
	client  *kgo.Client
	heads   map[partitionID]*head // of the last measurement
}

// A head is the first message that waits in a partition.
type head struct {
	*partition

	since time.Time // its timestamp if dated, or else when it was first seen waiting
	dated bool
}

func (g *gauge) disconnect() {
	if g.client != nil {
		g.client.Close()
		g.client = nil
	}
}

func (g *gauge) Backlog(ctx context.Context) (backlog source.Backlog, err error) {
	if g.client == nil {
		if g.client, err = g.cluster.newClient(); err != nil {
			return backlog, err
		}
	}
	s, err := g.cluster.survey(ctx, g.client)
	if err == nil {
		backlog, err = g.measure(ctx, s)
	}
	if err != nil {
		g.disconnect() // The brokers that it has learnt of may all have moved.
		return backlog, g.cluster.explain(err)
	}
	return backlog, s.missingError()
}

func (g *gauge) measure(ctx context.Context, s *survey) (backlog source.Backlog, err error) {
	undated := g.findHeads(s)
	// A partition that has stopped comes before those that are only busy.
	slices.SortFunc(undated, func(a, b *head) int { return cmp.Or(a.since.Compare(b.since), cmp.Compare(b.waiting(), a.waiting())) })
	for _, h := range undated[:min(len(undated), maxDated)] {
		if err := g.date(ctx, h); err != nil {
			return backlog, fmt.Errorf("ask Kafka for the oldest event in the topic %s: %w", h.topic, err)
		}
	}
	for _, h := range g.heads {
		backlog.Events += h.waiting()
		backlog.Oldest = max(backlog.Oldest, time.Since(h.since), time.Millisecond)
	}
	return backlog, nil
}

// findHeads keeps what it knows of the heads that have not moved.
func (g *gauge) findHeads(s *survey) (undated []*head) {
	heads, now := map[partitionID]*head{}, time.Now()
	for id, p := range s.partitions {
		if p.waiting() == 0 {
			continue
		}
		h := g.heads[id]
		if h == nil || h.next() != p.next() || h.topicID != p.topicID {
			h = &head{since: now}
		}
		h.partition = p
		heads[id] = h
		if !h.dated {
			undated = append(undated, h)
		}
	}
	g.heads = heads
	return undated
}

// date takes the time from the header of the head's batch, and so decompresses nothing.
func (g *gauge) date(ctx context.Context, h *head) error {
	from := kmsg.NewFetchRequestTopicPartition()
	from.Partition, from.FetchOffset = h.number, h.next()
	from.PartitionMaxBytes = 1 // The first batch comes whole all the same.
	request := kmsg.NewPtrFetchRequest()
	request.Topics = []kmsg.FetchRequestTopic{{Topic: h.topic, TopicID: h.topicID, Partitions: []kmsg.FetchRequestTopicPartition{from}}}
	reply, err := request.RequestWith(ctx, g.client.Broker(int(h.leader)))
	if err != nil {
		return err
	}
	for _, t := range reply.Topics {
		for _, answer := range t.Partitions {
			err := kerr.ErrorForCode(answer.ErrorCode)
			if kerr.IsRetriable(err) || answer.ErrorCode == kerr.OffsetOutOfRange.Code { // It has just moved, or expired.
				return nil
			}
			if err != nil {
				return err
			}
			h.dated = true
			var batch kmsg.RecordBatch
			if batch.ReadFrom(answer.RecordBatches) == nil && batch.Magic == 2 && batch.MaxTimestamp > 0 {
				// A producer's clock that runs ahead must not hide a wait.
				h.since = slices.MinFunc([]time.Time{h.since, time.UnixMilli(batch.MaxTimestamp)}, time.Time.Compare)
			}
		}
	}
	return nil
}
