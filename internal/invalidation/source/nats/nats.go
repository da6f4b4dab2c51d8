// Package nats takes events from a JetStream stream that someone else has made.
// An app's workers share them through one durable pull consumer.
package nats

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sublet/sublet/internal/invalidation/source"
	"github.com/sublet/sublet/internal/namespace/keyspace"
)

// Spec names the servers and the stream.
type Spec struct {
	URL         string // one or more, with commas between; it may hold a secret
	Stream      string
	Subject     string // if set, only the messages that it matches are events
	Durable     string // if set, the consumer's name
	Exclusive   bool   // nobody else reads these messages, so they may be deleted
	Credentials []byte // the text of a .creds file
	TLS         *tls.Config
}

// Kind is for source.Spec.
func (Spec) Kind() string { return "nats" }

// Open is for source.Spec.
func (s Spec) Open(env source.Env) source.Source {
	s.Durable = cmp.Or(s.Durable, defaultDurable(env.App, s.Subject))
	return &broker{Spec: s, worker: env.Worker}
}

// defaultDurable differs for any two apps, since no name holds a ~, and for any two
// subjects, since a consumer has only one.
func defaultDurable(app keyspace.Name, subject string) string {
	name := "sublet~" + app.Env + "~" + app.App
	if subject != "" {
		sum := sha256.Sum256([]byte(subject))
		name += fmt.Sprintf("~%x", sum[:4])
	}
	return name
}

type broker struct {
	Spec

	worker      string
	backlogConn *connection // Backlog's
}

func (b *broker) Close() {
	if b.backlogConn != nil {
		b.backlogConn.conn.Close()
		b.backlogConn = nil
	}
}

// findStream refuses a work queue that others may read, since an acknowledgement there deletes
// the message. Under interest retention it stays until their consumers have acknowledged it too.
//
// It also returns how far this process's clock is ahead of the server's.
// Servers before 2.10 do not tell their time, and are taken to agree.
func (b *broker) findStream(ctx context.Context, l *connection) (stream jetstream.Stream, skew time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	stream, err = l.js.Stream(ctx, b.Stream)
	switch {
	case errors.Is(err, jetstream.ErrStreamNotFound):
		return nil, 0, fmt.Errorf("NATS has no stream %s; create it, as sublet never does", b.Stream)
	case err != nil:
		return nil, 0, fmt.Errorf("ask JetStream for the stream %s: %w", b.Stream, err)
	}
	if stream.CachedInfo().Config.Retention == jetstream.WorkQueuePolicy && !b.Exclusive {
		return nil, 0, fmt.Errorf("the NATS stream %s is a work queue, so the worker would delete each message that it reads; "+
			"use a stream with limits or interest retention, or set `exclusive: true` on this source if the messages are for sublet alone", b.Stream)
	}
	if now := stream.CachedInfo().TimeStamp; !now.IsZero() {
		skew = time.Since(now)
	}
	return stream, skew, nil
}

// findConsumer returns nil if there is none yet. It refuses one that would lose
// events, and never changes it: it may be someone else's.
func (b *broker) findConsumer(ctx context.Context, stream jetstream.Stream) (*jetstream.ConsumerInfo, error) {
	consumer, err := stream.Consumer(ctx, b.Durable)
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("ask JetStream for the consumer %s: %w", b.Durable, err)
	}
	info := consumer.CachedInfo()
	if fault := b.faultOf(&info.Config); fault != "" {
		return nil, fmt.Errorf("the consumer %s of the stream %s %s; delete it, or set another `durable`", b.Durable, b.Stream, fault)
	}
	return info, nil
}

func (b *broker) faultOf(c *jetstream.ConsumerConfig) string {
	switch {
	case c.AckPolicy != jetstream.AckExplicitPolicy:
		return "does not acknowledge each message by itself"
	case c.MaxDeliver > 0:
		return "gives up on a message after some deliveries"
	case c.HeadersOnly:
		return "delivers only headers"
	case c.FilterSubject != b.Subject || len(c.FilterSubjects) > 0:
		return "has a filter that is not this source's `subject`"
	}
	return ""
}

func (b *broker) ensureConsumer(ctx context.Context, stream jetstream.Stream) (*jetstream.ConsumerInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if info, err := b.findConsumer(ctx, stream); info != nil || err != nil {
		return info, err
	}
	consumer, err := stream.CreateConsumer(ctx, jetstream.ConsumerConfig{
		Durable:       b.Durable,
		FilterSubject: b.Subject,
		DeliverPolicy: jetstream.DeliverAllPolicy,
		AckPolicy:     jetstream.AckExplicitPolicy,
		AckWait:       source.ReclaimAfter,
		MaxDeliver:    -1,
		MaxAckPending: -1, // A worker holds one batch. With a limit, a stuck one would stop the rest.
	})
	if err != nil {
		return nil, fmt.Errorf("create the consumer %s of the stream %s: %w", b.Durable, b.Stream, err)
	}
	return consumer.CachedInfo(), nil
}
