package gateway_test

import (
	"bytes"
	"fmt"
	"io"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/sublet/sublet/internal/cacheentry"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/telemetry/counter"
	"github.com/sublet/sublet/test/harness/gatewaytest"
	"github.com/sublet/sublet/test/harness/redistest"
)

// A cacheWorld has one thread, whose hits it can count.
type cacheWorld struct {
	*world

	counters *counter.Registry
}

func newCacheWorld(t *testing.T, backend *redistest.Server, changes ...func(*setup)) cacheWorld {
	t.Helper()
	counters := new(counter.Registry)
	return cacheWorld{newWorld(t, backend, append(changes, func(s *setup) { s.Counters = counters })...), counters}
}

func eachCacheWorld(t *testing.T, test func(t *testing.T, w cacheWorld), changes ...func(*setup)) {
	t.Helper()
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) {
		test(t, newCacheWorld(t, redistest.Start(t, f, "--enable-debug-command", "yes"), changes...))
	})
}

func everyKeyHot(s *setup) { s.ReadCache.MinReads = 1 }

func (w cacheWorld) hits() (sum uint64) {
	for _, app := range w.counters.Apps() {
		sum += app.ReadCacheHits.Load()
	}
	return sum
}

// isHit reports whether the cache answers a command.
func (w cacheWorld) isHit(c *redistest.Client, line, want string) bool {
	w.t.Helper()
	before := w.hits()
	c.Want(line, want)
	return w.hits() > before
}

func (w cacheWorld) warm(c *redistest.Client, line, want string) {
	w.t.Helper()
	redistest.Eventually(w.t, "a hit for "+line[:min(len(line), 40)], func() bool {
		for range 50 {
			if w.isHit(c, line, want) {
				return true
			}
		}
		return false
	})
}

func TestACachedReadSeesEveryKindOfChange(t *testing.T) {
	eachCacheWorld(t, func(_ *testing.T, w cacheWorld) {
		c := w.login("prod.auth")
		w.direct.Want("DEBUG SET-ACTIVE-EXPIRE 0", "+OK")
		for _, change := range []struct{ line, want string }{
			{"SET prod:auth:k new", `"new"`},
			{"APPEND prod:auth:k er", `"older"`},
			{"DEL prod:auth:k", "nil"},
			{"RENAME prod:auth:k elsewhere", "nil"},
			{"MOVE prod:auth:k 2", "nil"},
			{"PEXPIREAT prod:auth:k 1", "nil"},
			{"SWAPDB 0 1", "nil"},
			{"FLUSHDB ASYNC", "nil"},
			{"FLUSHALL", "nil"},
		} {
			c.Want("SET k old", "+OK")
			w.warm(c, "GET k", `"old"`)
			w.direct.Do(strings.Fields(change.line)...)
			c.Want("GET k", change.want)
		}
		c.Want("SET k old PX 3000", "+OK")
		ends := time.Now().Add(3001 * time.Millisecond)
		for time.Now().Before(ends) { // No change is announced, as nothing removes the key.
			c.Do("GET", "k")
		}
		c.Want("GET k", "nil")
	}, everyKeyHot)
}

func TestHitsAndMissesKeepTheirOrderAndProtocol(t *testing.T) {
	eachCacheWorld(t, func(t *testing.T, w cacheWorld) {
		large := strings.Repeat("_\r\n", 100_000)
		for _, c := range []*redistest.Client{w.login("prod.auth"), w.login3("prod.shop")} {
			c.Do("MSET", "a", "1", "b", "2", "large", large)
			c.Want("RPUSH list x", ":1")
			w.warm(c, "MGET a b", `["1" "2"]`)
			null := "$-1\r\n"
			if c.Do("GET", "missing").Kind == '_' {
				null = "_\r\n"
			}
			c.Write(commands("GET a", "GET missing", "MGET missing large list a", "GET list", "MGET b a", "SET a 3", "GET a"))
			want := "$1\r\n1\r\n" + null + "*4\r\n" + null + "$300000\r\n" + large + "\r\n" + null + "$1\r\n1\r\n" +
				"-WRONGTYPE Operation against a key holding the wrong kind of value\r\n*2\r\n$1\r\n2\r\n$1\r\n1\r\n+OK\r\n$1\r\n3\r\n"
			got := make([]byte, len(want))
			if _, err := io.ReadFull(c.Conn, got); err != nil || string(got) != want {
				t.Fatalf("%v: got %q", err, bytes.ReplaceAll(got, []byte(large), []byte("...")))
			}
		}
	}, everyKeyHot)
}

