//go:build unix && !race

package invalidation

import (
	"slices"
	"testing"

	"github.com/sublet/sublet/outbox"
	"github.com/sublet/sublet/test/harness/natstest"
	"github.com/sublet/sublet/test/harness/pgtest"
	"github.com/sublet/sublet/test/harness/redistest"
)

const eventType = "invoice.updated"

type broker struct {
	source  string // its entry in the configuration
	publish func(data []string)
	restart func() // after a crash
}

type startBroker func(*testing.T, *redistest.Server) broker

func brokers() map[string]startBroker {
	return map[string]startBroker{"stream": startStream, "postgres": startPostgres, "nats": startNATS}
}

func startStream(t *testing.T, redis *redistest.Server) broker {
	return broker{source: "stream: events", restart: redis.Restart, publish: func(data []string) {
		c := redistest.Dial(t, redis.Addr)
		for some := range slices.Chunk(data, 1000) {
			for _, one := range some {
				c.Send("XADD", "prod:billing:events", "*", "type", eventType, "data", one)
			}
			for range some {
				c.Expect(`"...`)
			}
		}
	}}
}

func startPostgres(t *testing.T, _ *redistest.Server) broker {
	server := pgtest.Start(t)
	table, err := outbox.Default.SQL()
	if err != nil {
		t.Fatal(err)
	}
	pgtest.Exec(t, server.URL, table)
	return broker{source: "postgres: '" + server.URL + "'", restart: server.Restart, publish: func(data []string) {
		pgtest.Exec(t, server.URL, "INSERT INTO sublet_outbox (type, data) SELECT $1, unnest($2::text[])::json", eventType, data)
	}}
}

func startNATS(t *testing.T, _ *redistest.Server) broker {
	server := natstest.Start(t)
	server.Connect().AddStream("BILLING", "invoice.>")
	return broker{source: "nats: {url: '" + server.URL + "', stream: BILLING}", restart: server.Restart, publish: func(data []string) {
		server.Connect().Store(eventType, nil, data...)
	}}
}
