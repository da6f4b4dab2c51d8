package sublettest

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

// patience bounds waits that only a broken server makes long.
const patience = 30 * time.Second

// A Server is a Redis or Valkey process that saves nothing, and listens only on a
// Unix socket in a private directory.
type Server struct {
	url    string
	dir    string
	cmd    *exec.Cmd
	output bytes.Buffer // may be read once exited is closed
	exited chan struct{}
}

// StartServer starts redis-server, or else valkey-server, from PATH. It is for
// examples, TestMain, and tests that need several clients or an outage; others
// call Open. The caller must Close the server.
func StartServer() (*Server, error) {
	program, err := exec.LookPath("redis-server")
	if err != nil {
		program, err = exec.LookPath("valkey-server")
	}
	if err != nil {
		return nil, errors.New("sublettest: no redis-server or valkey-server on PATH; " +
			"install one, as with `apt install redis-server` or `brew install valkey`")
	}
	// A socket's path holds about 100 bytes, too few for a directory named after a test.
	dir, err := os.MkdirTemp("", "sublet")
	if err != nil {
		return nil, fmt.Errorf("sublettest: %w", err)
	}
	socket := filepath.Join(dir, "sock")
	s := &Server{url: (&url.URL{Scheme: "unix", Path: socket}).String(), dir: dir, exited: make(chan struct{})}
	s.cmd = exec.Command(program, "--port", "0", "--unixsocket", socket, "--save", "", "--dir", dir)
	s.cmd.Stdout, s.cmd.Stderr = &s.output, &s.output
	if err := s.cmd.Start(); err != nil {
		_ = os.RemoveAll(dir)
		return nil, fmt.Errorf("sublettest: start %s: %w", program, err)
	}
	go func() {
		_ = s.cmd.Wait()
		close(s.exited)
	}()
	if err := s.awaitListening(socket); err != nil {
		s.Close()
		return nil, fmt.Errorf("sublettest: start %s: %w\n%s", program, err, &s.output)
	}
	return s, nil
}

func (s *Server) awaitListening(socket string) error {
	deadline := time.After(patience)
	for {
		conn, err := net.Dial("unix", socket)
		if err == nil {
			return conn.Close()
		}
		select {
		case <-s.exited:
			return fmt.Errorf("it ended with %s", s.cmd.ProcessState)
		case <-deadline:
			return err
		case <-time.After(2 * time.Millisecond):
		}
	}
}

// Close kills the server and waits until it is gone. To clients that are still
// open, this is an outage. It may be called more than once.
func (s *Server) Close() {
	_ = s.cmd.Process.Kill()
	<-s.exited
	_ = os.RemoveAll(s.dir)
}
