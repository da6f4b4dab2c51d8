//go:build linux && (amd64 || arm64)

package eventloop

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// acceptsPerTurn keeps a storm of connections from holding up those that are open.
	acceptsPerTurn = 64
	// The keep-alive probes are as package net sets them.
	probeSeconds, probes = 15, 9
)

// A listener is a TCP socket that a loop accepts from. Package net would wake two more threads for
// each connection, and make a dozen system calls to set it up and give it away.
//
// At any time either the loop watches it, or Accept has the turn. That has the first, and takes over for
// whatever the loop cannot do: a connection that needs a goroutine, or a failure.
type listener struct {
	addr  net.Addr
	local string        // the address of all its connections, or "" if it listens on several
	turn  chan struct{} // gets a value when the loop hands over, and is closed with the listener

	mu       sync.Mutex
	fd       int // -1 once closed
	epoll    *epoll
	acceptor Acceptor
	id       int32 // stands for it in the loop's events; negative, as no descriptor is
	watched  bool
}

// TakeListener returns a listener for Loop.Listen, which must be called before its Accept. It closes ln, or else returns that.
func TakeListener(ln net.Listener) net.Listener {
	tcp, ok := ln.(*net.TCPListener)
	if !ok {
		return ln
	}
	fd, err := duplicate(tcp)
	if err != nil {
		return ln
	}
	if setInherited(fd) != nil {
		_ = unix.Close(fd)
		return ln
	}
	l := &listener{addr: ln.Addr(), fd: fd, turn: make(chan struct{}, 1)}
	if addr, ok := l.addr.(*net.TCPAddr); ok && !addr.IP.IsUnspecified() {
		l.local = addr.String()
	}
	_ = ln.Close()
	return l
}

// setInherited sets the options that a socket passes on to the connections that arrive from now on.
func setInherited(fd int) error {
	if protocol, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_PROTOCOL); err != nil || protocol != unix.IPPROTO_TCP {
		return errors.ErrUnsupported // Multipath TCP does so only on some kernels.
	}
	return errors.Join(
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1),
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, probeSeconds),
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, probeSeconds),
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_KEEPCNT, probes),
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1),
	)
}

// Listen has the loop accept connections for a, if ln is from TakeListener. Go on calling
// ln.Accept, for those that the loop leaves. The loop's driver must be Native.
func (l *Loop) Listen(ln net.Listener, a Acceptor) {
	taken, ok := ln.(*listener)
	if !ok {
		return
	}
	e := l.driver.(*epoll)
	taken.mu.Lock()
	defer taken.mu.Unlock()
	taken.epoll, taken.acceptor, taken.id = e, a, e.lastListener.Add(-1)
	if taken.fd >= 0 {
		e.listeners.Store(taken.id, taken)
	}
}

func (l *listener) Addr() net.Addr { return l.addr }

func (l *listener) Accept() (net.Conn, error) {
	for {
		fd, err := l.acceptOrWatch()
		switch {
		case err != nil:
			return nil, err
		case fd >= 0:
			file := os.NewFile(uintptr(fd), "client")
			conn, err := net.FileConn(file)
			_ = file.Close()
			return conn, err
		}
		<-l.turn
	}
}

// acceptOrWatch returns a connection's descriptor, or else -1 once it has given the loop the turn.
func (l *listener) acceptOrWatch() (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.fd < 0 {
		return -1, net.ErrClosed
	}
	fd, _, errno := l.accept(0)
	switch errno {
	case 0:
		return fd, nil
	case unix.EAGAIN:
		err := unix.EpollCtl(l.epoll.fd, unix.EPOLL_CTL_ADD, l.fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: l.id})
		l.watched = err == nil
		return -1, os.NewSyscallError("epoll_ctl", err)
	}
	return -1, os.NewSyscallError("accept4", errno)
}

