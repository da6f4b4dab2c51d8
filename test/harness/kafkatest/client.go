package kafkatest

import (
	"cmp"
	"context"
	"crypto/pbkdf2"
	"crypto/sha256"
	"crypto/sha512"
	"hash"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sublet/sublet/test/harness/proctest"
)

// A Client may do anything, and outlives a restart. Any error fails the test.
type Client struct {
	*kgo.Client

	t      proctest.TB
	stored atomic.Int64
}

// Connect returns a client that ends with t. It spreads messages evenly over partitions.
func (s *Server) Connect(t proctest.TB, options ...kgo.Opt) *Client {
	t.Helper()
	const retryEvery = 100 * time.Millisecond
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(s.Addr), kgo.RecordPartitioner(kgo.RoundRobinPartitioner()), kgo.ProducerLinger(0),
		kgo.ProducerBatchMaxBytes(4 << 20), kgo.UnknownTopicRetries(-1),
		kgo.MetadataMinAge(retryEvery), kgo.RetryBackoffFn(func(int) time.Duration { return retryEvery }),
		kgo.RequestRetries(int(proctest.Patience / retryEvery)),
	}, options...)...)
	proctest.Must(t, err)
	t.Cleanup(client.Close)
	return &Client{Client: client, t: t}
}

// AddTopic creates a topic, and waits until it can be read.
func (c *Client) AddTopic(name string, partitions int32) {
	c.t.Helper()
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = []kmsg.CreateTopicsRequestTopic{{Topic: name, NumPartitions: partitions, ReplicationFactor: 1}}
	reply, err := request.RequestWith(c.t.Context(), c)
	proctest.Must(c.t, err)
	proctest.Must(c.t, kerr.ErrorForCode(reply.Topics[0].ErrorCode))
	proctest.Eventually(c.t, "the topic "+name, func() bool { return c.HasTopic(name) })
}

// DeleteTopic deletes a topic, and waits until it is gone.
func (c *Client) DeleteTopic(name string) {
	c.t.Helper()
	request := kmsg.NewPtrDeleteTopicsRequest()
	request.Topics = []kmsg.DeleteTopicsRequestTopic{{Topic: &name}}
	reply, err := request.RequestWith(c.t.Context(), c)
	proctest.Must(c.t, err)
	proctest.Must(c.t, kerr.ErrorForCode(reply.Topics[0].ErrorCode))
	proctest.Eventually(c.t, "the end of the topic "+name, func() bool { return !c.HasTopic(name) })
	c.PurgeTopicsFromClient(name)
}

// Discard drops the messages before an offset of a topic's first partition, as retention would.
func (c *Client) Discard(topic string, before int64) {
	c.t.Helper()
	request := kmsg.NewPtrDeleteRecordsRequest()
	request.Topics = []kmsg.DeleteRecordsRequestTopic{{Topic: topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: before}}}}
	reply, err := request.RequestWith(c.t.Context(), c)
	proctest.Must(c.t, err)
	proctest.Must(c.t, kerr.ErrorForCode(reply.Topics[0].Partitions[0].ErrorCode))
}

// HasTopic reports whether a topic exists.
func (c *Client) HasTopic(name string) bool {
	c.t.Helper()
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{{Topic: &name}}
	reply, err := request.RequestWith(c.t.Context(), c)
	proctest.Must(c.t, err)
	return reply.Topics[0].ErrorCode == 0
}

// Store returns once a topic holds a message for each body. A type that is not empty goes into the header `type`.
func (c *Client) Store(topic, messageType string, bodies ...string) {
	c.t.Helper()
	records := make([]*kgo.Record, len(bodies))
	for i, body := range bodies {
		records[i] = &kgo.Record{Topic: topic, Value: []byte(body)}
		if messageType != "" {
			records[i].Headers = []kgo.RecordHeader{{Key: "type", Value: []byte(messageType)}}
		}
	}
	c.StoreRecords(records...)
}

// StoreRecords returns once the broker holds some messages.
func (c *Client) StoreRecords(records ...*kgo.Record) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), proctest.Patience)
	defer cancel()
	proctest.Must(c.t, c.ProduceSync(ctx, records...).FirstErr())
	c.stored.Add(int64(len(records)))
}

// Stored counts the messages that it has stored.
func (c *Client) Stored() int64 { return c.stored.Load() }

// Committed returns the sum of a group's offsets in a topic.
func (c *Client) Committed(group, topic string) (sum int64) {
	c.t.Helper()
	request := kmsg.NewPtrOffsetFetchRequest()
	request.Group = group
	reply, err := request.RequestWith(c.t.Context(), c)
	proctest.Must(c.t, err)
	for _, t := range reply.Topics {
		for _, p := range t.Partitions {
			if t.Topic == topic {
				sum += max(p.Offset, 0)
			}
		}
	}
	return sum
}

// AddScramUser lets a user log in with Password, by both kinds of SCRAM.
func (c *Client) AddScramUser(name string) {
	c.t.Helper()
	const iterations = 4096
	for mechanism, newHash := range map[int8]func() hash.Hash{1: sha256.New, 2: sha512.New} {
		salted, err := pbkdf2.Key(newHash, Password, []byte(name), iterations, newHash().Size())
		proctest.Must(c.t, err)
		request := kmsg.NewPtrAlterUserSCRAMCredentialsRequest()
		request.Upsertions = []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{
			{Name: name, Mechanism: mechanism, Iterations: iterations, Salt: []byte(name), SaltedPassword: salted},
		}
		reply, err := request.RequestWith(c.t.Context(), c)
		proctest.Must(c.t, err)
		proctest.Must(c.t, kerr.ErrorForCode(reply.Results[0].ErrorCode))
	}
}

// Allow lets a user read a topic and a group.
func (c *Client) Allow(user, topic, group string) {
	c.t.Helper()
	request := kmsg.NewPtrCreateACLsRequest()
	for kind, name := range map[kmsg.ACLResourceType]string{kmsg.ACLResourceTypeTopic: topic, kmsg.ACLResourceTypeGroup: group} {
		request.Creations = append(request.Creations, kmsg.CreateACLsRequestCreation{
			ResourceType: kind, ResourceName: name, ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
			Principal: "User:" + user, Host: "*", Operation: kmsg.ACLOperationRead, PermissionType: kmsg.ACLPermissionTypeAllow,
		})
	}
	reply, err := request.RequestWith(c.t.Context(), c)
	proctest.Must(c.t, err)
	proctest.Must(c.t, kerr.ErrorForCode(cmp.Or(reply.Results[0].ErrorCode, reply.Results[1].ErrorCode)))
}
