//go:build unix && !race

package invalidation

import (
	"bytes"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sublet/sublet/internal/redistest"
)

// A relay is the network between the workers and Redis. It can hold a command back,
// which lets a fault strike at a known point instead of by luck.
type relay struct {
	addr  string
	armed atomic.Pointer[trap]
}

// A trap stops each connection that is about to name its key.
type trap struct {
	bait           []byte
	spring         func()
	sprung, opened chan struct{}
	dropped        bool
}

func startRelay(t *testing.T, target string) *relay {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	r := &relay{addr: listener.Addr().String()}
	go func() {
		for {
			worker, err := listener.Accept()
			if err != nil {
				return
			}
			go r.carry(worker, target, t.Context().Done())
		}
	}()
	return r
}

func (r *relay) carry(worker net.Conn, target string, ended <-chan struct{}) {
	defer worker.Close()
	redis, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	defer redis.Close()
	go func() {
		defer worker.Close()
		_, _ = io.Copy(worker, redis)
	}()
	const overlap = 128 // A key may lie across two reads.
	for buf := make([]byte, overlap+64<<10); ; {
		n, err := worker.Read(buf[overlap:])
		if err != nil {
			return
		}
		if t := r.armed.Load(); t != nil && bytes.Contains(buf[:overlap+n], t.bait) && !t.lets(ended) {
			return
		}
		if _, err := redis.Write(buf[overlap : overlap+n]); err != nil {
			return
		}
		copy(buf, buf[n:overlap+n])
	}
}

func (r *relay) trap(key string) *trap {
	t := &trap{bait: []byte(key + "\r\n"), sprung: make(chan struct{}), opened: make(chan struct{})}
	t.spring = sync.OnceFunc(func() { close(t.sprung) })
	r.armed.Store(t)
	return t
}

// lets waits until the trap is opened, and reports whether the connection may go on.
func (t *trap) lets(ended <-chan struct{}) bool {
	select {
	case <-t.opened:
		return true
	default:
		t.spring()
	}
	select {
	case <-t.opened:
		return !t.dropped
	case <-ended:
		return false
	}
}

func (t *trap) await(tb testing.TB) {
	tb.Helper()
	select {
	case <-t.sprung:
	case <-time.After(redistest.Patience):
		tb.Fatalf("no worker tried to delete %s", t.bait)
	}
}

// release sends on what was held.
func (t *trap) release() { close(t.opened) }

// drop loses what was held, with its connections.
func (t *trap) drop() {
	t.dropped = true
	close(t.opened)
}