// accept needs the lock.
func (l *listener) accept(flags uintptr) (fd int, peer netip.AddrPort, errno syscall.Errno) {
	for {
		var raw unix.RawSockaddrAny
		size := uint32(unix.SizeofSockaddrAny)
		r, _, errno := unix.RawSyscall6(unix.SYS_ACCEPT4, uintptr(l.fd),
			uintptr(unsafe.Pointer(&raw)), uintptr(unsafe.Pointer(&size)), flags|unix.SOCK_CLOEXEC, 0, 0)
		if errno != unix.EINTR && errno != unix.ECONNABORTED {
			return int(r), addressOf(&raw), errno
		}
	}
}

func addressOf(raw *unix.RawSockaddrAny) netip.AddrPort {
	v4, v6 := (*unix.RawSockaddrInet4)(unsafe.Pointer(raw)), (*unix.RawSockaddrInet6)(unsafe.Pointer(raw))
	port := v4.Port<<8 | v4.Port>>8 // It is big-endian, and in one place for both.
	if raw.Addr.Family == unix.AF_INET {
		return netip.AddrPortFrom(netip.AddrFrom4(v4.Addr), port)
	}
	return netip.AddrPortFrom(netip.AddrFrom16(v6.Addr).Unmap(), port)
}

// Run is for the loop.
func (l *listener) Run() {
	for range acceptsPerTurn {
		arrival, ok := l.arrive()
		if !ok {
			return
		}
		l.acceptor.Accepted(arrival)
	}
}

func (l *listener) arrive() (_ Arrival, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.watched {
		return Arrival{}, false
	}
	if l.acceptor.Plain() {
		fd, peer, errno := l.accept(unix.SOCK_NONBLOCK)
		switch errno {
		case 0:
			return Arrival{Remote: peer.String(), Local: l.localOf(fd), fd: fd}, true
		case unix.EAGAIN:
			return Arrival{}, false
		}
	}
	l.unwatch()
	l.turn <- struct{}{}
	return Arrival{}, false
}

func (l *listener) localOf(fd int) string {
	if l.local != "" {
		return l.local
	}
	var raw unix.RawSockaddrAny
	size := uint32(unix.SizeofSockaddrAny)
	_, _, _ = unix.RawSyscall(unix.SYS_GETSOCKNAME, uintptr(fd), uintptr(unsafe.Pointer(&raw)), uintptr(unsafe.Pointer(&size)))
	return addressOf(&raw).String()
}

// unwatch needs the lock. Closing would not do it while another process shares the socket.
func (l *listener) unwatch() {
	if l.watched {
		l.watched = false
		_ = l.epoll.control(unix.EPOLL_CTL_DEL, l.fd, 0)
	}
}

func (l *listener) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.fd < 0 {
		return net.ErrClosed
	}
	l.unwatch()
	if l.epoll != nil {
		l.epoll.listeners.Delete(l.id)
	}
	err := unix.Close(l.fd)
	l.fd = -1
	close(l.turn)
	return err
}

// SyscallConn is for giving the socket to another process.
func (l *listener) SyscallConn() (syscall.RawConn, error) { return rawListener{l}, nil }

type rawListener struct{ *listener }

func (rawListener) Read(func(uintptr) bool) error  { return errors.ErrUnsupported }
func (rawListener) Write(func(uintptr) bool) error { return errors.ErrUnsupported }

// Control passes a copy, so that a slow use holds up no loop.
func (r rawListener) Control(use func(fd uintptr)) error {
	r.mu.Lock()
	fd, err := unix.FcntlInt(uintptr(r.fd), unix.F_DUPFD_CLOEXEC, 0)
	r.mu.Unlock()
	if err != nil {
		return os.NewSyscallError("fcntl", err)
	}
	use(uintptr(fd))
	return unix.Close(fd)
}

// Adopt readies an arrival for the loop, which need not be the one that accepted it.
func (l *Loop) Adopt(a Arrival) *Socket {
	return &Socket{driverConn: &epollConn{epoll: l.driver.(*epoll), fd: a.fd}}
}
