package redistest

import (
	"bytes"
	"io"
	"net"
	"sync"
	"time"

	"github.com/sublet/sublet/test/harness/proctest"
)

// Overlap is how many earlier bytes a relay shows again, since a key may lie across two reads.
const Overlap = 128

// Relay returns an address that stands for the network in front of a server, so that something can
// happen at a known point instead of by luck. What a client sends waits for lets, which sees it
// with the bytes just before it, and ends the connection by returning false.
func Relay(t proctest.TB, server string, lets func(sent []byte) bool) string {
	t.Helper()
	return intercept(t, always(server), new(sync.WaitGroup), func(to, from net.Conn) {
		for buf := make([]byte, Overlap+64<<10); ; {
			n, err := from.Read(buf[Overlap:])
			if err != nil || !lets(buf[:Overlap+n]) {
				return
			}
			if _, err := to.Write(buf[Overlap : Overlap+n]); err != nil {
				return
			}
			copy(buf, buf[n:Overlap+n])
		}
	}, pass)
}

// Observe returns an address that passes bytes to and from a server unchanged, and also writes each
// connection's replies to a new observer. The test's end waits until all its connections have closed.
func Observe(t proctest.TB, server string, newObserver func() io.Writer) string {
	t.Helper()
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	return intercept(t, always(server), &running, pass, func(to, from net.Conn) { _, _ = io.Copy(to, io.TeeReader(from, newObserver())) })
}

// Distant returns an address at which a server is a round trip away. Bandwidth is not limited.
func Distant(t proctest.TB, server string, roundTrip time.Duration) string {
	t.Helper()
	oneWay := func(to, from net.Conn) { delay(to, from, roundTrip/2) }
	return intercept(t, always(server), new(sync.WaitGroup), oneWay, oneWay)
}

// A carrier moves the bytes of one direction. When it returns, the connection that it wrote to is closed.
type carrier func(to, from net.Conn)

// intercept joins each client of a new address to the server, on goroutines of running.
func intercept(t proctest.TB, server func() string, running *sync.WaitGroup, requests, replies carrier) string {
	t.Helper()
	listener := proctest.Listen(t)
	join := func(client net.Conn) {
		defer client.Close()
		conn, err := net.Dial("tcp", server())
		if err != nil {
			return
		}
		running.Go(func() {
			defer conn.Close()
			requests(conn, client)
		})
		replies(client, conn)
	}
	running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			running.Go(func() { join(client) })
		}
	})
	return listener.Addr().String()
}

func always(server string) func() string { return func() string { return server } }

func pass(to, from net.Conn) { _, _ = io.Copy(to, from) }

func delay(to, from net.Conn, by time.Duration) {
	type packet struct {
		data []byte
		due  time.Time
	}
	packets := make(chan packet, 1024)
	go func() {
		defer close(packets)
		for buf := make([]byte, 64<<10); ; {
			n, err := from.Read(buf)
			if err != nil {
				return
			}
			packets <- packet{bytes.Clone(buf[:n]), time.Now().Add(by)}
		}
	}()
	sleep, free := newAlarm()
	defer free()
	for p := range packets {
		sleep(time.Until(p.due))
		if _, err := to.Write(p.data); err != nil {
			_ = from.Close()
		}
	}
}
