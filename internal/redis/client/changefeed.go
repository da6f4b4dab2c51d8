package client

import (
	"errors"
	"iter"
	"strconv"
	"sync"
	"time"

	"github.com/sublet/sublet/internal/redis/resp"
)

const (
	changesChannel = "__redis__:invalidate"
	// maxChanges bounds the bytes of the names that wait to be taken.
	maxChanges = 256 << 20
	// maxSpare bounds the room that is kept for them once they have been.
	maxSpare = 4 << 20
	// A server sends changes in each turn of its loop, and waking for each costs more than the writes do. So they
	// gather in the socket for gatherFor, unless anything else has been awaited or has come within that time.
	gatherFor, gatherBytes = 5 * time.Millisecond, 64 << 10
	// catchUpFor is time for the records that TLS has read ahead, which the socket no longer shows.
	catchUpFor = 200 * time.Microsecond
)

// After these, any key may have changed, and the feed has ended.
var (
	ErrFlushed  = errors.New("the server was flushed")
	ErrOverflow = errors.New("keys change faster than they can be followed")
)

// Track has the server send the names of the keys that change, and start with one of
// the prefixes, to the connection whose ID is given: that of a ChangeFeed, or c's own
// before it becomes one. It leaves out what c itself changes, and lasts as long as c.
// Another call adds prefixes, which may not overlap.
func (c *Conn) Track(feedID int, prefixes []string) error {
	command := []string{"CLIENT", "TRACKING", "ON", "REDIRECT", strconv.Itoa(feedID), "BCAST", "NOLOOP"}
	for _, prefix := range prefixes {
		command = append(command, "PREFIX", prefix)
	}
	_, err := c.Call(command...)
	return err
}

// A ChangeFeed collects the names of the keys that change on one server: see Conn.Track.
// It misses changes to a stream's groups and counters. Its connection is a subscriber,
// because a server limits a subscriber's output, and not that of a connection that tracks.
type ChangeFeed struct {
	conn    *Conn
	pongs   chan error
	changed chan struct{}
	hurry   chan struct{}
	done    chan struct{}
	err     error // why it ended: set before done closes

	gatherFrom time.Time // only for its goroutine

	mu      sync.Mutex
	changes []byte
}

// NewChangeFeed takes over a connection, and closes it if it fails. The connection can
// listen to more channels, as in Subscribe. The feed's goroutine gives their messages to onMessage.
func NewChangeFeed(c *Conn, onMessage func(Message), channels ...string) (*ChangeFeed, error) {
	if err := c.Subscribe(append([]string{changesChannel}, channels...)...); err != nil {
		c.Close()
		return nil, err
	}
	f := &ChangeFeed{conn: c, pongs: make(chan error, 1), done: make(chan struct{})}
	f.changed, f.hurry = make(chan struct{}, 1), make(chan struct{}, 1)
	go func() {
		defer close(f.done)
		for f.err == nil {
			f.err = f.read(onMessage)
		}
	}()
	return f, nil
}

func (f *ChangeFeed) read(onMessage func(Message)) error {
	frame, err := f.conn.Await()
	if err != nil {
		return err
	}
	m, isMessage := ParseMessage(frame)
	switch {
	case !isMessage:
		select {
		case f.pongs <- errorOf("PING", resp.Decode(frame)):
		default:
		}
	case string(m.Channel) != changesChannel:
		onMessage(m)
	case resp.IsNull(m.Payload):
		return ErrFlushed
	default:
		if err := f.add(m.Payload); err != nil {
			return err
		}
		f.gather()
		return nil
	}
	f.gatherFrom = time.Now().Add(gatherFor)
	return nil
}

func (f *ChangeFeed) add(payload []byte) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.changes) > maxChanges {
		return ErrOverflow
	}
	_, keys := resp.Elements(payload)
	f.changes = append(f.changes, keys...)
	select {
	case f.changed <- struct{}{}:
	default:
	}
	return nil
}

// gather waits for more changes, once all that have come are read.
func (f *ChangeFeed) gather() {
	if time.Now().Before(f.gatherFrom) {
		return
	}
	f.conn.whileDeaf(gatherBytes, func() {
		select {
		case <-f.hurry:
			f.gatherFrom = time.Now().Add(gatherFor)
		case <-time.After(gatherFor):
			f.gatherFrom = time.Now().Add(catchUpFor)
		}
	})
}

// Hurry has the feed read at once what comes next. It is for a caller that awaits a message.
func (f *ChangeFeed) Hurry() {
	select {
	case f.hurry <- struct{}{}:
	default:
	}
}

// ID returns what Conn.Track needs.
func (f *ChangeFeed) ID() int { return f.conn.ID() }

// Sync is a barrier. When it returns, the feed has every change that came before a reply
// which anyone had received at the call. A server sends changes at the end of a turn of its
// loop, so a second Sync adds all that it had made by then. After an error, only Close is of use.
func (f *ChangeFeed) Sync() error {
	f.Hurry()
	_, err := f.conn.conn.Write(resp.AppendCommand(nil, "PING")) // One at a time cannot fill the socket.
	if err != nil {
		f.Close()
		return errors.Join(f.err, err)
	}
	select {
	case err := <-f.pongs:
		return err
	case <-f.done:
		return f.err
	case <-time.After(f.conn.timeout):
		return errors.New("the feed of changed keys has stopped")
	}
}

// Changed gets a value when there may be changes to take.
func (f *ChangeFeed) Changed() <-chan struct{} { return f.changed }

// Pending reports whether there are changes to take.
func (f *ChangeFeed) Pending() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.changes) > 0
}

// Take returns the changes so far, for Keys, in exchange for an earlier result to reuse, or nil.
func (f *ChangeFeed) Take(spare []byte) []byte {
	if cap(spare) > maxSpare {
		spare = nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	changes := f.changes
	f.changes = spare[:0]
	return changes
}

// Done closes when the feed has ended.
func (f *ChangeFeed) Done() <-chan struct{} { return f.done }

// Err returns why the feed has ended, or nil if it has not.
func (f *ChangeFeed) Err() error {
	select {
	case <-f.done:
		return f.err
	default:
		return nil
	}
}

// Close ends the feed, and waits for its goroutine.
func (f *ChangeFeed) Close() {
	f.conn.Close()
	<-f.done
}

// Keys goes through a run of framed names.
func Keys(framed []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		key, rest, ok := resp.CutBulk(framed)
		for ok && yield(key) {
			key, rest, ok = resp.CutBulk(rest)
		}
	}
}
