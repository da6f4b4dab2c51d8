// Package redistest starts real Redis and Valkey servers for tests, and talks
// to them or to a gateway. It knows nothing of the gateway.
package redistest

import (
	"bytes"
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
)

// Patience bounds every wait in a test. It is only reached when a test fails.
const Patience = 60 * time.Second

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

func mustFlavors(t testing.TB) []Flavor {
	t.Helper()
	flavors, err := Flavors()
	if err != nil {
		t.Fatal(err)
	}
	return flavors
}

// Default returns the first server, for tests to which the flavor is no matter.
func Default(t testing.TB) Flavor {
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
func FreeAddr(t testing.TB) string {
	t.Helper()
	ln, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = ln.Close() }()
	return ln.Addr().String()
}

// A Server is a running server that ends with its test.
type Server struct {
	Addr string

	t    testing.TB
	path string
	dir  string
	// The command line is first, some that all servers have, and args.
	first, args []string
	readyText   string
	cmd         *exec.Cmd
	done        chan struct{}
}

// Start starts a server without persistence, with args added to its command line.
func Start(t testing.TB, f Flavor, args ...string) *Server {
	t.Helper()
	return start(t, f, func() []string { return args })
}

func start(t testing.TB, f Flavor, args func() []string) *Server {
	t.Helper()
	return (&Server{t: t, path: f.Path, dir: t.TempDir(), readyText: "ready to accept connections"}).launch(args)
}

func (s *Server) launch(args func() []string) *Server {
	t := s.t
	t.Helper()
	t.Cleanup(s.Kill)
	var err error
	for range 5 { // Another process may take a free port first.
		s.Addr, s.args = FreeAddr(t), args()
		err = s.start()
		if err == nil {
			return s
		}
	}
	t.Fatal(err)
	return nil
}

func (s *Server) start() error {
	_, port, _ := net.SplitHostPort(s.Addr)
	log := filepath.Join(s.dir, "log")
	_ = os.Remove(log)
	args := slices.Concat(s.first, []string{"--port", port, "--bind", "127.0.0.1", "--save", "", "--dir", s.dir, "--logfile", log}, s.args)
	var output bytes.Buffer
	cmd, done := exec.Command(s.path, args...), make(chan struct{})
	cmd.Stdout, cmd.Stderr = &output, &output
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("start the server: %w", err)
	}
	s.cmd, s.done = cmd, done
	go func() {
		_ = cmd.Wait()
		close(done)
	}()
	for deadline := time.Now().Add(Patience); time.Now().Before(deadline); {
		text, _ := os.ReadFile(log)
		if bytes.Contains(bytes.ToLower(text), []byte(s.readyText)) {
			return nil
		}
		select {
		case <-done:
			return fmt.Errorf("the server exited: %s%s", text, &output)
		case <-time.After(3 * time.Millisecond):
		}
	}
	s.Kill()
	return errors.New("the server never became ready")
}

// Pid returns the server's process id.
func (s *Server) Pid() int { return s.cmd.Process.Pid }

// Running reports whether the server's process is there.
func (s *Server) Running() bool {
	select {
	case <-s.done:
		return false
	default:
		return true
	}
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

// await waits a few seconds for something that may have to be tried again.
func (*Server) await(done func() bool) {
	for deadline := time.Now().Add(6 * time.Second); !done() && time.Now().Before(deadline); {
		time.Sleep(5 * time.Millisecond)
	}
}

// Kill ends the server at once, and waits until it is gone.
func (s *Server) Kill() {
	if s.cmd != nil {
		_ = s.cmd.Process.Kill()
		<-s.done
	}
}

// Restart kills the server if it runs, and starts it on the same address.
func (s *Server) Restart() {
	s.t.Helper()
	s.Kill()
	var err error
	// Some outgoing connection may hold the port for a moment.
	for deadline := time.Now().Add(Patience); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		err = s.start()
		if err == nil {
			return
		}
	}
	s.t.Fatal(err)
}

// Eventually polls until done reports true.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting for %s", what)
		}
	}
}
