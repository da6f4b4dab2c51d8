// Package shield gives plain GET-then-SET code one loader on a miss, early
// refresh, and no stale fill. It makes the commands for that, and does no I/O.
//
// In format 1 a key that is being loaded has the hash sublet:shield:1:key:<key>:
//
//	c<id>:<span>  a connection's unfilled misses in one span of time: when the first
//	              began, and how many there are; past 256 such fields, the id is 0
//	since         when the lease was taken, by the connection in holder
//	refresh       set if that was early, with the old value still there
//	deleted       when the key was last deleted; loads that began before are doomed
//	seen          the times of the last delete and flush, as the last miss found them
//
// A flush does the same for all keys, in sublet:shield:1:flush:<login>, to which a
// pinned layout adds :{<tag>}. Times are the server's,
// in microseconds. Losing a record loses only the protection of the
// loads that are under way.
package shield

import (
	_ "embed"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/redis/glob"
	"github.com/sublet/sublet/internal/redis/resp"
)

// The bounds of Rule.MaxWait.
const (
	DefaultMaxWait = 2 * time.Second
	LongestMaxWait = time.Minute
)

// A Rule shields the keys that match a pattern, as a tenant sees them.
type Rule struct {
	Match   string
	MaxWait time.Duration
}

// Life is how long after a miss its fill is still watched for.
func (r *Rule) Life() time.Duration { return max(5*r.MaxWait, 10*time.Second) }

// Find returns the first rule that matches a key, or nil.
func Find(rules []Rule, key []byte) *Rule {
	for i := range rules {
		if glob.Match(rules[i].Match, string(key)) {
			return &rules[i]
		}
	}
	return nil
}

//go:embed shield.lua
var source string

//nolint:gochecknoglobals // Built once, and immutable.
var script = sync.OnceValue(func() string {
	var text strings.Builder
	for line := range strings.Lines(source) {
		code, _, _ := strings.Cut(line, "--")
		text.WriteString(strings.TrimSpace(code) + "\n")
	}
	return text.String()
})

// An Op is something that a connection does about a key.
type Op string

// The ops. Those of a reader are answered with the value, or with one of the results below.
const (
	Claim   Op = "claim"   // after a miss
	GiveUp  Op = "giveup"  // the same, but it waits no longer
	Refresh Op = "refresh" // takes the TTL that was seen; one that has grown needs no refresh
	Leave   Op = "leave"   // the holder has disconnected
	// Fill takes the client's command. It is answered with the microseconds since
	// the lease began, or -1 if the write was dropped, and the command's reply.
	Fill Op = "fill"
	// Drop is a Fill that is always dropped.
	Drop Op = "drop"
)

// The results for a reader.
const (
	Wait     = 0
	Leased   = 1
	Unleased = 2
)

// A Key is a shielded key.
type Key struct {
	Stored string
	Owner  keyspace.Space
	Rule   *Rule
}

// Record returns the name of a stored key's record. In a pinned layout, that is in the key's slot.
func Record(stored string) string { return recordStem + stored }

const (
	recordStem = keyspace.Reserved + ":shield:1:key:"
	// FlushMarkStem starts the names of all flush marks.
	FlushMarkStem = keyspace.Reserved + ":shield:1:flush:"
)

// KeyOf undoes Record.
func KeyOf(record string) (stored string, ok bool) { return strings.CutPrefix(record, recordStem) }

// OwnerOfMark returns the namespace that a flush mark names, in any layout.
func OwnerOfMark(mark string) (keyspace.Name, bool) {
	rest, ok := strings.CutPrefix(mark, FlushMarkStem)
	if !ok {
		return keyspace.Name{}, false
	}
	login, _, _ := strings.Cut(rest, ":")
	owner, err := keyspace.Parse(login)
	return owner, err == nil
}

// FlushMark returns the name of the record of a namespace's last flush.
func FlushMark(owner keyspace.Space) string {
	if owner.Layout == keyspace.Plain {
		return FlushMarkStem + owner.String()
	}
	return FlushMarkStem + owner.String() + ":{" + owner.Tag() + "}"
}

// Command returns the command by which a connection does something about the key.
func (k *Key) Command(op Op, connection int64, more ...[]byte) []byte {
	words := []string{
		"EVAL", script(), "3", k.Stored, Record(k.Stored), FlushMark(k.Owner), string(op), strconv.FormatInt(connection, 10),
		strconv.FormatInt(k.Rule.MaxWait.Microseconds(), 10), strconv.FormatInt(k.Rule.Life().Microseconds(), 10),
	}
	command := resp.AppendArray(nil, len(words)+len(more))
	for _, word := range words {
		command = resp.AppendBulk(command, word)
	}
	for _, word := range more {
		command = resp.AppendBulk(command, word)
	}
	return command
}

// These must work when memory is full, since deletes do.
const (
	stamp        = "#!lua flags=allow-oom\nlocal t = redis.call('time') local now = string.format('%d', t[1] * 1e6 + t[2]) "
	cancelScript = stamp + "for _, k in ipairs(KEYS) do if redis.call('exists', k) == 1 then redis.call('hset', k, 'deleted', now) end end"
	flushScript  = stamp + "redis.call('set', KEYS[1], now, 'px', ARGV[1])"
)

// Cancel returns the command that dooms the loads of some stored keys. It goes before their delete.
func Cancel(stored []string) []byte {
	words := []string{"EVAL", cancelScript, strconv.Itoa(len(stored))}
	for _, key := range stored {
		words = append(words, Record(key))
	}
	return resp.AppendCommand(nil, words...)
}

// CancelAll is Cancel for a flush.
func CancelAll(owner keyspace.Space) []byte {
	longest := (&Rule{MaxWait: LongestMaxWait}).Life()
	return resp.AppendCommand(nil, "EVAL", flushScript, "1", FlushMark(owner), strconv.FormatInt(longest.Milliseconds(), 10))
}