func TestAnOutdatedHitDoesNotSeeTheClientsLaterWrite(t *testing.T) {
	eachCacheWorld(t, func(t *testing.T, w cacheWorld) {
		c := w.login("prod.auth")
		c.Want("SET k old", "+OK")
		w.warm(c, "GET k", `"old"`)
		w.direct.Write(commands("MULTI", "DEBUG SLEEP 0.2", "SET prod:auth:k other", "EXEC"))
		time.Sleep(50 * time.Millisecond) // The hit is then found before its invalidation has come.
		c.Write(commands("GET k", "GET missing", "SET k mine", "SET missing mine"))
		if got := c.Receive().Text; got != "other" && got != "old" {
			t.Errorf("got %q", got)
		}
		c.Expect("nil")
	}, everyKeyHot)
}

func TestEachGetOfARunIsCheckedAndCounted(t *testing.T) {
	eachCacheWorld(t, func(t *testing.T, w cacheWorld) {
		c := w.login("prod.billing")
		for _, key := range []string{"t:a:k", "t:b:k", "plans:k"} {
			c.Do("SET", key, key)
			w.warm(c, "GET "+key, `"`+key+`"`)
		}
		a := w.login("prod.billing.a")
		before := number(a, "keyspace_hits")
		pipeline(t, c, "GET t:a:k", `"t:a:k"`, "GET t:a:k", `"t:a:k"`, "GET t:b:k", `"t:b:k"`, "GET t:b:k", `"t:b:k"`,
			"GET k", "-NOPERM...", "GET plans:k", `"plans:k"`, "GET t:a:k", `"t:a:k"`, "GET t:a:none", "nil", "GET t:a:k", `"t:a:k"`)
		if hits := number(a, "keyspace_hits") - before; hits != 4 {
			t.Errorf("the tenant has %d hits", hits)
		}

		w.direct.Write(commands("MULTI", "DEBUG SLEEP 0.2", "DEL prod:billing:t:a:k", "RPUSH prod:billing:t:a:k x", "EXEC"))
		time.Sleep(50 * time.Millisecond) // The run is then found before its invalidation has come.
		a.Write(strings.Repeat(commands("GET k"), 100))
		for changed, i := false, 0; i < 100; i++ {
			reply := a.Receive()
			if changed && !reply.IsError() {
				t.Fatalf("reply %d is %s, after a newer one", i, reply)
			}
			changed = reply.IsError()
		}
		a.Want("PING", "+PONG")
	}, everyKeyHot)
}

func TestTheShieldAndTheLibraryReadFromTheCache(t *testing.T) {
	eachCacheWorld(t, func(_ *testing.T, w cacheWorld) {
		c := w.login("prod.billing")
		c.Want("SET t:a:invoice:1 v EX 1000", "+OK")
		w.warm(c, "GET t:a:invoice:1", `"v"`)
		c.Want("MSET t:a:entry v t:a:epoch e", "+OK")
		w.warm(c, "MGET t:a:entry t:a:epoch t:a:"+cacheentry.FastReadStem+"1:1", `["v" "e" nil]`)
		w.login("prod.billing.b").Want("GET entry", "nil")
	}, shielding(time.Second))
}

