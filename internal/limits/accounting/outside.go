package accounting

import (
	"strconv"
	"strings"
	"time"

	"github.com/sublet/sublet/internal/limits/share"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/redis/resp"
)

const (
	// leastWindow is how long a rise in outside memory must last before it counts.
	leastWindow = 250 * time.Millisecond
	// outsideSamples keys are looked at every sampleEvery, where their sizes matter.
	outsideSamples = 128
	sampleEvery    = 5 * time.Second
)

// least is the least of the figures of the last one or two leastWindow.
type least struct {
	before, now int64
	since       time.Time
}

func (w *least) observe(at time.Time, figure int64) int64 {
	switch {
	case w.since.IsZero():
		*w = least{figure, figure, at}
	case at.Sub(w.since) > leastWindow:
		*w = least{w.now, figure, at}
	default:
		w.now = min(w.now, figure)
	}
	return min(w.before, w.now)
}

// outside estimates what the backend has beside the apps' keys. Buffers come and go, and
// INFO and the ledger are of slightly different moments: neither may evict anything.
type outside struct {
	bytes, keys, expiring least
	since                 time.Time
	// kept is share.Server.Kept. It is 0 until all apps have been measured.
	kept int64

	lastingSize int64 // see share.Info
	sampledAt   time.Time
}

// outsideScript gives the name, the TTL and the size of some random keys of a database.
const outsideScript = `#!lua flags=no-writes,allow-cross-slot-keys
if ARGV[1] ~= '0' then redis.call('select', ARGV[1]) end
local found = {}
for i = 1, ARGV[2] + 0 do
  local key = redis.call('randomkey')
  local size = key and redis.pcall('memory', 'usage', key)
  if type(size) == 'number' then found[#found + 1] = {string.sub(key, 1, 512), redis.pcall('pttl', key), size} end
end
return found`

// sampleOutside learns how large the outside keys without a TTL are, on a backend that can evict only the others.
func (l *leader) sampleOutside(fields map[string]string) error {
	o := &l.outside
	if !strings.HasPrefix(l.info.Policy, "volatile-") || l.partial() || time.Since(o.sampledAt) < sampleEvery {
		return nil
	}
	o.sampledAt = time.Now()
	var databases []string
	l.request = l.request[:0]
	for name, field := range fields {
		if db, ok := strings.CutPrefix(name, "db"); ok {
			keys, _ := share.KeyCounts(field)
			l.request = resp.AppendCommand(l.request, "EVAL", outsideScript, "0", db, strconv.FormatInt(outsideSamples*keys/max(l.info.Keys, 1), 10))
			databases = append(databases, db)
		}
	}
	var bytes, count int64
	err := l.conn.Pipeline(l.request, len(databases), func(frame []byte) { // A refusal leaves the size unknown.
		for _, key := range resp.Decode(frame).Elems {
			a, _, _, _ := l.owner([]byte(key.Elems[0].Text))
			ours := databases[0] == "0" && (a != nil || strings.HasPrefix(key.Elems[0].Text, keyspace.Reserved+":"))
			if !ours && key.Elems[1].Int() == -1 {
				bytes += int64(key.Elems[2].Int()) + share.KeyOverhead
				count++
			}
		}
		databases = databases[1:]
	})
	o.lastingSize = 0
	if count >= outsideSamples/8 {
		o.lastingSize = bytes / count
	}
	return err
}
