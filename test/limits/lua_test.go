package limits

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/namespace/lua"
	"github.com/sublet/sublet/test/harness/gatewaytest"
	"github.com/sublet/sublet/test/harness/redistest"
)

// A luaWorld is a 64 MB backend on which prod.auth is limited to 4 MB, and prod.billing and its tenants to 8 MB.
type luaWorld struct {
	*gatewaytest.Gateway

	backend   *redistest.Server
	direct, a *client
}

func luaLimits() limits {
	return limits{"prod.auth": {Limits: strict(4 * mb)}, "prod.billing": {Limits: strict(8 * mb)}}
}

func eachLuaWorld(t *testing.T, test func(t *testing.T, w *luaWorld)) {
	t.Helper()
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) {
		backend := redistest.Start(t, f, "--maxmemory", "64mb", "--maxmemory-policy", "noeviction")
		w := &luaWorld{Gateway: start(t, backend, luaLimits()), backend: backend, direct: redistest.Dial(t, backend.Addr)}
		w.a = w.Login(t, "prod.auth")
		test(t, w)
	})
}

// numbered returns a script of about size bytes that returns i.
func numbered(i, size int) string {
	return fmt.Sprintf("redis.call('get', 'k') return %d --%s", i, strings.Repeat("x", size))
}

func digestOf(body string) string {
	digest := lua.Sum([]byte(body))
	return string(digest[:])
}

func wantNumber(t *testing.T, c *client, want int, command ...string) {
	t.Helper()
	if got := c.Do(command...); got.Kind != ':' || got.Int() != want {
		t.Fatalf("%s: got %s, want %d", command[0], got, want)
	}
}

func loadAndRun(t *testing.T, c *client, i, size, times int) {
	t.Helper()
	digest := digestOf(numbered(i, size))
	c.Send("SCRIPT", "LOAD", numbered(i, size))
	c.Expect(`"` + digest + `"`)
	for range times {
		wantNumber(t, c, i, "EVALSHA", digest, "0")
	}
}

func TestAReusedScriptIsCachedOnceForAllTenants(t *testing.T) {
	eachLuaWorld(t, func(t *testing.T, w *luaWorld) {
		before := number(w.direct, "used_memory_scripts")
		for i := range 20 {
			loadAndRun(t, w.Login(t, key("prod.billing.t", i)), 7, 100*kb, 10)
		}
		if grown := number(w.direct, "used_memory_scripts") - before; grown < 100*kb || grown > 150*kb {
			t.Fatalf("the backend's script cache grew by %d bytes", grown)
		}
	})
}

func TestScriptsAreAsInRedisHoweverTheyAreSent(t *testing.T) {
	eachLuaWorld(t, func(t *testing.T, w *luaWorld) {
		for _, body := range []string{
			"return {#KEYS, #ARGV, ARGV[#ARGV], ...}", "\nreturn redis.call('incrby', KEYS[1], 'x')", "error('up', 2)", "\nx x", "return '\x01A'",
			"return source", "return run", "return body", "return redis.call(ARGV[1], KEYS[1])", "return type(getmetatable({})) .. cjson['encode'](1)",
			"#!lua\n\nerror('mine')", "#!lua  'flags=no-writes,no-writes' flags=allow-oom flags=\r\nreturn redis.call('set', KEYS[1], 1)",
			"#!LUA\nreturn 1", "#!lua flags=none\nreturn 1", "#!lua flags=allow-oom,\nreturn 1", "#!lua name=x\nreturn 1", "#!lua 'x\nreturn 1",
		} {
			same := func(command ...string) {
				t.Helper()
				if got, want := w.a.Do(command...).String(), w.direct.Do(command...).String(); got != want {
					t.Errorf("%q\n%s\n got %s\nwant %s", body, command[0], got, want)
				}
			}
			for range 12 { // It earns a place on the way.
				same("MULTI")
				same("EVAL", body, "1", "k", "get")
				same("EVAL", body, "1", "k", "get")
				same("EVALSHA", digestOf(body), "1", "k", "get")
				same("EXEC")
				same("EVAL", body, "1", "k", "get")
				same("SCRIPT", "LOAD", body)
				same("EVALSHA", digestOf(body), "1", "k", "get")
			}
		}
	})
}

// A queue library adds jobs in bulk like this.
func TestATransactionSendsANewScriptOnlyAFewTimes(t *testing.T) {
	eachLuaWorld(t, func(t *testing.T, w *luaWorld) {
		const n = 500
		body, before := numbered(7, 50*kb), number(w.direct, "total_net_input_bytes")
		w.a.Want("MULTI", "+OK")
		w.a.Do("EVAL", body, "0")
		run(t, []*client{w.a}, n, 100, func(int) []string { return []string{"EVALSHA", digestOf(body), "0"} })
		if results := w.a.Do("EXEC"); len(results.Elems) != n+1 || results.Elems[n].Int() != 7 {
			t.Fatalf("got %.200s", results)
		}
		if sent := number(w.direct, "total_net_input_bytes") - before; sent > 2*mb {
			t.Fatalf("the backend was sent %d bytes", sent)
		}
	})
}

