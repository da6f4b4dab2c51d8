//go:build unix && !race

package invalidation

import (
	"bytes"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sublet/sublet/test/harness/redistest"
)

// A relay is the network between the workers and Redis. It can hold a command back.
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
	r, ended := new(relay), t.Context().Done()
	r.addr = redistest.Relay(t, target, func(sent []byte) bool {
		armed := r.armed.Load()
		return armed == nil || !bytes.Contains(sent, armed.bait) || armed.lets(ended)
	})
	return r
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
