package tenants

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"strconv"
	"strings"

	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/peers/placement"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/hashslot"
)

// In format 1 an app has one hash on a backend, so that an eviction takes all of it or nothing:
//
//	t:<id>        a tenant's record
//	log:<number>  a random token, and the ids that one write changed; the last logLength are kept
//	head          the number and token of the last write
//
// A reader that finds its last tokens still in the log has missed only the writes after them.
// If it does not, the backend has lost data, or the reader is far behind, and it compares all.
const (
	recordStem = "t:"
	logStem    = "log:"
	headField  = "head"

	logLength = 4096
	// perCommand is how many fields one command reads or writes, which keeps it short.
	perCommand = 128
)

// Key returns the name of an app's hash. On a Cluster it lies with the placement records, which a
// gateway needs anyway, so that no further shard's failure keeps one from starting.
func Key(app keyspace.Name) string {
	return keyspace.Record("tenants", "1", "{"+keyspace.PlacementKey+"}", app.String())
}

// swapScript takes a token and logLength, and then for each tenant its id, the text that it should
// have, and the one to give it. It returns the head, and the texts that they have afterwards.
const swapScript = `#!lua flags=allow-oom
local reply, changed = {redis.call('hget', KEYS[1], '` + headField + `') or ''}, {}
for i = 3, #ARGV, 3 do
  local stored = redis.call('hget', KEYS[1], '` + recordStem + `' .. ARGV[i]) or ''
  if stored == ARGV[i + 1] and stored ~= ARGV[i + 2] then
    stored = ARGV[i + 2]
    redis.call('hset', KEYS[1], '` + recordStem + `' .. ARGV[i], stored)
    changed[#changed + 1] = ARGV[i]
  end
  reply[#reply + 1] = stored
end
if #changed > 0 then
  local number = (tonumber(string.match(reply[1], '^%d+') or '') or 0) + 1
  reply[1] = number .. ' ' .. ARGV[1]
  redis.call('hset', KEYS[1], '` + headField + `', reply[1], '` + logStem + `' .. number, ARGV[1] .. ' ' .. table.concat(changed, ' '))
  redis.call('hdel', KEYS[1], '` + logStem + `' .. (number - ARGV[2]))
end
return reply`

// A mark names one write. It is zero before the first.
type mark struct {
	number int
	token  string
}

func parseMark(head string) (m mark) {
	number, token, _ := strings.Cut(head, " ")
	m.number, _ = strconv.Atoi(number)
	m.token = token
	return m
}

// A reading is some tenants' records as a backend had them, with "" for none, and its last writes at the time.
type reading struct {
	texts map[string]string
	marks []mark
}

// A swap replaces a tenant's record, if that is still old.
type swap struct {
	tenant, old, next string
	version           int64 // the newest in next
}

// sortSwaps puts the newest last, since a gateway with damaged files takes the newest for proof of the rest.
func sortSwaps(swaps []swap) {
	slices.SortFunc(swaps, func(a, b swap) int { return cmp.Compare(a.version, b.version) })
}

// A link is a connection to the server that has the hashes, for one goroutine at a time.
type link struct {
	backend *upstream.Backend
	node    *upstream.Node
	conn    *client.Conn
}

// use runs job, and again on a new connection if an old one fails: the server may only have been restarted.
func (l *link) use(ctx context.Context, job func(*client.Conn) error) error {
	shape := l.backend.Shape()
	node := shape.Nodes[shape.Owner(hashslot.Of(keyspace.PlacementKey))]
	if l.conn != nil && l.node == node && job(l.conn) == nil {
		return nil
	}
	l.close()
	conn, err := node.Open(ctx)
	if err != nil {
		return err
	}
	l.node, l.conn = node, conn
	if err = job(conn); err != nil {
		l.close()
	}
	return err
}

func (l *link) close() {
	if l.conn != nil {
		l.conn.Close()
	}
	l.conn = nil
}

// readFields returns the values of some fields, and the head as each command found it.
func readFields(call placement.Caller, key, stem string, names []string) (values []string, marks []mark, err error) {
	for some := range slices.Chunk(names, 8*perCommand) {
		command := []string{"HMGET", key, headField}
		for _, name := range some {
			command = append(command, stem+name)
		}
		reply, err := call(command...)
		if err != nil {
			return nil, nil, err
		}
		texts := reply.Texts()
		values, marks = append(values, texts[1:]...), append(marks, parseMark(texts[0]))
	}
	return values, marks, nil
}

// readSince returns the records that have changed from the first of some marks up to head. It
// returns nil if the log cannot tell, or lacks any of the marks.
func readSince(call placement.Caller, key string, marks []mark, head mark) (*reading, error) {
	first := marks[0].number
	if head.number < first || head.number-first >= logLength {
		return nil, nil
	}
	var numbers []string
	for number := first; number <= head.number; number++ {
		numbers = append(numbers, strconv.Itoa(number))
	}
	entries, _, err := readFields(call, key, logStem, numbers)
	if err != nil {
		return nil, err
	}
	lost := func(m mark) bool {
		return m != mark{} && (m.number < first || m.number > head.number || !strings.HasPrefix(entries[m.number-first], m.token+" "))
	}
	if lost(head) || slices.ContainsFunc(marks, lost) || slices.Contains(entries[1:], "") {
		return nil, nil
	}
	var tenants []string
	for _, entry := range entries[1:] {
		_, ids, _ := strings.Cut(entry, " ")
		tenants = append(tenants, strings.Fields(ids)...)
	}
	texts, later, err := readFields(call, key, recordStem, tenants)
	if err != nil {
		return nil, err
	}
	found := &reading{texts: map[string]string{}, marks: append([]mark{head}, later...)}
	for i, tenant := range tenants {
		found.texts[tenant] = texts[i]
	}
	return found, nil
}

// readAll returns all records. head was read before.
func readAll(call placement.Caller, key string, head mark) (*reading, error) {
	found := &reading{texts: map[string]string{}, marks: []mark{head}}
	if head == (mark{}) {
		return found, nil
	}
	for cursor, more := "0", true; more; more = cursor != "0" {
		reply, err := call("HSCAN", key, cursor, "COUNT", strconv.Itoa(8*perCommand))
		if err != nil {
			return nil, err
		}
		for pairs := reply.Elems[1].Elems; len(pairs) > 1; pairs = pairs[2:] {
			if tenant, ok := strings.CutPrefix(pairs[0].Text, recordStem); ok {
				found.texts[tenant] = pairs[1].Text
			}
		}
		cursor = reply.Elems[0].Text
	}
	after, err := call("HGET", key, headField)
	found.marks = append(found.marks, parseMark(after.Text))
	return found, err
}

// write makes some swaps, and returns what those tenants have afterwards. A full backend takes them too.
func write(call placement.Caller, key string, swaps []swap) (*reading, error) {
	command := []string{"EVAL", swapScript, "1", key, rand.Text()[:12], strconv.Itoa(logLength)}
	for _, s := range swaps {
		command = append(command, s.tenant, s.old, s.next)
	}
	reply, err := call(command...)
	if err != nil {
		return nil, err
	}
	texts := reply.Texts()
	found := &reading{texts: map[string]string{}, marks: []mark{parseMark(texts[0])}}
	for i, s := range swaps {
		found.texts[s.tenant] = texts[i+1]
	}
	return found, nil
}
