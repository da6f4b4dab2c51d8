package migrate

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/hashslot"
	"github.com/sublet/sublet/internal/redis/resp"
)

// keysPerStep bounds how long one exchange keeps a server from its clients.
const keysPerStep = 500

// A side is somewhere that keys are read or written.
type side struct {
	label    string // for errors
	cluster  bool
	pipeline func(commands []client.Command, visit func(i int, frame []byte)) error
	// skew is how many milliseconds the clock of a key's server is ahead of this
	// process's. Times are kept by this process's clock, and converted at the edge.
	skew func(key string) int64

	// What it has, of the commands that some servers lack or block.
	measures, expiryTimes, fieldTTLs bool

	watch *watch
	spare []queue // Most of a copy's garbage would be these.
}

// backendSide holds for as long as the backend keeps its shape.
func backendSide(label string, c *client.Client, w *watch) (*side, error) {
	servers := c.Servers()
	skews := make([]int64, len(servers.Primaries))
	for i, p := range servers.Primaries {
		var err error
		if skews[i], err = readClock(func() (resp.Value, error) { return c.CallAt(p.Address, "TIME") }); err != nil {
			return nil, fmt.Errorf("%s: %w", label, err)
		}
	}
	s := &side{label: label, cluster: servers.Cluster, pipeline: c.Send, watch: w, skew: func(string) int64 { return skews[0] }}
	if slices.Min(skews) != slices.Max(skews) {
		s.skew = func(key string) int64 { return skews[servers.Owner(hashslot.Of(key))] }
	}
	return s, s.probe()
}

// consoleSide is for an operator's connection.
func consoleSide(label string, c *client.Conn, w *watch) (*side, error) {
	skew, err := readClock(func() (resp.Value, error) { return c.Call("TIME") })
	if err != nil {
		return nil, fmt.Errorf("%s: %w", label, err)
	}
	s := &side{label: label, watch: w, skew: func(string) int64 { return skew }}
	s.pipeline = func(commands []client.Command, visit func(int, []byte)) error {
		var request []byte
		for _, command := range commands {
			request = append(request, command.Bytes...)
		}
		i := 0
		return c.Pipeline(request, len(commands), func(frame []byte) {
			visit(i, frame)
			i++
		})
	}
	return s, s.probe()
}

// readClock returns a server's skew, which is 0 unless it can be told from the round trip.
func readClock(ask func() (resp.Value, error)) (skew int64, err error) {
	best := time.Hour
	for range 5 {
		before := time.Now()
		reply, err := ask()
		if err != nil || len(reply.Elems) != 2 {
			return 0, err
		}
		trip := time.Since(before)
		ahead := time.Unix(int64(reply.Elems[0].Int()), int64(reply.Elems[1].Int())*1000).Sub(before.Add(trip / 2))
		if ahead.Abs() <= trip/2+time.Millisecond {
			return 0, nil
		} else if trip < best {
			best, skew = trip, ahead.Milliseconds()
		}
	}
	return skew, nil
}

func (s *side) probe() error {
	key, b := keyspace.Anchor(0), s.batch()
	has := func(flag *bool, words ...string) {
		b.try(key, func(frame []byte) bool {
			*flag = !resp.IsError(frame)
			return unavailable(frame)
		}, words...)
	}
	has(&s.measures, "MEMORY", "USAGE", key)
	has(&s.expiryTimes, "PEXPIRETIME", key)
	has(&s.fieldTTLs, "HPEXPIRETIME", key, "FIELDS", "1", "f")
	return b.run()
}

// at spells a time as the server of a key would.
func (s *side) at(key string, when int64) string { return strconv.FormatInt(when+s.skew(key), 10) }

func refusedWith(frame []byte, starts ...string) bool {
	return resp.IsError(frame) && slices.ContainsFunc(starts, func(start string) bool { return strings.HasPrefix(string(frame[1:]), start) })
}

func unavailable(frame []byte) bool {
	return refusedWith(frame, "NOPERM", "ERR unknown", "ERR Unknown")
}

// replaced reports whether a read failed since its key is no longer what it was.
func replaced(frame []byte) bool {
	return refusedWith(frame, "WRONGTYPE", "NOGROUP", "ERR no such key")
}

// A batch is commands for one exchange with a side.
type batch struct {
	side *side
	queue
	// demand is for whoever adds commands to raise. The batch is sent only if there is room for it.
	demand demand
}

