//go:build unix

package eventloop

import (
	"errors"
	"net"
	"os"
	"syscall"
)

// Pair returns the two ends of a connection that no other process can reach.
// A loop can take over either.
func Pair() (a, b net.Conn, err error) {
	syscall.ForkLock.RLock()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(fds[0])
		syscall.CloseOnExec(fds[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	var ends [2]net.Conn
	for i, fd := range fds {
		file := os.NewFile(uintptr(fd), "pair")
		var failure error
		ends[i], failure = net.FileConn(file)
		err = errors.Join(err, failure, file.Close())
	}
	for _, end := range ends {
		if err != nil && end != nil {
			_ = end.Close()
		}
	}
	return ends[0], ends[1], err
}
