package differential

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/test/harness/redistest"
)

const databases = 16

// A store reads one client's data straight from a server, with no gateway in between.
type store struct {
	client *redistest.Client
	// prefix gives the start of the stored keys of a database. It is nil if the server is the client's own.
	prefix func(db int) string
	// scope is the part of the prefix that the client writes itself.
	scope string
}

// A place is where a client sees a key.
type place struct {
	db  int
	key string
}

// A record is all that can be read from one key: each reading command's name, and its reply.
type record map[string]resp.Value

func (s store) contents() map[place]record {
	contents := map[place]record{}
	for db := range databases {
		prefix := ""
		if s.prefix == nil {
			s.client.Do("SELECT", strconv.Itoa(db))
		} else {
			prefix = s.prefix(db)
		}
		for _, stored := range s.client.Do("KEYS", prefix+"*").Texts() {
			contents[place{db, s.scope + strings.TrimPrefix(stored, prefix)}] = s.read(stored)
		}
	}
	return contents
}

func (s store) read(key string) record {
	kind := s.client.Do("TYPE", key)
	words := map[string][]string{
		"string":    {"GET", key},
		"list":      {"LRANGE", key, "0", "-1"},
		"set":       {"SMEMBERS", key},
		"zset":      {"ZRANGE", key, "0", "-1", "WITHSCORES"},
		"hash":      {"HGETALL", key},
		"stream":    {"XINFO", "STREAM", key, "FULL", "COUNT", "0"},
		"array":     {"ARSCAN", key, "0", "1000000"},
		"vectorset": {"VRANGE", key, "-", "+"},
	}[kind.Text]
	if words == nil {
		panic("no command reads a key of type " + kind.String())
	}
	return record{"type": kind, "pexpiretime": s.client.Do("PEXPIRETIME", key), commandName(words): s.client.Do(words...)}
}

// compareContents checks that both stores hold the same keys, with the same values and lifetimes.
func (j *judge) compareContents(private, under store) {
	want, got := private.contents(), under.contents()
	for at, r := range got {
		if want[at] == nil {
			j.differ(fmt.Sprintf("key %q of database %d should not exist", at.key, at.db), resp.Value{Null: true}, r["type"])
		}
	}
	for at, r := range want {
		for _, name := range slices.Sorted(maps.Keys(r)) {
			if !agree(name, r[name], got[at][name]) {
				j.differ(fmt.Sprintf("stored %s of key %q in database %d", name, at.key, at.db), r[name], got[at][name])
				break
			}
		}
	}
}

func (s store) clustered() bool { return s.prefix != nil && strings.Contains(s.prefix(0), "{") }
