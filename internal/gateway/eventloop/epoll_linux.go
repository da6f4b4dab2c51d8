//go:build linux && (amd64 || arm64)

package eventloop

import (
	"errors"
	"fmt"
	"io"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sublet/sublet/internal/retry"
)

const (
	readSize = 256 << 10
	// briefWait is how many milliseconds a loop waits without telling Go's
	// scheduler. Telling it costs a wake-up of its monitor thread and often a
	// hand-over to another thread, which a busy loop would pay on every turn.
	briefWait = 1
	// busyAfter is in how many periods of every in a row a socket must be ready, for the loop to count as busy.
	busyAfter = 2
)

// epoll drives a loop with one level-triggered epoll set. Its sockets never
// block, so it uses raw system calls, which skip the scheduler's bookkeeping.
type epoll struct {
	loop   *Loop
	fd     int
	wakeup int // an eventfd, for wake
	timer  int // a timerfd, for every: a timer of Go's would wake several threads
	tick   func()
	brief  bool
	conns  []*Conn // by descriptor
	events [256]unix.EpollEvent
	ready  int // how many of those the last wait found
	input  []byte
	iovecs [64]unix.Iovec

	listeners    sync.Map // by their ids
	lastListener atomic.Int32

	heard   bool // a socket has been ready in this period
	streak  int  // periods in a row before it, of which that is so
	parking *parking
	pollNow func(uintptr) bool // made once, so that parking allocates nothing
}

func newNative(l *Loop, loops int) (driver, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("create an epoll set: %w", err)
	}
	// A brief wait holds its processor, so one must be left for everything else.
	e := &epoll{loop: l, fd: fd, timer: -1, input: make([]byte, readSize), brief: runtime.GOMAXPROCS(0) > loops}
	e.wakeup, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err == nil {
		err = e.control(unix.EPOLL_CTL_ADD, e.wakeup, unix.EPOLLIN)
	}
	if err != nil {
		e.close()
		return nil, fmt.Errorf("create an eventfd: %w", err)
	}
	e.timer, err = unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	if err == nil {
		err = e.control(unix.EPOLL_CTL_ADD, e.timer, unix.EPOLLIN)
	}
	if err != nil {
		e.close()
		return nil, fmt.Errorf("create a timerfd: %w", err)
	}
	e.pollNow = func(uintptr) bool { return e.poll(0) }
	e.parking, err = newParking(fd)
	if err != nil {
		e.close()
		return nil, fmt.Errorf("create an epoll set: %w", err)
	}
	return e, nil
}

func (e *epoll) control(op, fd int, events uint32) error {
	return unix.EpollCtl(e.fd, op, fd, &unix.EpollEvent{Events: events, Fd: int32(fd)})
}

func (e *epoll) close() {
	if e.parking != nil {
		e.parking.file.Close()
	}
	_ = unix.Close(e.timer)
	_ = unix.Close(e.wakeup)
	_ = unix.Close(e.fd)
}

func (e *epoll) wake() {
	one := uint64(1)
	_, _, _ = unix.RawSyscall(unix.SYS_WRITE, uintptr(e.wakeup), uintptr(unsafe.Pointer(&one)), 8)
}

func (e *epoll) every(period time.Duration, fn func()) {
	e.tick = fn
	times := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(retry.UntilNext(period))), Interval: unix.NsecToTimespec(int64(period))}
	_ = unix.TimerfdSettime(e.timer, 0, &times, nil) // It cannot fail for a positive period.
}

// drain resets the eventfd or the timerfd.
func (e *epoll) drain(fd int) {
	_, _, _ = unix.RawSyscall(unix.SYS_READ, uintptr(fd), uintptr(unsafe.Pointer(&e.input[0])), 8)
}

// poll waits for up to so many milliseconds, and reports whether it has found events or been interrupted.
func (e *epoll) poll(timeout uintptr) bool {
	r, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(e.fd),
		uintptr(unsafe.Pointer(&e.events[0])), uintptr(len(e.events)), timeout, 0, 0)
	e.ready = max(int(r), 0)
	return errno != 0 || e.ready > 0
}

// collect fills in the events that are ready.
func (e *epoll) collect(block bool) {
	busy := e.streak == busyAfter
	switch {
	case !block:
		e.poll(0)
	case e.brief && (busy || e.heard) && e.poll(briefWait):
	case !e.brief && e.poll(0):
	case !busy && e.parking.await(e.pollNow):
	default:
		n, _ := unix.EpollWait(e.fd, e.events[:], -1)
		e.ready = max(n, 0)
	}
}

func (e *epoll) wait(block bool) {
	e.collect(block)
	ticked := false
	// Sockets are attached only between waits, so no descriptor here has a new owner.
	for _, event := range e.events[:e.ready] {
		if fd := int(event.Fd); fd == e.wakeup || fd == e.timer {
			e.drain(fd)
			ticked = ticked || fd == e.timer
		} else if fd < 0 {
			e.heard = true
			e.acceptLater(event.Fd)
		} else if c := e.conns[fd]; c != nil {
			e.heard = true
			e.serve(c, event)
		}
	}
	if ticked { // After the input, which may be what it would have timed out.
		e.endPeriod()
		e.tick()
	}
}

func (e *epoll) acceptLater(id int32) {
	if l, open := e.listeners.Load(id); open {
		e.loop.Defer(l.(*listener))
	}
}

func (e *epoll) endPeriod() {
	e.streak = min(e.streak+1, busyAfter)
	if !e.heard {
		e.streak = 0
	}
	e.heard = false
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
	fd, err := duplicate(socket)
	if err != nil {
		return nil, fmt.Errorf("take over the socket: %w", err)
	}
	_ = conn.Close()
	return &epollConn{epoll: e, fd: fd}, nil
}

func duplicate(socket syscall.Conn) (duplicated int, err error) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return -1, err
	}
	var dupErr error
	err = raw.Control(func(fd uintptr) { duplicated, dupErr = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	return duplicated, errors.Join(err, dupErr)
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
