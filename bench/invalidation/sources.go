package invalidation

import (
	"encoding/json"

	"github.com/jackc/pgx/v5"

	"github.com/sublet/sublet/bench/internal/rig"
	"github.com/sublet/sublet/outbox"
	"github.com/sublet/sublet/test/harness/kafkatest"
	"github.com/sublet/sublet/test/harness/natstest"
	"github.com/sublet/sublet/test/harness/pgtest"
)

const (
	eventType = "invoice.updated"
	// StreamSource is the source that AddEvent feeds.
	StreamSource = "stream: events"
	streamKey    = "prod:billing:events"
)

// A route is one way to have a key deleted.
type route struct {
	name   string
	source string // the worker's entry in its configuration, if the route has a worker
	// send returns when the server has answered.
	send func(n int)
	// settled reports whether the broker has no event that would reach the next turn. It may be nil.
	settled func() bool
}

func directRoute(b backend) route {
	return route{name: "Direct DEL, round trip", send: func(n int) { b.Do("DEL", keyOf(n)) }}
}

// AddEvent returns the command that adds event n to the stream.
func AddEvent(n int) []string {
	return []string{"XADD", streamKey, "*", "type", eventType, "data", dataOf(n)}
}

func streamRoute(b backend) route {
	return route{name: "Redis Streams", source: StreamSource, send: func(n int) { b.Do(AddEvent(n)...) }}
}

func postgresRoute(r *rig.Rig) route {
	ctx, url := r.Context(), pgtest.Start(r).URL
	table, err := outbox.Default.SQL()
	r.Must(err)
	pgtest.Exec(r, url, table)
	conn := pgtest.Connect(r, url)
	return route{
		name: "PostgreSQL outbox", source: "postgres: '" + url + "'",
		send: func(n int) {
			r.Must(pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error { return outbox.WritePgx(ctx, tx, eventType, json.RawMessage(dataOf(n))) }))
		},
		settled: func() (empty bool) {
			r.Must(conn.QueryRow(ctx, "SELECT NOT EXISTS (SELECT FROM sublet_outbox)").Scan(&empty))
			return empty
		},
	}
}

func natsRoute(r *rig.Rig) route {
	server := natstest.Start(r)
	js := server.Connect()
	js.AddStream("BILLING", eventType)
	return route{
		name: "NATS JetStream", source: "nats: {url: '" + server.URL + "', stream: BILLING, durable: bench}",
		send: func(n int) {
			_, err := js.Publish(r.Context(), eventType, []byte(dataOf(n)))
			r.Must(err)
		},
		settled: func() bool {
			consumer, err := js.Consumer(r.Context(), "BILLING", "bench")
			r.Must(err)
			return consumer.CachedInfo().NumAckPending == 0
		},
	}
}

func kafkaRoute(r *rig.Rig) route {
	server := kafkatest.Start(r)
	client := server.Connect(r)
	client.AddTopic(eventType, 4)
	return route{
		name: "Kafka", source: "kafka: {brokers: ['" + server.Addr + "'], topics: [" + eventType + "], group: bench}",
		send:    func(n int) { client.Store(eventType, "", dataOf(n)) },
		settled: func() bool { return client.Committed("bench", eventType) == client.Stored() },
	}
}