type queue struct {
	buf      []byte
	commands []client.Command
	calls    []call
}

type call struct {
	name     string
	then     func(frame []byte)
	tolerate func(frame []byte) bool
}

func (s *side) batch() *batch { return &batch{side: s} }

// add appends a command on a key. then may be nil. An error reply fails the batch.
func (b *batch) add(key string, then func(frame []byte), words ...string) {
	if last := len(b.side.spare) - 1; b.commands == nil && last >= 0 {
		b.queue, b.side.spare = b.side.spare[last], b.side.spare[:last]
	}
	start, command := len(b.buf), client.Command{}
	b.buf = resp.AppendCommand(b.buf, words...)
	if b.side.cluster {
		command.Key = key
	}
	command.Bytes = b.buf[start:]
	b.commands, b.calls = append(b.commands, command), append(b.calls, call{name: words[0], then: then})
}

// try is add for a then that also sees error replies, and reports whether one is harmless.
func (b *batch) try(key string, then func(frame []byte) bool, words ...string) {
	b.add(key, nil, words...)
	b.calls[len(b.calls)-1].tolerate = then
}

// stores raises the demand for a command that adds its words to a key.
func (b *batch) stores(it *item, words []string) {
	for _, word := range words {
		b.demand.stored += inFlight*int64(len(word)) + guessedElement/2
	}
	b.demand.spurt = max(b.demand.spurt, it.spurt())
}

// run sends the batch, and empties it.
func (b *batch) run() error {
	if len(b.commands) == 0 {
		return nil
	}
	asked := b.demand
	b.demand = demand{}
	if err := b.side.watch.afford(asked); err != nil {
		b.queue = queue{}
		return err
	}
	var refusal error
	err := b.side.pipeline(b.commands, func(i int, frame []byte) {
		c := &b.calls[i]
		switch harmless := c.tolerate != nil && c.tolerate(frame); {
		case !resp.IsError(frame) && c.then != nil:
			c.then(frame)
		case resp.IsError(frame) && !harmless && refusal == nil:
			refusal = &client.ReplyError{Command: c.name, Text: resp.Decode(frame).Text}
		}
	})
	if cap(b.buf) <= 2*bytesPerStep {
		b.side.spare = append(b.side.spare, queue{b.buf[:0], b.commands[:0], b.calls[:0]})
	}
	b.queue = queue{}
	if err = errors.Join(err, refusal); err != nil {
		return fmt.Errorf("%s: %w", b.side.label, err)
	}
	return nil
}

// scan gives visit the keys of a backend that match a pattern, a step at a time. A step
// may have none, and a key may come twice.
func scan(c *client.Client, pattern string, visit func(names []string) error) error {
	return scanWatched(c, pattern, nil, visit)
}

// scanOnce is scanWatched without repeats. A server repeats only keys that it has just given,
// when its table shrinks, so the last of them are enough to remember.
func scanOnce(c *client.Client, pattern string, w *watch, visit func(names []string) error) error {
	const remembered = 1 << 15
	var recent, older map[string]bool
	return scanWatched(c, pattern, w, func(names []string) error {
		if recent == nil || len(recent) > remembered {
			recent, older = map[string]bool{}, recent
		}
		return visit(slices.DeleteFunc(names, func(name string) bool {
			seen := recent[name] || older[name]
			recent[name] = true
			return seen
		}))
	})
}

// scanWatched is scan in steps for which there is room.
func scanWatched(c *client.Client, pattern string, w *watch, visit func(names []string) error) error {
	for _, p := range c.Servers().Primaries {
		for cursor, more := "0", true; more; more = cursor != "0" {
			page, err := c.CallAt(p.Address, "SCAN", cursor, "MATCH", pattern, "COUNT", strconv.Itoa(w.keysPerStep()))
			if err != nil {
				return err
			}
			if err := visit(page.Elems[1].Texts()); err != nil {
				return err
			}
			cursor = page.Elems[0].Text
		}
	}
	return nil
}

// infoOf returns the INFO of each of a backend's primaries.
func infoOf(c *client.Client) (infos []map[string]string, err error) {
	for _, p := range c.Servers().Primaries {
		reply, err := c.CallAt(p.Address, "INFO")
		if err != nil {
			return nil, err
		}
		infos = append(infos, client.ParseInfo(reply.Text))
	}
	return infos, nil
}
