// Package redistest starts real Redis and Valkey servers for tests and benchmarks, and talks
// to them or to a gateway. It knows nothing of the gateway.
package redistest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/test/harness/proctest"
)

// Patience bounds every wait in a test. It is only reached when a test fails.
const Patience = proctest.Patience

// A Flavor is one installed server.
type Flavor struct {
	Name string // such as redis-7.0 or valkey-9.1
	Path string
}

// Flavors lists the servers in SUBLET_TEST_SERVERS, which is spelled like PATH,
// or else the one on PATH.
func Flavors() ([]Flavor, error) {
	paths := filepath.SplitList(os.Getenv("SUBLET_TEST_SERVERS"))
	for _, name := range []string{"redis-server", "valkey-server"} {
		if path, err := exec.LookPath(name); err == nil && len(paths) == 0 {
			paths = []string{path}
		}
	}
	if len(paths) == 0 {
		return nil, errors.New("no redis-server or valkey-server on PATH: make test installs one")
	}
	flavors := make([]Flavor, len(paths))
	for i, path := range paths {
		out, err := exec.Command(path, "--version").Output()
		version := regexp.MustCompile(`^(\w+) .*v=(\d+\.\d+)`).FindSubmatch(out)
		if version == nil {
			return nil, fmt.Errorf("%s --version printed %q: %w", path, out, err)
		}
		flavors[i] = Flavor{Name: strings.ToLower(string(version[1])) + "-" + string(version[2]), Path: path}
	}
	return flavors, nil
}

func mustFlavors(t proctest.TB) []Flavor {
	t.Helper()
	flavors, err := Flavors()
	if err != nil {
		t.Fatal(err)
	}
	return flavors
}

// Default returns the first server, for tests to which the flavor is no matter.
func Default(t proctest.TB) Flavor {
	t.Helper()
	return mustFlavors(t)[0]
}

// Each runs test once for each server.
func Each(t *testing.T, test func(t *testing.T, f Flavor)) {
	t.Helper()
	for _, f := range mustFlavors(t) {
		t.Run(f.Name, func(t *testing.T) { test(t, f) })
	}
}

// FreeAddr returns a loopback address on which nothing listens.
func FreeAddr(t proctest.TB) string {
	t.Helper()
	return proctest.FreeAddr(t)
}

// A Server is a running server that ends with its test.
type Server struct {
	*proctest.Server

	t proctest.TB
	// busPort is where a Cluster's node hears the others.
	busPort string
}

// Start starts a server without persistence, with args added to its command line.
func Start(t proctest.TB, f Flavor, args ...string) *Server {
	t.Helper()
	return &Server{t: t, Server: serve(t, f, serverReady, nil, func(string) []string { return args })}
}

const serverReady = "ready to accept connections"

// serve runs a server whose command line is first, what all servers have, and last.
func serve(t proctest.TB, f Flavor, ready string, first []string, last func(addr string) []string) *proctest.Server {
	t.Helper()
	dir := t.TempDir()
	return proctest.Serve(t, proctest.Spec{Ready: ready, Command: func(addr string) *exec.Cmd {
		common := []string{"--port", proctest.Port(addr), "--bind", "127.0.0.1", "--save", "", "--dir", dir}
		return exec.Command(f.Path, slices.Concat(first, common, last(addr))...)
	}})
}

// Do runs one command on a connection of its own. A failover may cut that, and it then tries again.
func (s *Server) Do(command ...string) (reply resp.Value) {
	s.t.Helper()
	Eventually(s.t, s.Addr+" to answer "+command[0], func() bool {
		conn, err := new(net.Dialer).DialContext(context.Background(), "tcp", s.Addr)
		if err != nil {
			return false
		}
		c := &Client{Conn: conn, t: s.t}
		defer c.Close()
		_, err = conn.Write(resp.AppendCommand(nil, command...))
		if err == nil {
			reply, err = c.TryReceive()
		}
		return err == nil
	})
	return reply
}

// attemptTime is how long to wait for something that may have to be tried again.
const attemptTime = 6 * time.Second

// Eventually polls until done reports true.
func Eventually(t proctest.TB, what string, done func() bool) {
	t.Helper()
	proctest.Eventually(t, what, done)
}
