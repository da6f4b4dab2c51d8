package proctest

import (
	"cmp"
	"net"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// Listen opens a free loopback port until t ends.
func Listen(t TB) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// FreeAddr returns a loopback address on which nothing listens.
func FreeAddr(t TB) string {
	t.Helper()
	listener := Listen(t)
	defer listener.Close()
	return listener.Addr().String()
}

// Port returns the port of an address.
func Port(addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return port
}

// Find returns the first of some programs that is installed, or else the first.
func Find(programs ...string) string {
	for _, program := range programs {
		if path, err := exec.LookPath(program); err == nil {
			return path
		}
	}
	return programs[0]
}

// A Spec says how to run a server.
type Spec struct {
	// Command makes the command that listens at addr. It is called for every start.
	Command func(addr string) *exec.Cmd
	// Ready is what the server logs once it serves, in lower case. Without it, the server is ready when its port opens.
	Ready string
	// Crash is the signal that ends the server at once, if not SIGKILL.
	Crash syscall.Signal
}

// A Server is a process that listens on a loopback port.
type Server struct {
	*Process

	Addr string

	spec   Spec
	logDir string
}

// Serve starts a server on a free port until t ends, and waits until it is ready.
func Serve(t TB, spec Spec) *Server {
	t.Helper()
	s := &Server{spec: spec, logDir: t.TempDir()}
	var err error
	for range 5 { // Another process may take a free port first.
		s.Addr = FreeAddr(t)
		err = s.start(t)
		if err == nil {
			break
		}
	}
	Must(t, err)
	t.Cleanup(func() { s.Kill() }) // A restart replaces s.Process.
	return s
}

// Restart crashes the server if it runs, and starts it on the same address.
func (s *Server) Restart() {
	s.t.Helper()
	s.Kill()
	err := s.start(s.t)
	// Some outgoing connection may hold the port for a moment.
	for deadline := time.Now().Add(Patience); err != nil && time.Now().Before(deadline); {
		time.Sleep(100 * time.Millisecond)
		err = s.start(s.t)
	}
	Must(s.t, err)
}

func (s *Server) start(t TB) error {
	p, err := launch(t, s.spec.Command(s.Addr), cmp.Or(s.spec.Crash, syscall.SIGKILL), s.logDir)
	if err != nil {
		return err
	}
	s.Process = p
	err = p.await(s.ready)
	if err != nil {
		p.Kill()
	}
	return err
}

func (s *Server) ready() bool {
	if s.spec.Ready != "" {
		return strings.Contains(strings.ToLower(s.Log()), s.spec.Ready)
	}
	conn, err := net.Dial("tcp", s.Addr)
	return err == nil && conn.Close() == nil
}
