//go:build unix

package binary_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sublet/sublet/test/harness/redistest"
)

// furnish writes a key of every type and state, and with large, one of each that goes in pieces.
func furnish(t *testing.T, c *redistest.Client, large bool) {
	t.Helper()
	all(t, c, "SET text v", "SET number 42 PXAT 4102444800123", "SETBIT bits 77 1", "PFADD uniques a b c", "GEOADD places 13.36 38.11 palermo",
		"RPUSH list a b a 7", "PEXPIREAT list 4102444800456", "SADD ints 1 2 3", "SADD words a b", "HSET hash f v g 1",
		"ZADD scores 0.1 a -inf b 1e300 c 3.0000000000000004 d", "SET {tagged}:key v",
		"XGROUP CREATE empty g $ MKSTREAM", "XADD drained 5-5 f v", "XTRIM drained MAXLEN 0")
	c.Do("SET", "bytes\x00\xff\r\n", "")
	all(t, c, numbered(600, "SADD table m#")...)
	furnishStream(t, c, "jobs", 9, "v")
	if !large {
		return
	}
	padding := strings.Repeat("x", 500)
	c.Do("SET", "large:text", strings.Repeat("0123456789", 150_000))
	for _, format := range []string{"RPUSH large:list #%s", "SADD large:set #%s", "HSET large:hash # %s", "ZADD large:scores #.5 #%s"} {
		all(t, c, numbered(2200, fmt.Sprintf(format, padding))...)
	}
	all(t, c, "PEXPIREAT large:hash 4102444800789")
	furnishStream(t, c, "large:jobs", 700, padding)
}

// furnishStream leaves entries pending that have been trimmed or deleted.
func furnishStream(t *testing.T, c *redistest.Client, key string, entries int, value string) {
	t.Helper()
	all(t, c, numbered(entries, "XADD "+key+" #-1 f "+value+" f #")...)
	for line := range strings.SplitSeq("XGROUP CREATE @ g 0;XGROUP CREATE @ late $;XGROUP CREATECONSUMER @ g idle;"+
		"XREADGROUP GROUP g ann COUNT 4 STREAMS @ >;XREADGROUP GROUP g bob COUNT 3 STREAMS @ >;XACK @ g 2-1;XCLAIM @ g bob 0 3-1 RETRYCOUNT 9;"+
		"XDEL @ 6-1;XTRIM @ MINID 2;XSETID @ 9000-0;PEXPIREAT @ 4102444800999", ";") {
		all(t, c, strings.ReplaceAll(line, "@", key))
	}
}

// contents describes each key in the client's database, in the same way on every server.
func contents(c *redistest.Client) map[string]string {
	found := map[string]string{}
	for _, key := range c.Do("KEYS", "*").Texts() {
		kind := c.Do("TYPE", key).Text
		var parts []string
		switch kind {
		case "string":
			parts = []string{c.Do("GET", key).Text}
		case "list":
			parts = c.Do("LRANGE", key, "0", "-1").Texts()
		case "set":
			parts = slices.Sorted(slices.Values(c.Do("SMEMBERS", key).Texts()))
		case "hash":
			for field := range slices.Chunk(c.Do("HGETALL", key).Texts(), 2) {
				parts = append(parts, field[0]+"="+field[1])
			}
			slices.Sort(parts)
		case "zset":
			for member := range slices.Chunk(c.Do("ZRANGE", key, "0", "-1", "WITHSCORES").Texts(), 2) {
				score, _ := strconv.ParseFloat(member[1], 64)
				parts = append(parts, fmt.Sprint(member[0], "=", score))
			}
		case "stream":
			parts = streamContents(c, key)
		}
		found[key] = fmt.Sprint(kind, c.Do("PEXPIRETIME", key), parts)
	}
	return found
}

func streamContents(c *redistest.Client, key string) (parts []string) {
	info := c.Do("XINFO", "STREAM", key, "FULL", "COUNT", "0")
	for _, field := range []string{"length", "last-generated-id", "max-deleted-entry-id", "entries-added"} {
		parts = append(parts, info.Field(field).String())
	}
	for _, g := range info.Field("groups").Elems {
		parts = append(parts, g.Field("name").Text, g.Field("last-delivered-id").Text, g.Field("entries-read").String())
		for _, pending := range g.Field("pending").Elems {
			parts = append(parts, pending.Elems[0].Text, pending.Elems[1].Text, pending.Elems[3].Text)
		}
		for _, consumer := range g.Field("consumers").Elems {
			parts = append(parts, consumer.Field("name").Text)
		}
	}
	return append(parts, info.Field("entries").String())
}

func sameContents(t *testing.T, got, want map[string]string) {
	t.Helper()
	equal(t, len(got), len(want))
	for key := range want {
		if got[key] != want[key] {
			t.Errorf("%q:\n got %.400s\nwant %.400s", key, got[key], want[key])
		}
	}
}

const greeter = "#!lua name=greeter\nredis.register_function('fetch', function(keys) return redis.call('get', keys[1]) end)"

// install loads a script and a function that both get a key, and returns the script's digest.
func install(c *redistest.Client) string {
	c.Send("FUNCTION", "LOAD", greeter)
	c.Expect(`"greeter"`)
	return c.Do("SCRIPT", "LOAD", "return redis.call('get', KEYS[1])").Text
}
