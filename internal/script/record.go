package script

import (
	"cmp"
	"crypto/rand"
	"strconv"
	"strings"

	"github.com/sublet/sublet/internal/keyspace"
	"github.com/sublet/sublet/internal/resp"
)

// A Record is where the backend holds one namespace's scripts, so that every
// gateway can run them. In version 1 it is a hash for each tier,
//
//	sublet:scripts:1:{<login>}:evaluated
//	sublet:scripts:1:{<login>}:loaded
//
// or in a pinned layout with {<tag>}<login>, so that it lies in the namespace's slot,
// from digest to body, with the bodies' total size in the field "bytes". The
// second also holds the Stamp. Both expire a week after the last new script.
type Record [2]string

// RecordOf returns a namespace's record.
func RecordOf(space keyspace.Space) Record {
	login := "{" + space.String() + "}"
	if space.Layout != keyspace.Plain {
		login = "{" + space.Tag() + "}" + space.String()
	}
	return Record{RecordStem + login + ":evaluated", RecordStem + login + ":loaded"}
}

// RecordStem starts the keys of all records.
const RecordStem = keyspace.Reserved + ":scripts:1:"

// OwnerOfRecord returns the namespace that a record's key names, in any layout.
func OwnerOfRecord(stored string) (keyspace.Name, bool) {
	rest, ok := strings.CutPrefix(stored, RecordStem+"{")
	if !ok {
		return keyspace.Name{}, false
	}
	rest, _, _ = strings.Cut(rest, ":")
	tag, login, _ := strings.Cut(rest, "}")
	owner, err := keyspace.Parse(cmp.Or(login, tag))
	return owner, err == nil
}

// A Stamp tells a record that was flushed from one that was lost.
type Stamp struct {
	Flushed string // a random token, set by each SCRIPT FLUSH
	Born    string // one set by the first save
}

const (
	recordSeconds = "604800"
	saveScript    = `local tier, digest, body = KEYS[1], ARGV[1], ARGV[2]
redis.call('hsetnx', KEYS[2], 'born', ARGV[5])
if redis.call('hsetnx', tier, digest, body) == 1 then
  local bytes = redis.call('hincrby', tier, 'bytes', #body)
  for _ = 1, 20000 do
    if bytes <= ARGV[4] + 0 and redis.call('hlen', tier) <= ARGV[3] + 3 then break end
    local victim = redis.call('hrandfield', tier)
    if #victim == 40 and victim ~= digest then
      bytes = redis.call('hincrby', tier, 'bytes', 0 - redis.call('hstrlen', tier, victim))
      redis.call('hdel', tier, victim)
    end
  end
end
redis.call('expire', tier, ` + recordSeconds + `)
redis.call('expire', KEYS[2], ` + recordSeconds + `)`
	flushScript = `redis.call('unlink', KEYS[1], KEYS[2])
redis.call('hset', KEYS[2], 'flushed', ARGV[1])
redis.call('expire', KEYS[2], ` + recordSeconds + `)
return {ok = 'OK'}`
)

// Save returns the command that adds a script, and evicts others to make room.
func (r Record) Save(use Use) []byte {
	count, bytes := use.Tier.bounds()
	return resp.AppendCommand(nil, "EVAL", saveScript, "2", r[use.Tier], r[Loaded],
		string(use.Digest[:]), use.Body, strconv.Itoa(count), strconv.Itoa(bytes), rand.Text())
}

// Flush returns the command that empties the record, and the stamp that it leaves.
func (r Record) Flush() ([]byte, Stamp) {
	stamp := Stamp{Flushed: rand.Text()}
	return resp.AppendCommand(nil, "EVAL", flushScript, "2", r[Evaluated], r[Loaded], stamp.Flushed), stamp
}

// Read returns a command for each tier, Loaded first. Each is answered with the
// two fields of a Stamp, which only the first has, and then a body for each digest.
func (r Record) Read(digests []Digest) []byte {
	fields := []string{"HMGET", r[Loaded], "flushed", "born"}
	for _, digest := range digests {
		fields = append(fields, string(digest[:]))
	}
	commands := resp.AppendCommand(nil, fields...)
	fields[1] = r[Evaluated]
	return resp.AppendCommand(commands, fields...)
}
