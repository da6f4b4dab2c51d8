// Package natstest starts real NATS servers, with JetStream, for tests and
// benchmarks. It knows nothing of events.
package natstest

import (
	"slices"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sublet/sublet/test/harness/redistest"
)

// A Server is a running server that ends with its test.
type Server struct {
	*Process

	t testing.TB
}

// Start starts a server with no streams, and with these lines in its configuration file.
func Start(t testing.TB, settings ...string) *Server {
	t.Helper()
	p, err := Launch(settings...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Close)
	return &Server{Process: p, t: t}
}

// Restart kills the server if it runs, and starts it on the same address.
func (s *Server) Restart() {
	s.t.Helper()
	if err := s.Process.Restart(); err != nil {
		s.t.Fatal(err)
	}
}

// A Client is one connection, which does not outlive a restart. Any error fails the test.
type Client struct {
	jetstream.JetStream

	t testing.TB
}

// Connect returns a client that ends with the test.
func (s *Server) Connect(options ...nats.Option) *Client {
	s.t.Helper()
	conn, err := nats.Connect(s.URL, append(options, nats.NoReconnect(), nats.Timeout(redistest.Patience))...)
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(conn.Close)
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(redistest.Patience), jetstream.WithPublishAsyncTimeout(redistest.Patience))
	if err != nil {
		s.t.Fatal(err)
	}
	return &Client{JetStream: js, t: s.t}
}

// AddStream creates a stream that is kept in files.
func (c *Client) AddStream(name string, subjects ...string) jetstream.Stream {
	c.t.Helper()
	stream, err := c.CreateStream(c.t.Context(), jetstream.StreamConfig{Name: name, Subjects: subjects})
	if err != nil {
		c.t.Fatal(err)
	}
	return stream
}

// Store returns once a stream holds a message for each body.
func (c *Client) Store(subject string, header nats.Header, bodies ...string) {
	c.t.Helper()
	for some := range slices.Chunk(bodies, 1000) {
		var receipts []jetstream.PubAckFuture
		for _, body := range some {
			receipt, err := c.PublishMsgAsync(&nats.Msg{Subject: subject, Header: header, Data: []byte(body)})
			if err != nil {
				c.t.Fatal(err)
			}
			receipts = append(receipts, receipt)
		}
		for _, receipt := range receipts {
			select {
			case <-receipt.Ok():
			case err := <-receipt.Err():
				c.t.Fatal(err)
			}
		}
	}
}