func TestALargeScriptDisplacesManySmallOnes(t *testing.T) {
	eachLuaWorld(t, func(t *testing.T, w *luaWorld) {
		run(t, []*client{w.a}, 400, 100, func(i int) []string { return []string{"SCRIPT", "LOAD", numbered(i, 2*kb)} })
		digest := w.a.Do("SCRIPT", "LOAD", numbered(-1, 900*kb)).Text
		wantNumber(t, start(t, w.backend, luaLimits()).Login(t, "prod.auth"), -1, "EVALSHA", digest, "0")
		if size := w.direct.Do("HGET", "sublet:scripts:1:{prod.auth}:loaded", "bytes").Int(); size > mb {
			t.Fatalf("the record holds %d bytes", size)
		}
	})
}

func TestScriptsWorkOnAFullBackend(t *testing.T) {
	eachLuaWorld(t, func(t *testing.T, w *luaWorld) {
		loadAndRun(t, w.a, 1, 0, 1)
		w.direct.Want("CONFIG SET maxmemory 1", "+OK")
		loadAndRun(t, w.a, 2, 0, 20)
		wantNumber(t, w.a, 3, "EVAL", numbered(3, 0), "0")
		w.direct.Want("CONFIG SET maxmemory 64mb", "+OK")
		other := start(t, w.backend, luaLimits()).Login(t, "prod.auth")
		redistest.Eventually(t, "the script to be stored after all", func() bool {
			wantNumber(t, w.a, 2, "EVALSHA", digestOf(numbered(2, 0)), "0")
			return other.Do("EVALSHA", digestOf(numbered(2, 0)), "0").Int() == 2
		})
	})
}

func TestLibrariesAreBoundedByMemory(t *testing.T) {
	eachLuaWorld(t, func(t *testing.T, w *luaWorld) {
		library := func(i int) string {
			return fmt.Sprintf("#!lua name=l%d\nredis.register_function('f%[1]d', function() %s\nend)", i, numbered(i, 50*kb))
		}
		fill := func(login func(i int) *client) (loaded int) {
			for i := range 100 {
				if reply := login(i).Do("FUNCTION", "LOAD", library(i)); !reply.IsError() {
					loaded++
				} else if !strings.HasPrefix(reply.Text, "OOM this namespace's libraries") {
					t.Fatal(reply)
				}
			}
			return loaded
		}
		loaded := fill(func(int) *client { return w.a })
		if size := number(w.direct, "used_memory_functions"); loaded < 5 || size > 2*mb {
			t.Fatalf("%d libraries take %d bytes", loaded, size)
		}
		w.a.Send("FUNCTION", "LOAD", "REPLACE", library(0))
		w.a.Expect(`"l0"`)
		w.a.Want("FUNCTION FLUSH", "+OK")
		if again := fill(func(int) *client { return w.a }); again != loaded {
			t.Fatalf("%d libraries fit after a flush, and %d before", again, loaded)
		}
		w.a.Want("FUNCTION FLUSH", "+OK")

		loaded = fill(func(i int) *client { return w.Login(t, key("prod.billing.t", i)) })
		if size := number(w.direct, "used_memory_functions"); loaded < 15 || size > 4*mb {
			t.Fatalf("%d tenants' libraries take %d bytes", loaded, size)
		}
		late := w.Login(t, "prod.billing.late")
		for i := range loaded {
			w.direct.Want(fmt.Sprintf("FUNCTION DELETE sublet1_prod_2ebilling_2et%d__l%[1]d", i), "+OK")
		}
		redistest.Eventually(t, "what others have deleted to be room again", func() bool { return !late.Do("FUNCTION", "LOAD", library(0)).IsError() })
	})
}

func TestWithoutLoadstringTheScriptCacheIsStillBounded(t *testing.T) {
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) {
		backend := redistest.Start(t, f, "--maxmemory", "64mb")
		addr := redistest.Relay(t, backend.Addr, func(sent []byte) bool {
			copy(sent, bytes.ReplaceAll(sent, []byte("loadstring("), []byte("notpresent(")))
			return true
		})
		g, direct := gatewaytest.Start(t, addr, with(nil)), redistest.Dial(t, backend.Addr)
		a := g.Login(t, "prod.auth")
		loadAndRun(t, a, 0, 0, 2)
		oom := run(t, []*client{a}, 200, 10, func(i int) []string { return []string{"EVAL", numbered(i, 50*kb), "0"} })
		if size := number(direct, "used_memory_scripts"); oom == 0 || oom > 180 || size > 3*mb {
			t.Fatalf("%d scripts were refused, and the rest take %d bytes", oom, size)
		}
		loadAndRun(t, a, 0, 0, 2)
		loadAndRun(t, g.Login(t, "prod.shop.x"), 1, 0, 2)
	})
}

func TestStoredScriptsCountAsUsageUntilTheyAreFlushed(t *testing.T) {
	eachLuaWorld(t, func(t *testing.T, w *luaWorld) {
		for i := range 5 {
			loadAndRun(t, w.a, i, 100*kb, 1)
		}
		redistest.Eventually(t, "the scripts to count", func() bool { return number(w.a, "used_memory") > 450*kb })
		w.a.Want("SCRIPT FLUSH", "+OK")
		redistest.Eventually(t, "the memory to come back", func() bool { return number(w.a, "used_memory") < 20*kb })
	})
}
