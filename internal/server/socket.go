package server

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"runtime"
	"syscall"
	"time"

	"github.com/sublet/sublet/internal/server/config"
)

func listen(a config.Address) (net.Listener, error) {
	if a.Network == "unix" {
		if err := removeStaleSocket(a.Address); err != nil {
			return nil, fmt.Errorf("cannot listen on %s: %w", a, err)
		}
	}
	ln, err := net.Listen(a.Network, a.Address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("cannot listen on %s: address already in use; stop what holds it, or choose another in the configuration", a)
	}
	if opErr, ok := errors.AsType[*net.OpError](err); ok {
		return nil, fmt.Errorf("cannot listen on %s: %w", a, opErr.Err)
	}
	return ln, err
}

// removeStaleSocket removes a socket that a killed process left behind. Only a
// refused connection shows that: a busy or forbidden socket may well be alive.
func removeStaleSocket(path string) error {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if info.Mode()&fs.ModeSocket == 0 {
		return errors.New("a file that is not a socket is in the way")
	}
	conn, err := net.DialTimeout("unix", path, time.Second)
	if err == nil {
		_ = conn.Close()
		return errors.New("another process is listening there")
	}
	if !refused(err) {
		return fmt.Errorf("cannot tell whether the socket there is in use: %w", err)
	}
	return os.Remove(path)
}

func refused(err error) bool {
	const wsaeConnRefused = syscall.Errno(10061)
	return errors.Is(err, syscall.ECONNREFUSED) || runtime.GOOS == "windows" && errors.Is(err, wsaeConnRefused)
}