func TestHitsCountAsUseAndCostTheBackendLittle(t *testing.T) {
	t.Parallel()
	w := newCacheWorld(t, redistest.Start(t, redistest.Default(t)))
	c := w.login("prod.auth")
	c.Want("SET k v", "+OK")
	w.warm(c, "GET k", `"v"`)
	before, reads := number(w.direct, "total_commands_processed"), 0
	for start := time.Now(); time.Since(start) < 4*time.Second || reads < 10_000; reads += 50 {
		c.Write(strings.Repeat(commands("GET k"), 50))
		for range 50 {
			c.Expect(`"v"`)
		}
	}
	if idle := w.direct.Do("OBJECT", "IDLETIME", "prod:auth:k").Int(); idle > 3 {
		t.Errorf("the key seems to have been idle for %d s", idle)
	}
	if sent := number(w.direct, "total_commands_processed") - before; sent > reads/10 {
		t.Errorf("%d commands for %d reads", sent, reads)
	}
}

func TestANearlyFullBackendSeesHotKeysInUseManyTimesASecond(t *testing.T) {
	t.Parallel()
	backend := redistest.Start(t, redistest.Default(t), "--maxmemory", "16mb", "--maxmemory-policy", "allkeys-lru")
	backend.Do("SETRANGE", "outside", "8000000", "x")
	w := newCacheWorld(t, backend)
	c := w.login("prod.auth")
	c.Want("SET k v", "+OK")
	w.warm(c, "GET k", `"v"`)
	redistest.Eventually(t, "three forwarded reads within a second", func() bool {
		forwarded := 0
		for start := time.Now(); time.Since(start) < 900*time.Millisecond; {
			if !w.isHit(c, "GET k", `"v"`) {
				forwarded++
			}
		}
		return forwarded >= 3 && forwarded <= 12
	})
}

func TestTheBackendTracksOnlyHotKeysThatExist(t *testing.T) {
	t.Parallel()
	w := newCacheWorld(t, redistest.Start(t, redistest.Default(t)))
	c := w.login("prod.auth")
	fill(c, "k", 2000)
	for i := range 2000 {
		pipeline(t, c, fmt.Sprint("GET k", i), `"v"`, "GET missing", "nil")
	}
	w.warm(c, "GET k0", `"v"`)
	if n := number(w.direct, "tracking_total_keys"); n != 1 {
		t.Errorf("the backend tracks %d keys", n)
	}
}

func TestTrackedNamesTakeLittleOfASmallBackend(t *testing.T) {
	t.Parallel()
	w := newCacheWorld(t, redistest.Start(t, redistest.Default(t), "--maxmemory", "16mb"), everyKeyHot)
	c := w.login("prod.auth")
	fill(c, "k", 3000)
	for i := range 3000 {
		c.Want(fmt.Sprint("GET k", i), `"v"`)
	}
	if n := number(w.direct, "tracking_total_keys"); n == 0 || n > 16<<20/100/128 {
		t.Errorf("the backend tracks %d keys", n)
	}
	if !strings.Contains(w.Log(), "hot keys are not cached") {
		t.Error("the log does not say that the rest are not cached")
	}
	other := w.login("prod.shop")
	other.Want("SET k v", "+OK")
	w.warm(other, "GET k", `"v"`)
}

func TestTheCacheIsBoundedAndHasRoomForANewcomer(t *testing.T) {
	t.Parallel()
	const size, keys = 1 << 20, 200
	w := newCacheWorld(t, redistest.Start(t, redistest.Default(t)), everyKeyHot, func(s *setup) { s.ReadCache.Bytes = size })
	value := strings.Repeat("v", 10<<10)
	// cached returns how many of a login's keys are hits, once all have been read a few times.
	cached := func(login string, keys int) (n int) {
		c := w.login(login)
		for i := range keys {
			c.Do("SET", fmt.Sprint(i), value, "NX")
		}
		for range 3 {
			n = 0
			for i := range keys {
				if w.isHit(c, fmt.Sprint("GET ", i), `"`+value+`"`) {
					n++
				}
			}
		}
		return n
	}
	redistest.Eventually(t, "the cache to fill", func() bool { return cached("prod.billing.a", keys) > 30 })
	for _, login := range []string{"prod.billing.b", "prod.auth"} {
		redistest.Eventually(t, login+" to get its part", func() bool { return cached("prod.billing.a", keys) > 0 && cached(login, 20) == 20 })
	}
	if n := cached("prod.billing.a", keys); n*len(value) > size {
		t.Errorf("%d values are cached", n)
	}
}

