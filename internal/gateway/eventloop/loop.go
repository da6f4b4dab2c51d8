// Package eventloop runs many connections on one goroutine: it waits for readiness,
// hands over what was read, and writes what was queued once a turn. It knows
// nothing of Redis.
//
// Only Post, Stop, Prepare, Listen, Adopt and Socket's methods may be called from outside the
// loop's goroutine.
package eventloop

import (
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// A Driver selects how a loop waits for its connections.
type Driver uint8

const (
	// Native is epoll on Linux, and Portable elsewhere.
	Native Driver = iota
	// Portable uses goroutines on net.Conn. It works everywhere.
	Portable
)

// A driver moves bytes for a loop.
type driver interface {
	// adopt takes over a socket for a Conn. Any goroutine may call it.
	adopt(conn net.Conn) (driverConn, error)
	// wait delivers the I/O that is ready. If block is set it first waits for
	// some, or for wake.
	wait(block bool)
	// wake ends a wait. Any goroutine may call it.
	wake()
	// every has wait call fn once in each period.
	every(period time.Duration, fn func())
	close()
}

// A driverConn is a driver's side of one connection.
type driverConn interface {
	attach(c *Conn) error
	// send writes some of the queue without waiting. If bytes remain, the
	// driver calls Conn.flush when it can take more.
	send(queue *buffer) error
	// sendNow writes what it can of data at once, and may write nothing.
	sendNow(data []byte) int
	setReading(on bool)
	// closeWrite sends the end of the stream.
	closeWrite()
	close()
}

// A Loop owns a set of connections.
type Loop struct {
	driver   driver
	pool     pool
	dirty    []*Conn
	ripe     []*Conn // see Hasten
	deferred []Task
	spare    []Task
	plain    []byte // for what TLS decrypts
	gathered gathered
	turn     uint64
	stopped  bool

	mu        sync.Mutex
	posted    []func()
	closed    bool
	hasPosted atomic.Bool
	done      chan struct{}
}

// A Task is work put off until the current event has been handled.
type Task interface{ Run() }

// Start starts one of a process's n loops, on a goroutine of its own.
func Start(kind Driver, n int) (*Loop, error) {
	l := &Loop{done: make(chan struct{})}
	var err error
	if kind == Native {
		l.driver, err = newNative(l, n)
	} else {
		l.driver = newPortable(l)
	}
	if err != nil {
		return nil, err
	}
	go l.run()
	return l, nil
}

func (l *Loop) run() {
	defer close(l.done)
	defer l.driver.close()
	for !l.stopped {
		l.driver.wait(len(l.deferred) == 0)
		if l.hasPosted.Load() {
			l.runPosted()
		}
		l.runDeferred()
		l.flush()
		l.turn++ // Only now, since a handler that hears of a failed write may queue more, which leaves at once.
	}
}

// Turn returns a number that changes between the loop's writes, also those of Hasten, and its next reads.
// So what is queued in a turn leaves after all of that turn's input was read.
func (l *Loop) Turn() uint64 { return l.turn }

// Post runs fn on the loop. It reports false, and does not, if the loop has been stopped.
func (l *Loop) Post(fn func()) bool { return l.post(fn, false) }

// Stop ends the loop once everything posted has run, and waits for that. Close
// its connections first.
func (l *Loop) Stop() {
	l.post(func() { l.stopped = true }, true)
	<-l.done
}

func (l *Loop) post(fn func(), last bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return false
	}
	l.posted = append(l.posted, fn)
	l.closed = last
	if !l.hasPosted.Swap(true) {
		l.driver.wake()
	}
	return true
}

func (l *Loop) runPosted() {
	l.mu.Lock()
	posted := l.posted
	l.posted = nil
	l.hasPosted.Store(false)
	l.mu.Unlock()
	for _, fn := range posted {
		fn()
	}
}

// Every runs fn on the loop once in each period, and skips those in which the loop was held up. Call it once at most.
func (l *Loop) Every(period time.Duration, fn func()) { l.driver.every(period, fn) }

// Defer runs task before this turn's writes, or in the next turn if deferred
// tasks are already running. Handlers use it so that none calls into another
// that is still on the stack.
func (l *Loop) Defer(task Task) { l.deferred = append(l.deferred, task) }

func (l *Loop) runDeferred() {
	tasks := l.deferred
	l.deferred = l.spare[:0]
	for i, task := range tasks {
		task.Run()
		tasks[i] = nil
	}
	l.spare = tasks
}

func (l *Loop) flush() {
	l.sendLeaders()
	for i := 0; i < len(l.dirty); i++ {
		c := l.dirty[i]
		l.dirty[i] = nil
		c.dirty = false
		if !l.delaysFlush(c) {
			c.flush()
		}
	}
	l.dirty = l.dirty[:0]
}
