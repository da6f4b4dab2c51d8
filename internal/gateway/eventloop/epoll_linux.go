//go:build linux && (amd64 || arm64)

package eventloop

import (
	"errors"
	"fmt"
	"io"
	"net"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	readSize = 256 << 10
	// briefWait is how many milliseconds a loop waits without telling Go's
	// scheduler. Telling it costs a wake-up of its monitor thread and often a
	// hand-over to another thread, which a busy loop would pay on every turn.
	briefWait = 1
)

// epoll drives a loop with one level-triggered epoll set. Its sockets never
// block, so it uses raw system calls, which skip the scheduler's bookkeeping.
type epoll struct {
	loop   *Loop
	fd     int
	wakeup int // an eventfd, for wake
	brief  bool
	conns  []*Conn // by descriptor
	events [256]unix.EpollEvent
	input  []byte
	iovecs [64]unix.Iovec
}

func newNative(l *Loop, loops int) (driver, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("create an epoll set: %w", err)
	}
	// A brief wait holds its processor, so one must be left for everything else.
	e := &epoll{loop: l, fd: fd, input: make([]byte, readSize), brief: runtime.GOMAXPROCS(0) > loops}
	e.wakeup, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err == nil {
		err = e.control(unix.EPOLL_CTL_ADD, e.wakeup, unix.EPOLLIN)
	}
	if err != nil {
		e.close()
		return nil, fmt.Errorf("create an eventfd: %w", err)
	}
	return e, nil
}

func (e *epoll) control(op, fd int, events uint32) error {
	return unix.EpollCtl(e.fd, op, fd, &unix.EpollEvent{Events: events, Fd: int32(fd)})
}

func (e *epoll) close() {
	_ = unix.Close(e.wakeup)
	_ = unix.Close(e.fd)
}

func (e *epoll) wake() { _, _ = unix.Write(e.wakeup, []byte{1, 0, 0, 0, 0, 0, 0, 0}) }

func (e *epoll) wait(block bool) {
	timeout := 0
	if block && e.brief {
		timeout = briefWait
	}
	r, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(e.fd),
		uintptr(unsafe.Pointer(&e.events[0])), uintptr(len(e.events)), uintptr(timeout), 0, 0)
	n := int(r)
	if errno == 0 && n == 0 && block {
		n, _ = unix.EpollWait(e.fd, e.events[:], -1)
	}
	// Sockets are attached only between waits, so no descriptor here has a new owner.
	for _, event := range e.events[:max(n, 0)] {
		if int(event.Fd) == e.wakeup {
			_, _ = unix.Read(e.wakeup, e.input[:8])
		} else if c := e.conns[event.Fd]; c != nil {
			e.serve(c, event)
		}
	}
}

func (e *epoll) serve(c *Conn, event unix.EpollEvent) {
	if event.Events&unix.EPOLLOUT != 0 {
		c.gathering = false // Or this event would come again at once.
		c.markDirty()
	}
	if event.Events&^unix.EPOLLOUT == 0 {
		return
	}
	n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(event.Fd),
		uintptr(unsafe.Pointer(&e.input[0])), readSize, 0, 0, 0)
	switch {
	case errno == unix.EAGAIN || errno == unix.EINTR:
	case errno != 0:
		c.ended(errno)
	case n > 0:
		c.received(e.input[:n])
	case c.eof: // Only a hang-up of both directions is reported unasked.
		c.ended(io.ErrClosedPipe)
	default:
		c.ended(io.EOF)
	}
}

// adopt moves a socket out of Go's poller, which would otherwise wake a thread
// for each of its events.
func (e *epoll) adopt(conn net.Conn) (driverConn, error) {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return nil, errors.New("the connection is not a socket")
	}
	w := &epollConn{epoll: e}
	raw, err := socket.SyscallConn()
	if err == nil {
		var dupErr error
		err = raw.Control(func(fd uintptr) { w.fd, dupErr = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
		err = errors.Join(err, dupErr)
	}
	if err != nil {
		return nil, fmt.Errorf("take over the socket: %w", err)
	}
	_ = conn.Close()
	return w, nil
}

type epollConn struct {
	epoll    *epoll
	fd       int
	events   uint32
	attached bool
}

func (w *epollConn) attach(c *Conn) error {
	e := w.epoll
	for len(e.conns) <= w.fd {
		e.conns = append(e.conns, nil)
	}
	if err := e.control(unix.EPOLL_CTL_ADD, w.fd, unix.EPOLLIN); err != nil {
		return fmt.Errorf("watch the socket: %w", err)
	}
	e.conns[w.fd], w.events, w.attached = c, unix.EPOLLIN, true
	return nil
}

func (w *epollConn) want(event uint32, on bool) {
	events := w.events &^ event
	if on {
		events |= event
	}
	if events != w.events {
		w.events = events
		_ = w.epoll.control(unix.EPOLL_CTL_MOD, w.fd, events) // It cannot fail for a watched socket.
	}
}

func (w *epollConn) setReading(on bool) { w.want(unix.EPOLLIN, on) }

func (w *epollConn) sendNow(data []byte) int {
	n, _ := w.sendto(data) // An error comes again when the rest is sent.
	return n
}

func (w *epollConn) sendto(data []byte) (int, syscall.Errno) {
	n, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(w.fd),
		uintptr(unsafe.Pointer(unsafe.SliceData(data))), uintptr(len(data)), unix.MSG_NOSIGNAL, 0, 0)
	return max(int(n), 0), errno
}

func (w *epollConn) sendChunks(first *chunk) (int, syscall.Errno) {
	iovecs := w.epoll.iovecs[:0]
	for c := first; c != nil && len(iovecs) < cap(iovecs); c = c.next {
		data := c.data[c.sent:]
		iovecs = append(iovecs, unix.Iovec{Base: unsafe.SliceData(data), Len: uint64(len(data))})
	}
	message := unix.Msghdr{Iov: &iovecs[0], Iovlen: uint64(len(iovecs))}
	n, _, errno := unix.RawSyscall(unix.SYS_SENDMSG, uintptr(w.fd), uintptr(unsafe.Pointer(&message)), unix.MSG_NOSIGNAL)
	clear(iovecs)
	return max(int(n), 0), errno
}

func (w *epollConn) send(queue *buffer) error {
	if queue.size > 0 {
		var n int
		var errno syscall.Errno
		if queue.head == queue.tail {
			n, errno = w.sendto(queue.head.data[queue.head.sent:])
		} else {
			n, errno = w.sendChunks(queue.head)
		}
		if errno != 0 && errno != unix.EAGAIN && errno != unix.EINTR {
			return errno
		}
		queue.consume(&w.epoll.loop.pool, n)
	}
	w.want(unix.EPOLLOUT, queue.size > 0)
	return nil
}

func (w *epollConn) closeWrite() { _ = unix.Shutdown(w.fd, unix.SHUT_WR) }

func (w *epollConn) close() {
	if w.attached {
		w.epoll.conns[w.fd] = nil
		// Closing is not enough while a child that is being started shares the socket.
		_ = w.epoll.control(unix.EPOLL_CTL_DEL, w.fd, 0)
	}
	_ = unix.Close(w.fd)
}
