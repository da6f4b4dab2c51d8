package differential

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/redistest"
	"github.com/sublet/sublet/internal/resp"
)

const databases = 16

// A store reads one client's data straight from a server, with no gateway in between.
type store struct {
	client *redistest.Client
	// prefix gives the start of the stored keys of a database. It is nil if the server is the client's own.
	prefix func(db int) string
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
			contents[place{db, strings.TrimPrefix(stored, prefix)}] = s.read(stored)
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

// owns reports whether a stored key belongs to the client, or to the gateway itself.
func (s store) owns(key string) bool {
	for db := range databases {
		if strings.HasPrefix(key, s.prefix(db)) {
			return true
		}
	}
	return strings.HasPrefix(key, "sublet:")
}

// outside gives the value and lifetime of every other key of the backend.
func (s store) outside() map[string]string {
	keys := slices.DeleteFunc(s.client.Do("KEYS", "*").Texts(), s.owns)
	var calls []call
	for _, key := range keys {
		calls = append(calls, literal("DUMP", key), literal("PEXPIRETIME", key))
	}
	s.client.Write(encode(calls))
	others := map[string]string{}
	for _, key := range keys {
		others[key] = s.client.Receive().Text + s.client.Receive().Text
	}
	return others
}

// checkOutside checks that the rest of the backend is as it was.
func checkOutside(t *testing.T, before map[string]string, backend store) {
	after := backend.outside()
	for key, was := range before {
		if after[key] != was {
			t.Errorf("the neighbour's key %q changed from %q to %q", key, was, after[key])
		}
	}
	for key := range after {
		if _, known := before[key]; !known {
			t.Errorf("key %q appeared outside the namespace", key)
		}
	}
	if info := backend.client.Do("INFO", "keyspace").Text; strings.Count(info, "keys=") != 1 {
		t.Errorf("the backend uses a database other than 0:\n%s", info)
	}
}