func TestTheCacheIsOffWithoutTrackingOrWhenTurnedOff(t *testing.T) {
	t.Parallel()
	backend := redistest.Start(t, redistest.Default(t))
	w := newCacheWorld(t, backend, everyKeyHot)
	c := w.login("prod.auth")
	c.Want("SET k v", "+OK")
	w.warm(c, "GET k", `"v"`)
	w.Reload(func(s *setup) { s.ReadCache.Bytes = 0 })
	if w.isHit(c, "GET k", `"v"`) {
		t.Error("a hit with the cache off")
	}
	redistest.Eventually(t, "its connection to close", func() bool { return number(w.direct, "tracking_clients") == 0 })

	for _, denied := range []string{"-client|tracking", "-client|caching", "-getrange", "-pttl"} {
		w.direct.Want("ACL SETUSER default +@all "+denied, "+OK")
		w := newCacheWorld(t, backend, everyKeyHot)
		c := w.login("prod.auth")
		for range 300 {
			if w.isHit(c, "GET k", `"v"`) {
				t.Fatalf("a hit with %s", denied)
			}
		}
	}
}

// Its proxy may pass on a barrier's reply from one shard ahead of an invalidation from another.
func TestTheCacheIsOffOnRedisEnterprise(t *testing.T) {
	t.Parallel()
	_, addr := redistest.Hosts()["redis-cloud"].Start(t, redistest.Default(t))
	g := gatewaytest.Start(t, addr, gatewaytest.AllHot)
	c := g.Login(t, "prod.auth")
	c.Want("SET k v", "+OK")
	for range 300 {
		c.Want("GET k", `"v"`)
	}
	if hits := g.ReadCacheHits(); hits > 0 {
		t.Errorf("%d hits", hits)
	}
}

func TestACachedKeyFollowsItsSlot(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, redistest.Default(t), false)
	w := newCacheWorld(t, cluster.Nodes[0], everyKeyHot)
	c := w.login("prod.auth")
	c.Want("SET k old", "+OK")
	w.warm(c, "GET k", `"old"`)
	var stored string
	for _, node := range cluster.Primaries() {
		for _, key := range node.Do("KEYS", "*").Texts() {
			if !strings.HasPrefix(key, keyspace.Reserved) {
				stored = key
			}
		}
	}
	slot := w.direct.Do("CLUSTER", "KEYSLOT", stored).Int()
	cluster.Reshard(slot)
	cluster.Owner(slot).Do("SET", stored, "new")
	w.warm(c, "GET k", `"new"`)
}

func TestAHitAllocatesNothing(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the portable driver starts a goroutine for each write")
	}
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	w := newCacheWorld(t, redistest.Start(t, redistest.Default(t)))
	c := w.login("prod.billing")
	c.Want("SET t:a:k v", "+OK")
	w.warm(c, "GET t:a:k", `"v"`)
	request, reply, before := []byte(commands("GET t:a:k", "MGET t:a:k")), make([]byte, len("$1\r\nv\r\n*1\r\n$1\r\nv\r\n")), w.hits()
	allocations := testing.AllocsPerRun(3000, func() {
		_, _ = c.Conn.Write(request)
		_, _ = io.ReadFull(c.Conn, reply)
	})
	if hits := w.hits() - before; allocations != 0 || hits < 5000 {
		t.Errorf("%v allocations for %d hits", allocations, hits)
	}
}
