//go:build unix

package supervisor

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
)

const (
	socketName = "redis.sock"
	// maxSocketPath is what sockaddr_un holds on macOS, the least of the platforms.
	maxSocketPath = 103
)

// chooseEndpoint puts the socket beside the data, or if that path is too long
// for a socket, in a temporary directory that is just as private.
func (s *Server) chooseEndpoint() error {
	dir, err := filepath.Abs(s.dataDir)
	if err != nil {
		return err
	}
	if len(filepath.Join(dir, socketName)) > maxSocketPath {
		parent := os.TempDir()
		if !filepath.IsAbs(parent) || len(filepath.Join(parent, "sublet-0123456789", socketName)) > maxSocketPath {
			parent = "/tmp"
		}
		if s.tempDir, err = os.MkdirTemp(parent, "sublet-"); err != nil {
			return err
		}
		dir = s.tempDir
	}
	s.endpoint = Endpoint{Network: "unix", Address: filepath.Join(dir, socketName)}
	return nil
}

// tryLock takes a lock that lasts until the file is closed, both here and in the
// server, which inherits it. So two servers never write the same data, even
// when one has outlived its gateway for a moment.
func tryLock(f *os.File) (bool, error) {
	err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return false, nil
	}
	return err == nil, err
}

func (*Server) askToExit(p *os.Process) {
	_ = p.Signal(syscall.SIGTERM) // fails only if it has exited already
}
