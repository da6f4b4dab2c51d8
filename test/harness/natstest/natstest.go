// Package natstest starts real NATS servers, with JetStream, for tests and
// benchmarks. It knows nothing of events.
package natstest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sublet/sublet/test/harness/proctest"
)

// A Server is a running server that ends with its test.
type Server struct {
	*proctest.Server

	URL string

	t proctest.TB
}

// Start starts a server with no streams, and with these lines in its configuration file.
func Start(t proctest.TB, settings ...string) *Server {
	t.Helper()
	// Debian puts it off a user's PATH.
	program, err := exec.LookPath(proctest.Find("nats-server", "/usr/sbin/nats-server"))
	if err != nil {
		t.Fatal("NATS is not installed: run `scripts/install.sh nats-server`")
	}
	dir := t.TempDir()
	config := filepath.Join(dir, "nats.conf")
	proctest.Must(t, os.WriteFile(config, fmt.Appendf(nil, "jetstream {store_dir: %q}\n%s\n", dir, strings.Join(settings, "\n")), 0o600))
	server := proctest.Serve(t, proctest.Spec{Ready: "server is ready", Command: func(addr string) *exec.Cmd {
		return exec.Command(program, "--config", config, "--addr", "127.0.0.1", "--port", proctest.Port(addr))
	}})
	return &Server{Server: server, URL: "nats://" + server.Addr, t: t}
}

// A Client is one connection, which does not outlive a restart. Any error fails the test.
type Client struct {
	jetstream.JetStream

	t proctest.TB
}

// Connect returns a client that ends with the test.
func (s *Server) Connect(options ...nats.Option) *Client {
	s.t.Helper()
	conn, err := nats.Connect(s.URL, append(options, nats.NoReconnect(), nats.Timeout(proctest.Patience))...)
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(conn.Close)
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(proctest.Patience), jetstream.WithPublishAsyncTimeout(proctest.Patience))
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
