package migrate

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/hashslot"
	"github.com/sublet/sublet/internal/redis/resp"
)

// keysPerStep bounds how long one exchange keeps a server from its clients.
const keysPerStep = 500

// An endpoint is somewhere that keys are read or written.
type endpoint struct {
	label   string // for errors
	cluster bool
	sender  client.Sender
	// skew is how many milliseconds the clock of a key's server is ahead of this
	// process's. Times are kept by this process's clock, and converted at the edge.
	skew func(key string) int64

	// What it has, of the commands that some servers lack or block.
	measures, expiryTimes, fieldTTLs bool

	guard *memoryGuard
	spare []*client.Batch // Most of a copy's garbage would be these.
}

// backendEndpoint holds for as long as the backend keeps its shape.
func backendEndpoint(label string, c *client.Client, w *memoryGuard) (*endpoint, error) {
	servers := c.Servers()
	skews := make([]int64, len(servers.Primaries))
	for i, p := range servers.Primaries {
		var err error
		if skews[i], err = readClock(func(command ...string) (resp.Value, error) { return c.CallAt(p.Address, command...) }); err != nil {
			return nil, fmt.Errorf("%s: %w", label, err)
		}
	}
	s := &endpoint{label: label, cluster: servers.Cluster, sender: c, guard: w, skew: func(string) int64 { return skews[0] }}
	if slices.Min(skews) != slices.Max(skews) {
		s.skew = func(key string) int64 { return skews[servers.Owner(hashslot.Of(key))] }
	}
	return s, s.probe()
}

// operatorEndpoint is for an operator's connection.
func operatorEndpoint(label string, c *client.Conn, w *memoryGuard) (*endpoint, error) {
	skew, err := readClock(c.Call)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", label, err)
	}
	s := &endpoint{label: label, sender: c, guard: w, skew: func(string) int64 { return skew }}
	return s, s.probe()
}

// readClock returns a server's skew, which is 0 unless it can be told from the round trip.
func readClock(call func(command ...string) (resp.Value, error)) (skew int64, err error) {
	best := time.Hour
	for range 5 {
		before := time.Now()
		now, err := client.ServerTime(call)
		if err != nil {
			return 0, err
		}
		trip := time.Since(before)
		ahead := now.Sub(before.Add(trip / 2))
		if ahead.Abs() <= trip/2+time.Millisecond {
			return 0, nil
		} else if trip < best {
			best = trip
			skew = ahead.Milliseconds()
		}
	}
	return skew, nil
}

func (s *endpoint) probe() error {
	key, b := keyspace.Anchor(0), s.batch()
	has := func(flag *bool, words ...string) {
		b.try(key, func(frame []byte) bool {
			*flag = !resp.IsError(frame)
			return client.IsBlockedReply(frame)
		}, words...)
	}
	has(&s.measures, "MEMORY", "USAGE", key)
	has(&s.expiryTimes, "PEXPIRETIME", key)
	has(&s.fieldTTLs, "HPEXPIRETIME", key, "FIELDS", "1", "f")
	return b.run()
}

// at spells a time as the server of a key would.
func (s *endpoint) at(key string, when int64) string { return strconv.FormatInt(when+s.skew(key), 10) }

// replaced reports whether a read failed since its key is no longer what it was.
func replaced(frame []byte) bool {
	return client.RefusedWith(frame, "WRONGTYPE", "NOGROUP", "ERR no such key")
}

// fullStep is the size of a scan's steps where no server is short of room.
func fullStep() int { return keysPerStep }

// scanOnce scans in steps for which there is room, and without repeats. A server repeats only keys that it has
// just given, when its table shrinks, so the last of them are enough to remember.
func scanOnce(c *client.Client, pattern string, w *memoryGuard, visit func(names []string) error) error {
	const remembered = 1 << 15
	var recent, older map[string]bool
	return c.Scan(pattern, w.keysPerStep, func(names []string) error {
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

// infoOf returns the INFO of each of a backend's primaries.
func infoOf(c *client.Client) (infos []client.Info, err error) {
	for _, p := range c.Servers().Primaries {
		info, err := c.InfoAt(p.Address)
		if err != nil {
			return nil, err
		}
		infos = append(infos, info)
	}
	return infos, nil
}
