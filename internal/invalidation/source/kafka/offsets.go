package kafka

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// What ListOffsets takes in place of a time, and OffsetFetch gives in place of an offset.
const (
	latest       = -1
	earliest     = -2
	notCommitted = -1
)

// settleFor is less than the worker waits for a backlog, so that it hears the cause.
const settleFor = 4 * time.Second

type partitionID struct {
	topic  string
	number int32
}

// A partition is how far the group has come in one.
type partition struct {
	partitionID

	topicID               [16]byte
	leader                int32
	start, committed, end int64
}

// next is where a worker that took the partition now would begin.
func (p *partition) next() int64 {
	if p.committed < p.start || p.committed > p.end {
		return p.start
	}
	return p.committed
}

func (p *partition) waiting() int64 { return max(p.end-p.next(), 0) }

// A survey is the state of a source's topics.
type survey struct {
	partitions map[partitionID]*partition
	missing    []string // topics
}

func (s *survey) missingError() error {
	if len(s.missing) == 0 {
		return nil
	}
	return fmt.Errorf("the Kafka cluster has no topic %s; check the name, or create it, as sublet never does", strings.Join(s.missing, ", "))
}

// survey waits out what a healthy cluster answers for a moment, such as that a leader
// has moved, or that the first group ever has no coordinator yet.
func (c *cluster) survey(ctx context.Context, client *kgo.Client) (*survey, error) {
	for deadline := time.Now().Add(settleFor); ; {
		s, err := c.surveyOnce(ctx, client)
		if !kerr.IsRetriable(err) || time.Now().After(deadline) {
			return s, err
		}
		select {
		case <-ctx.Done():
			return nil, err
		case <-time.After(retryEvery):
		}
	}
}

// surveyOnce joins no group, since a process that only watches must leave no trace.
func (c *cluster) surveyOnce(ctx context.Context, client *kgo.Client) (*survey, error) {
	s := &survey{partitions: map[partitionID]*partition{}}
	if err := s.findPartitions(ctx, client, c.Topics); err != nil {
		return nil, err
	}
	if len(s.partitions) == 0 {
		return s, nil
	}
	// The ends are read last, so that no commit is past them.
	if err := s.readCommits(ctx, client, c.Group); err != nil {
		return nil, fmt.Errorf("ask Kafka for the offsets of the group %s: %w", c.Group, err)
	}
	if err := s.readBounds(ctx, client, earliest, func(p *partition, offset int64) { p.start = offset }); err != nil {
		return nil, err
	}
	return s, s.readBounds(ctx, client, latest, func(p *partition, offset int64) { p.end = offset })
}

func (s *survey) findPartitions(ctx context.Context, client *kgo.Client, topics []string) error {
	request := kmsg.NewPtrMetadataRequest()
	for _, topic := range topics {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
	}
	reply, err := request.RequestWith(ctx, client)
	if err != nil {
		return fmt.Errorf("connect to Kafka: %w", err)
	}
	for _, t := range reply.Topics {
		if t.Topic == nil {
			continue
		}
		if t.ErrorCode == kerr.UnknownTopicOrPartition.Code {
			s.missing = append(s.missing, *t.Topic)
			continue
		}
		if err := kerr.ErrorForCode(t.ErrorCode); err != nil {
			return fmt.Errorf("ask Kafka for the topic %s: %w", *t.Topic, err)
		}
		for _, p := range t.Partitions {
			id := partitionID{*t.Topic, p.Partition}
			s.partitions[id] = &partition{partitionID: id, topicID: t.TopicID, leader: p.Leader, committed: notCommitted}
		}
	}
	return nil
}

func (s *survey) numbersByTopic() map[string][]int32 {
	numbers := map[string][]int32{}
	for id := range s.partitions {
		numbers[id.topic] = append(numbers[id.topic], id.number)
	}
	return numbers
}

func (s *survey) readCommits(ctx context.Context, client *kgo.Client, group string) error {
	request := kmsg.NewPtrOffsetFetchRequest()
	request.Group = group
	for topic, numbers := range s.numbersByTopic() {
		request.Topics = append(request.Topics, kmsg.OffsetFetchRequestTopic{Topic: topic, Partitions: numbers})
	}
	reply, err := request.RequestWith(ctx, client)
	if err != nil {
		return err
	}
	if reply.ErrorCode == kerr.GroupIDNotFound.Code {
		return nil
	}
	for _, t := range reply.Topics {
		for _, answer := range t.Partitions {
			if err := kerr.ErrorForCode(answer.ErrorCode); err != nil {
				return err
			}
			if p := s.partitions[partitionID{t.Topic, answer.Partition}]; p != nil {
				p.committed = answer.Offset
			}
		}
	}
	return kerr.ErrorForCode(reply.ErrorCode)
}

func (s *survey) readBounds(ctx context.Context, client *kgo.Client, bound int64, set func(*partition, int64)) error {
	request := kmsg.NewPtrListOffsetsRequest()
	for topic, numbers := range s.numbersByTopic() {
		t := kmsg.ListOffsetsRequestTopic{Topic: topic}
		for _, number := range numbers {
			p := kmsg.NewListOffsetsRequestTopicPartition()
			p.Partition, p.Timestamp = number, bound
			t.Partitions = append(t.Partitions, p)
		}
		request.Topics = append(request.Topics, t)
	}
	reply, err := request.RequestWith(ctx, client)
	if err != nil {
		return fmt.Errorf("ask Kafka for the topics' offsets: %w", err)
	}
	for _, t := range reply.Topics {
		for _, answer := range t.Partitions {
			if err := kerr.ErrorForCode(answer.ErrorCode); err != nil {
				return fmt.Errorf("ask Kafka for the offsets of the topic %s: %w", t.Topic, err)
			}
			if p := s.partitions[partitionID{t.Topic, answer.Partition}]; p != nil {
				set(p, answer.Offset)
			}
		}
	}
	return nil
}
