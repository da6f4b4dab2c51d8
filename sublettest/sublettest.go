// Package sublettest gives unit tests a sublet client on a Redis of their own.
//
// The server is a real redis-server or valkey-server from PATH, so leases,
// invalidation and expiry behave as they do in production. There is no gateway,
// and so no quota or key rule.
package sublettest

import (
	"testing"

	"github.com/sublet/sublet"
)

// Open starts an empty server and returns a client of it. Both end with the test,
// which fails if no server is installed. Each adjust func may change the result
// of Server.Config before the client opens.
func Open(t testing.TB, adjust ...func(*sublet.Config)) *sublet.Client {
	t.Helper()
	server, err := StartServer()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Close)
	return server.Open(t, adjust...)
}

// Open returns a client that ends with the test. Clients of one server share its
// keys, as the processes of one app do.
func (s *Server) Open(t testing.TB, adjust ...func(*sublet.Config)) *sublet.Client {
	t.Helper()
	config := s.Config()
	for _, change := range adjust {
		change(&config)
	}
	client, err := sublet.Open(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return client
}

// Config returns what sublet.Open needs to reach the server as the app "test.app".
// Its Timeout is long, so that a busy machine is not mistaken for an outage.
func (s *Server) Config() sublet.Config {
	return sublet.Config{URL: s.url, App: "test.app", Timeout: patience}
}
