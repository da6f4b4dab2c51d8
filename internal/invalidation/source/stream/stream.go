// Package stream takes events from a Redis Stream in the app's own namespace.
// Workers share them as the consumer group "sublet".
package stream

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/sublet/sublet/internal/invalidation/source"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/resp"
)

const (
	group = "sublet"
	// A batch starts at one event, and doubles for as long as it stays under
	// batchBytes: Redis cannot be asked for a number of bytes.
	maxBatch   = 1024
	batchBytes = 1 << 20
	// A batch of readAheadFrom events is a sign of more to come.
	readAheadFrom = 256
	// readsPerBatch reads of a backlog are applied together, since the worker sends a command for each tenant in a batch.
	// One longer read would keep Redis from its other clients.
	readsPerBatch = 4
	// choresEvery is how often a worker looks for what others have left, and trims.
	choresEvery = time.Second
	// emptyChoresEvery is how often it does while the stream is empty.
	emptyChoresEvery = 5 * time.Second
)

// Spec names the stream.
type Spec struct{ Key string }

// Kind is for source.Spec.
func (Spec) Kind() string { return "stream" }

// Open is for source.Spec.
func (s Spec) Open(env source.Env) source.Source { return &stream{Env: env, key: s.Key} }

type stream struct {
	source.Env

	key string
}

func (*stream) Close() {}

// A consumer is one call of Consume.
type consumer struct {
	*stream

	choresAt time.Time // when they were last done
	conn     *client.Conn
	batch    client.Batch
	apply    func([]source.Event) error
	count    int
	skew     time.Duration // how far this process's clock is ahead of the server's
	applied  []string      // ids that are yet to be acknowledged
}

func (s *stream) Consume(ctx context.Context, apply func([]source.Event) error) error {
	conn, err := s.Redis(ctx, s.App)
	if err != nil {
		return err
	}
	defer conn.Close()
	c := &consumer{stream: s, conn: conn, apply: apply, count: 1}
	if err := c.join(); err != nil {
		return err
	}
	for {
		if err := c.chores(); err != nil {
			return err
		}
		if err := c.follow(time.Now().Add(choresEvery)); err != nil {
			return err
		}
	}
}

