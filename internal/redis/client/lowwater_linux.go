package client

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// whileDeaf runs wait if no input is left to read. Meanwhile input wakes the process only once
// so many bytes have come: Go's poller otherwise wakes a thread for each packet, even if nobody reads.
func (c *Conn) whileDeaf(bytes int, wait func()) {
	if c.start < len(c.buf) {
		return
	}
	deaf := false
	c.control(func(fd int) {
		unread, err := unix.IoctlGetInt(fd, unix.SIOCINQ)
		deaf = err == nil && unread == 0 && unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVLOWAT, bytes) == nil
	})
	if deaf {
		wait()
		c.control(func(fd int) { _ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVLOWAT, 1) }) // It has just worked.
	}
}

// control does nothing if the connection is no socket, or is closed.
func (c *Conn) control(use func(fd int)) {
	socket, ok := c.raw.(syscall.Conn)
	if !ok {
		return
	}
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { use(int(fd)) })
	}
}
