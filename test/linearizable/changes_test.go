package linearizable

import (
	"strings"
	"testing"

	"github.com/sublet/sublet/test/harness/gatewaytest"
	"github.com/sublet/sublet/test/harness/redistest"
)

// warm repeats a read until the cache answers it with what is wanted.
func warm(t *testing.T, g *gatewaytest.Gateway, c *redistest.Client, read, want string) {
	t.Helper()
	redistest.Eventually(t, "a hit for "+read, func() bool {
		before := g.ReadCacheHits()
		return c.Do(strings.Fields(read)...).String() == want && g.ReadCacheHits() > before
	})
}

// Each change is made directly, to a key that is cached with the value 1. @ is the app's prefix.
func TestRareWaysToChangeAKey(t *testing.T) {
	each(t, func(t *testing.T, f redistest.Flavor) {
		server := redistest.Start(t, f, "--enable-debug-command", "yes")
		g := gatewaytest.Start(t, server.Addr, gatewaytest.AllHot)
		direct := redistest.Dial(t, server.Addr)
		run := func(t *testing.T, lines string) {
			for line := range strings.SplitSeq(lines, ";") {
				if words := strings.Fields(strings.ReplaceAll(line, "@", app().stored)); len(words) > 0 && direct.Do(words...).IsError() {
					t.Fatalf("%s failed", line)
				}
			}
		}
		for _, c := range []struct{ name, before, change, want string }{
			{"a bit", "SET @k 1", "SETBIT @k 6 1", `"3"`},
			{"a copy", "MSET @k 1 other 2", "COPY other @k REPLACE", `"2"`},
			{"a stored result", "SET @k 1; RPUSH other 2", "SORT other STORE @k", wrongType + "..."},
			{"a time in the past", "SET @k 1", "GETEX @k PXAT 1", "nil"},
			{"a script that names no key", "SET @k 1", "EVAL redis.call('incr','@k') 0", `"2"`},
			{"eviction", "SET @k 1", "CONFIG SET maxmemory-policy allkeys-random maxmemory 1; PING; CONFIG SET maxmemory 0", "nil"},
			{"a swap and a flush of the other database", "SET @k 1", "SWAPDB 0 1; SELECT 1; FLUSHDB; SELECT 0", "nil"},
			{"a snapshot that is loaded", "SET @k 2; SAVE; SET @k 1", "DEBUG RELOAD NOSAVE", `"2"`},
		} {
			t.Run(c.name, func(t *testing.T) {
				run(t, "FLUSHALL;"+c.before)
				client := g.Login(t, app().login)
				warm(t, g, client, "GET k", `"1"`)
				run(t, c.change)
				client.Want("GET k", c.want)
			})
		}
	})
}

// A server that becomes a replica takes on all of its primary's keys at once.
func TestAServerThatTakesAnothersKeys(t *testing.T) {
	each(t, func(t *testing.T, f redistest.Flavor) {
		for _, load := range []string{"disabled", "swapdb"} {
			server, other := redistest.Start(t, f, "--repl-diskless-load", load), redistest.Start(t, f, "--repl-diskless-sync-delay", "0")
			server.Do("SET", app().stored+"k", "1")
			other.Do("SET", app().stored+"k", "2")
			g := gatewaytest.Start(t, server.Addr, gatewaytest.AllHot)
			c := g.Login(t, app().login)
			warm(t, g, c, "GET k", `"1"`)
			follow(server, other.Addr)
			redistest.Eventually(t, "the keys to arrive", func() bool { return server.Do("GET", app().stored+"k").Text == "2" })
			server.Do("REPLICAOF", "NO", "ONE")
			if got := c.Do("GET", "k"); !got.IsError() && got.Text != "2" {
				t.Errorf("with repl-diskless-load %s, GET gave %s", load, got)
			}
		}
	})
}