// follow applies new events for a while.
func (c *consumer) follow(until time.Time) error {
	for time.Now().Before(until) {
		events, err := c.read(">", "BLOCK", strconv.FormatInt(max(time.Until(until).Milliseconds(), 0)+1, 10))
		if err == nil {
			events, err = c.catchUp(events, until)
		}
		if err == nil {
			err = c.deliver(events)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// catchUp applies batches for as long as they are large, and returns the first that it leaves. It reads
// the next while others are applied, so that Redis and this process work at the same time.
// After a failure the unfinished ones are still this worker's, and join finds them.
func (c *consumer) catchUp(events []source.Event, until time.Time) (_ []source.Event, err error) {
	var applying []func() error // each waits for a batch
	for err == nil && len(events) >= readAheadFrom && time.Now().Before(until) {
		applying = append(applying, c.startApplying(events))
		events, err = c.readAhead()
		if len(applying) == source.MaxApplying {
			err = cmp.Or(applying[0](), err)
			applying = applying[1:]
		}
	}
	for _, wait := range applying {
		err = cmp.Or(wait(), err)
	}
	return events, err
}

func (c *consumer) startApplying(events []source.Event) (wait func() error) {
	done := make(chan error, 1)
	go func() { done <- c.apply(events) }()
	return func() error {
		err := <-done
		if err == nil {
			c.finish(events)
		}
		return err
	}
}

// join makes the group if need be, and finishes what this worker held when it last failed.
func (c *consumer) join() error {
	// Looking first keeps a full server, which refuses XGROUP CREATE, from stopping the very deletes that it needs.
	if _, err := c.conn.Call("XPENDING", c.key, group); err != nil {
		if _, err := c.conn.Call("XGROUP", "CREATE", c.key, group, "0", "MKSTREAM"); err != nil && client.ErrorCode(err) != "BUSYGROUP" {
			return err
		}
	}
	if err := c.readClock(); err != nil {
		return err
	}
	for {
		events, err := c.read("0")
		if len(events) == 0 || err != nil {
			return err
		}
		if err := c.deliver(events); err != nil {
			return err
		}
	}
}

func (c *consumer) readClock() error {
	now, err := client.ServerTime(c.conn.Call)
	c.skew = time.Since(now)
	return err
}

// exchange sends a command after the acknowledgements that are due, and gives its reply to onReply.
func (c *consumer) exchange(onReply func(frame []byte), command ...string) error {
	c.queueAcks()
	c.batch.Add(c.key, onReply, command...)
	return c.batch.Run(c.conn)
}

func (c *consumer) queueAcks() {
	for len(c.applied) > 0 {
		c.queueSomeAcks()
	}
}

// queueSomeAcks queues as many as one read brings.
func (c *consumer) queueSomeAcks() {
	if n := min(len(c.applied), maxBatch); n > 0 {
		c.batch.Add(c.key, nil, append([]string{"XACK", c.key, group}, c.applied[:n]...)...)
		c.applied = slices.Delete(c.applied, 0, n)
	}
}

func (c *consumer) read(from string, options ...string) (events []source.Event, err error) {
	c.queueAcks()
	c.queueRead(&events, from, options...)
	err = c.batch.Run(c.conn)
	return events, err
}

// readAhead reads new events without waiting for any. The acknowledgements come
// second, so that Redis has them to work on while the events are parsed.
func (c *consumer) readAhead() (events []source.Event, err error) {
	reads := 1
	if c.count == maxBatch {
		reads = readsPerBatch
	}
	parts := make([][]source.Event, reads)
	for i := range parts {
		c.queueRead(&parts[i], ">")
		c.queueSomeAcks()
	}
	err = c.batch.Run(c.conn)
	return slices.Concat(parts...), err
}

func (c *consumer) queueRead(into *[]source.Event, from string, options ...string) {
	command := append([]string{"XREADGROUP", "GROUP", group, c.Worker, "COUNT", strconv.Itoa(c.count)}, options...)
	c.batch.Add(c.key, func(frame []byte) {
		if n, streams := resp.Elements(frame); n > 0 {
			_, pair := resp.Elements(streams)
			_, entries := resp.Cut(pair)
			*into = c.parse(entries)
		}
	}, append(command, "STREAMS", c.key, from)...)
}

func (c *consumer) deliver(events []source.Event) error {
	if len(events) == 0 {
		return nil
	}
	if err := c.apply(events); err != nil {
		return err
	}
	c.finish(events)
	return nil
}

func (c *consumer) finish(events []source.Event) {
	for _, e := range events {
		c.applied = append(c.applied, e.ID)
	}
}

const flawRemoved = "it was removed from the stream before it was applied: leave trimming to the worker"

// parse reads a list of entries, and sizes the next batch by it.
func (c *consumer) parse(list []byte) []source.Event {
	n, entries := resp.Elements(bytes.Clone(list))
	if n > 0 {
		c.count = max(min(2*c.count, maxBatch, batchBytes*n/len(list)), 1)
	}
	events := make([]source.Event, n)
	lastType := ""
	for i := range events {
		e := &events[i]
		_, entries = resp.Elements(entries)
		id, rest, _ := resp.CutBulk(entries)
		e.ID = string(id)
		e.Published = timeOf(e.ID).Add(c.skew)
		if resp.IsNull(rest) {
			e.Flaw = flawRemoved
			_, entries = resp.Cut(rest)
			continue
		}
		var words int
		words, entries = resp.Elements(rest)
		fields := entries
		typed, filled := false, false
		for range words / 2 {
			var name, value []byte
			name, entries, _ = resp.CutBulk(entries)
			value, entries, _ = resp.CutBulk(entries)
			switch string(name) {
			case "type":
				if lastType != string(value) { // Events of one type share its text.
					lastType = string(value)
				}
				e.Type, typed = lastType, true
			case "data":
				e.Data, filled = value, true
			}
		}
		if words != 4 || !typed || !filled {
			e.Type, e.Data, e.Raw = "", nil, messageOf(fields, words/2)
		}
	}
	return events
}

func messageOf(fields []byte, count int) *source.Message {
	m := &source.Message{Fields: make([]source.Field, count)}
	for i := range m.Fields {
		var name []byte
		name, fields, _ = resp.CutBulk(fields)
		m.Fields[i].Name = string(name)
		m.Fields[i].Value, fields, _ = resp.CutBulk(fields)
	}
	return m
}

func timeOf(id string) time.Time { return client.ParseStreamID(id).Time() }
