//go:build linux && (amd64 || arm64)

package eventloop

import (
	"errors"
	"net"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"
)

type arrivals struct {
	secure atomic.Bool
	came   chan Arrival
}

func (a *arrivals) Plain() bool              { return !a.secure.Load() }
func (a *arrivals) Accepted(arrival Arrival) { a.came <- arrival }

func TestALoopAcceptsPlainConnectionsAndLeavesTheRest(t *testing.T) {
	t.Parallel()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	loop, err := Start(Native, 1)
	must(err)
	defer loop.Stop()
	ln, err := ListenTCP("tcp", "127.0.0.1:0")
	must(err)
	ln = TakeListener(ln)
	a, left, ended := &arrivals{came: make(chan Arrival, 1)}, make(chan net.Conn, 1), make(chan error)
	loop.Listen(ln, a)
	go func() {
		for {
			conn, err := ln.Accept()
			if err != nil {
				ended <- err
				return
			}
			left <- conn
		}
	}()
	// connect reports whether the loop took the connection.
	connect := func() bool {
		client, err := net.Dial("tcp", ln.Addr().String())
		must(err)
		defer client.Close()
		select {
		case conn := <-left:
			must(conn.Close())
			return false
		case arrival := <-a.came:
			defer loop.Adopt(arrival).Close()
			if arrival.Remote != client.LocalAddr().String() || arrival.Local != client.RemoteAddr().String() {
				t.Errorf("%s came as %+v", client.LocalAddr(), arrival)
			}
			noDelay, _ := unix.GetsockoptInt(arrival.fd, unix.IPPROTO_TCP, unix.TCP_NODELAY)
			keepAlive, _ := unix.GetsockoptInt(arrival.fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE)
			if noDelay == 0 || keepAlive == 0 {
				t.Errorf("it has TCP_NODELAY %d and SO_KEEPALIVE %d", noDelay, keepAlive)
			}
			return true
		}
	}
	for range 2 {
		a.secure.Store(false)
		for tries := 0; !connect(); tries++ { // Accept has the turn until it finds nothing waiting.
			if tries == 1000 {
				t.Fatal("the loop takes no connection")
			}
		}
		a.secure.Store(true)
		if connect() {
			t.Error("the loop took a connection that needs a handshake")
		}
	}
	must(ln.Close())
	if err := <-ended; !errors.Is(err, net.ErrClosed) {
		t.Errorf("Accept ended with %v", err)
	}
}
