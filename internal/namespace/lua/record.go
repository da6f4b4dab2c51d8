package lua

import (
	"cmp"
	"crypto/rand"
	"strconv"
	"strings"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/redis/resp"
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
	// fieldSize is about what a script takes in a record, beyond its body. sizeFunction has it too.
	fieldSize = 128
	// sizeFunction starts the scripts that answer with Sizes. KEYS is the Record.
	sizeFunction = `local function size(tier)
  local bytes = tonumber(redis.call('hget', tier, 'bytes')) or 0
  return bytes > 0 and bytes + 128 * redis.call('hlen', tier) or 0
end
`
	measureScript = "#!lua flags=no-writes\n" + sizeFunction + "return {size(KEYS[1]), size(KEYS[2]), 0}"
	// saveScript starts with a write that a full server refuses, so it then changes nothing. It
	// makes room first, and stops after so few victims that it never holds the server for long.
	saveScript = sizeFunction + `local tier, digest, body = KEYS[ARGV[1] + 1], ARGV[2], ARGV[3]
local most, room, tries = ARGV[4] + 3, ARGV[5] - #body, 0
redis.call('hsetnx', KEYS[2], 'born', ARGV[6])
while redis.call('hexists', tier, digest) == 0 and tries < 128 do
  if size(tier) <= room and redis.call('hlen', tier) < most then
    redis.call('hset', tier, digest, body)
    redis.call('hincrby', tier, 'bytes', #body)
  else
    local victim = redis.call('hrandfield', tier)
    if #victim == 40 then
      redis.call('hincrby', tier, 'bytes', 0 - redis.call('hstrlen', tier, victim))
      redis.call('hdel', tier, victim)
    end
    tries = tries + 1
  end
end
redis.call('expire', tier, ` + recordSeconds + `)
redis.call('expire', KEYS[2], ` + recordSeconds + `)
return {size(KEYS[1]), size(KEYS[2]), 1 - redis.call('hexists', tier, digest)}`
	// flushScript also does a bounded part of Lua's collection, since Redis 8 counts what runners have left behind.
	flushScript = `redis.call('unlink', KEYS[1], KEYS[2])
redis.call('hset', KEYS[2], 'flushed', ARGV[1])
redis.call('expire', KEYS[2], ` + recordSeconds + `)
for _ = 1, 2 do collectgarbage('step', 1024) end
return {ok = 'OK'}`
)

// Sizes are the bytes that each tier of a record takes.
type Sizes [2]int64

// ParseSizes reads the reply to Save or Measure. If unfinished, Save has only made some of the room that it needs.
func ParseSizes(frame []byte) (sizes Sizes, unfinished, ok bool) {
	reply := resp.Decode(frame).Elems
	if len(reply) != 3 {
		return sizes, false, false
	}
	return Sizes{int64(reply[0].Int()), int64(reply[1].Int())}, reply[2].Int() == 1, true
}

// RecordSize returns the bytes that the script takes in a record.
func (s *Script) RecordSize() int64 { return int64(len(s.Body) + fieldSize) }

// Measure returns the command that gives the record's Sizes.
func (r Record) Measure() []byte {
	return resp.AppendCommand(nil, "EVAL", measureScript, "2", r[Evaluated], r[Loaded])
}

// Save returns the command that adds a script, and evicts others so that its tier
// takes at most room bytes. That must be at least the script's RecordSize.
func (r Record) Save(use Use, room int64) []byte {
	count, bytes := use.Tier.bounds()
	return resp.AppendCommand(nil, "EVAL", saveScript, "2", r[Evaluated], r[Loaded], strconv.Itoa(int(use.Tier)),
		string(use.Digest[:]), use.Body, strconv.Itoa(count), strconv.FormatInt(min(room, int64(bytes))-fieldSize, 10), rand.Text())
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
