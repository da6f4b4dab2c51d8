package main

import (
	"context"
	"encoding/json"

	"github.com/jackc/pgx/v5"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/redis/go-redis/v9"

	"github.com/sublet/sublet/outbox"
	"github.com/sublet/sublet/test/harness/natstest"
	"github.com/sublet/sublet/test/harness/pgtest"
)

const (
	eventType    = "invoice.updated"
	streamSource = "stream: events"
	streamKey    = "prod:billing:events"
)

// A route is one way to have a key deleted.
type route struct {
	name   string
	source string // the worker's entry in its configuration, if the route has a worker
	// send returns when the server has answered.
	send func(ctx context.Context, n int) error
	// settled reports whether the broker has no event that would reach the next turn. It may be nil.
	settled func(ctx context.Context) (bool, error)
}

func (r *rig) direct(context.Context) (route, error) {
	return route{name: "Direct DEL, round trip", send: func(ctx context.Context, n int) error { return r.client.Del(ctx, keyOf(n)).Err() }}, nil
}

func entryOf(n int) *redis.XAddArgs {
	return &redis.XAddArgs{Stream: streamKey, Values: []string{"type", eventType, "data", dataOf(n)}}
}

func (r *rig) stream(context.Context) (route, error) {
	return route{name: "Redis Streams", source: streamSource, send: func(ctx context.Context, n int) error { return r.client.XAdd(ctx, entryOf(n)).Err() }}, nil
}

func (r *rig) postgres(ctx context.Context) (route, error) {
	server, err := pgtest.Launch()
	if err != nil {
		return route{}, err
	}
	r.onClose(server.Close)
	conn, err := pgx.Connect(ctx, server.URL)
	if err != nil {
		return route{}, err
	}
	r.onClose(func() { _ = conn.Close(ctx) })
	table, err := outbox.Default.SQL()
	if err == nil {
		_, err = conn.Exec(ctx, table)
	}
	return route{
		name: "PostgreSQL outbox", source: "postgres: '" + server.URL + "'",
		send: func(ctx context.Context, n int) error {
			return pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error { return outbox.WritePgx(ctx, tx, eventType, json.RawMessage(dataOf(n))) })
		},
		settled: func(ctx context.Context) (empty bool, err error) {
			err = conn.QueryRow(ctx, "SELECT NOT EXISTS (SELECT FROM sublet_outbox)").Scan(&empty)
			return empty, err
		},
	}, err
}

func (r *rig) nats(ctx context.Context) (route, error) {
	server, err := natstest.Launch()
	if err != nil {
		return route{}, err
	}
	r.onClose(server.Close)
	conn, err := nats.Connect(server.URL)
	if err != nil {
		return route{}, err
	}
	r.onClose(conn.Close)
	js, err := jetstream.New(conn)
	if err != nil {
		return route{}, err
	}
	_, err = js.CreateStream(ctx, jetstream.StreamConfig{Name: "BILLING", Subjects: []string{eventType}})
	return route{
		name: "NATS JetStream", source: "nats: {url: '" + server.URL + "', stream: BILLING, durable: bench}",
		send: func(ctx context.Context, n int) error {
			_, err := js.Publish(ctx, eventType, []byte(dataOf(n)))
			return err
		},
		settled: func(ctx context.Context) (bool, error) {
			consumer, err := js.Consumer(ctx, "BILLING", "bench")
			return err == nil && consumer.CachedInfo().NumAckPending == 0, err
		},
	}, err
}
