package limits

import (
	"bytes"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sublet/sublet/bench/internal/rig"
	"github.com/sublet/sublet/test/harness/proctest"
)

// A flood is a fixed number of writes, which would take from 128 MB to 1 GB if nothing were evicted.
type flood struct {
	name, title            string
	clients, depth, writes int
	command                func(i int) []string
	// source makes the key that command reads. It is sent first, and again if that key has been evicted.
	source []string

	// manyTenants makes each client a tenant of another app. Otherwise all are one tenant of the quiet one's app.
	manyTenants bool
	twoGateways bool
	// A mishap befalls the leader a third of the way in. The flood then goes through the other gateway alone.
	mishap mishap
}

type mishap int

const (
	none mishap = iota
	killed
	paused // until two thirds of the way
)

func floods() []flood {
	value := strings.Repeat("v", 1000)
	set := func(size int) func(int) []string {
		value := strings.Repeat("v", size)
		return func(i int) []string { return []string{"SET", key("k", i), value} }
	}
	const script = "for n = 1, 100 do redis.call('set', KEYS[1] .. ':' .. n, ARGV[1]) end return 1"
	all := []flood{
		{name: "small", title: "SET 100 B", clients: 50, depth: 16, writes: 640_000, command: set(100)},
		{name: "medium", title: "SET 1 KB", clients: 50, depth: 16, writes: 200_000, command: set(1000)},
		{name: "large", title: "SET 1 MB", clients: 10, depth: 1, writes: 500, command: set(1_000_000)},
		{name: "collection", title: "HSET 1 KB, one hash", clients: 50, depth: 16, writes: 200_000,
			command: func(i int) []string { return []string{"HSET", "h", key("f", i), value} }},
		{name: "offsets", title: "SETRANGE at 8 MB", clients: 10, depth: 2, writes: 120,
			command: func(i int) []string { return []string{"SETRANGE", key("k", i), "8000000", "x"} }},
		{name: "copies", title: "COPY 4 MB", clients: 10, depth: 2, writes: 200, source: []string{"SETRANGE", "source", "4000000", "x"},
			command: func(i int) []string { return []string{"COPY", "source", key("k", i)} }},
		{name: "lua", title: "EVAL, 100 SETs of 1 KB", clients: 20, depth: 4, writes: 2000,
			command: func(i int) []string { return []string{"EVAL", script, "1", key("k", i), value} }},
		{name: "tenants", title: "SET 1 KB, 50 tenants", clients: 50, depth: 16, writes: 200_000, command: set(1000), manyTenants: true},
		{name: "gateways", title: "SET 1 KB, two gateways", clients: 50, depth: 16, writes: 200_000, command: set(1000), twoGateways: true},
		{name: "killed", title: "SET 1 KB, leader killed", clients: 50, depth: 16, writes: 400_000, command: set(1000), twoGateways: true, mishap: killed},
		{name: "paused", title: "SET 1 KB, leader paused", clients: 50, depth: 16, writes: 400_000, command: set(1000), twoGateways: true, mishap: paused},
	}
	return slices.DeleteFunc(all, func(f flood) bool { return f.mishap == paused && !proctest.CanFreeze })
}

// FloodNames lists what -floods takes.
func FloodNames() (names []string) {
	for _, f := range floods() {
		names = append(names, f.name)
	}
	return names
}

// A tally is what a flood achieved.
type tally struct {
	written     int
	perSecond   float64 // of writes that succeeded
	longestWait time.Duration
}

// pour sends the whole flood. It calls atThird once the first third is sent, and again after the second.
func (f flood) pour(clients []*rig.Conn, atThird func(third int)) (t tally) {
	if f.source != nil {
		clients[0].Do(f.source...)
	}
	var (
		next    atomic.Int64
		mu      sync.Mutex
		pouring sync.WaitGroup
	)
	start := time.Now()
	for _, c := range clients {
		pouring.Go(func() {
			for {
				to := int(next.Add(int64(f.depth)))
				from := to - f.depth
				if from >= f.writes {
					return
				}
				if third := 3 * to / f.writes; third < 3 && third > 3*from/f.writes {
					atThird(third)
				}
				sent := time.Now()
				written := f.send(c, from, min(to, f.writes))
				mu.Lock()
				t.written += written
				t.longestWait = max(t.longestWait, time.Since(sent))
				mu.Unlock()
			}
		})
	}
	pouring.Wait()
	t.perSecond = float64(t.written) / time.Since(start).Seconds()
	return t
}

// send runs one pipeline, and counts the commands that wrote something.
func (f flood) send(c *rig.Conn, from, to int) (written int) {
	for i := from; i < to; i++ {
		c.Queue(f.command(i)...)
	}
	sourceGone := false
	c.Exchange(func(frame []byte) {
		if string(frame) == ":0\r\n" {
			sourceGone = f.source != nil
		} else if !refused(c, frame) {
			written++
		}
	})
	if sourceGone {
		c.Queue(f.source...)
		c.Exchange(func(frame []byte) { refused(c, frame) })
	}
	return written
}

// refused reports whether a reply is one of the errors that a flood must expect. Any other fails the rig.
func refused(c *rig.Conn, frame []byte) bool {
	if bytes.HasPrefix(frame, []byte("-OOM ")) || bytes.HasPrefix(frame, []byte("-TRYAGAIN ")) {
		return true
	}
	c.Accept(frame)
	return false
}
