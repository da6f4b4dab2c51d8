//go:build !race

package limits

import (
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sublet/sublet/test/harness/gatewaytest"
	"github.com/sublet/sublet/test/harness/redistest"
)

// slowScan returns an address for a backend at which each step of a scan takes a while, and is counted.
func slowScan(t *testing.T, backend *redistest.Server, step time.Duration, steps *atomic.Int32) string {
	return redistest.Relay(t, backend.Addr, func(sent []byte) bool {
		if strings.Contains(string(sent[128:]), "SCAN") {
			time.Sleep(step)
			steps.Add(1)
		}
		return true
	})
}

func populate(direct *client, keys int, stem string, size int) {
	direct.Want("DEBUG POPULATE "+strconv.Itoa(keys)+" "+stem+" "+strconv.Itoa(size), "+OK")
}

func TestBulkWritesGoOnAndLimitsHoldWhileTheLedgerIsBuilt(t *testing.T) {
	t.Parallel()
	backend := redistest.Start(t, redistest.Default(t), "--enable-debug-command", "yes")
	direct := redistest.Dial(t, backend.Addr)
	populate(direct, 300_000, "outside", 1)
	write(t, direct, "prod:shop:t:full:k", 3800)
	apps := limits{"prod.auth": {Limits: strict(mb)}, "prod.billing": {Tenants: lru(mb)}, "prod.shop": {Tenants: strict(4 * mb)}}
	var steps atomic.Int32
	g := gatewaytest.Start(t, slowScan(t, backend, 10*time.Millisecond, &steps), with(apps))
	queue, cache, full := g.Login(t, "prod.auth"), g.Login(t, "prod.billing.a"), g.Login(t, "prod.shop.full")
	if oom := write(t, queue, "k", 800) + write(t, cache, "k", 5000); oom > 0 || held(direct, "prod:billing:*") > 3*mb/2 {
		t.Errorf("%d writes were refused, and the cache holds %d bytes", oom, held(direct, "prod:billing:*"))
	}
	if oom := write(t, queue, "more", 1000); oom < 700 {
		t.Errorf("only %d writes past the limit were refused", oom)
	}
	redistest.Eventually(t, "a quarter of the scan", func() bool { return steps.Load() > 75 })
	value := strings.Repeat("v", 1000)
	run(t, []*client{full}, 4000, 50, func(i int) []string { return []string{"SET", key("more", i), value} }, "TRYAGAIN")
	if size := held(direct, "prod:shop:*"); size > 5*mb {
		t.Errorf("a queue that was full when the gateway started holds %d bytes", size)
	}
}

func TestBulkAQuietTenantSurvivesAFloodWhileTheLedgerIsBuilt(t *testing.T) {
	t.Parallel()
	backend := redistest.Start(t, redistest.Default(t), "--maxmemory", "64mb", "--maxmemory-policy", "allkeys-lru", "--enable-debug-command", "yes")
	direct := redistest.Dial(t, backend.Addr)
	write(t, direct, "prod:billing:t:quiet:k", quietKeys)
	populate(direct, 150_000, "prod:auth:old", 200)
	g := gatewaytest.Start(t, slowScan(t, backend, 10*time.Millisecond, new(atomic.Int32)), with(nil))
	quiet, flooder := g.Login(t, "prod.billing.quiet"), g.Login(t, "prod.auth")
	value := strings.Repeat("v", 1000)
	var flood sync.WaitGroup
	flood.Go(func() {
		run(t, []*client{flooder}, 40_000, 100, func(i int) []string { return []string{"SET", key("k", i), value} }, "TRYAGAIN")
	})
	for i := 0; !strings.Contains(g.Log(), "memory ledger built"); i++ {
		quiet.Want("SET "+key("more", i%100)+" v", "+OK")
		time.Sleep(5 * time.Millisecond)
	}
	flood.Wait()
	if left, evicted := count(quiet, "k", quietKeys), number(direct, "evicted_keys"); left < quietKeys || evicted > 0 {
		t.Errorf("%d of %d quiet keys are left, and the backend evicted %d", left, quietKeys, evicted)
	}
}

func TestBulkADistantBackendFailsNoWrite(t *testing.T) {
	for name, maxmemory := range map[string]string{"with room": "1gb", "flooded": "32mb"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			backend := redistest.Start(t, redistest.Default(t), "--maxmemory", maxmemory, "--maxmemory-policy", "allkeys-lru")
			apps := limits{"prod.auth": {Limits: lru(512 * mb)}, "prod.billing": {Tenants: strict(mb)}}
			g := gatewaytest.Start(t, redistest.Distant(t, backend.Addr, 25*time.Millisecond), with(apps))
			var heavy []*client
			for range 50 {
				heavy = append(heavy, g.Login(t, "prod.auth"))
			}
			var done atomic.Bool
			var writing sync.WaitGroup
			writing.Go(func() {
				defer done.Store(true)
				value := strings.Repeat("v", 200)
				run(t, heavy, 3000, 100, func(i int) []string { return []string{"SET", key("k", i), value} })
			})
			app, tenants := g.Login(t, "prod.billing"), 0
			for ; !done.Load(); tenants++ {
				app.Want("SET "+key("t:", tenants)+":k v", "+OK")
				app.Want("EVAL return(redis.call('incr',KEYS[1])) 1 t:scripts:n", key(":", tenants+1))
			}
			writing.Wait()
			if evicted := number(redistest.Dial(t, backend.Addr), "evicted_keys"); evicted > 0 {
				t.Errorf("the backend evicted %d keys", evicted)
			}
		})
	}
}

// How long a command takes depends on the machine, so this checks how many elements any may look at.
func TestBulkAHugeCollectionIsMeasuredInSmallSteps(t *testing.T) {
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) {
		t.Parallel()
		backend := redistest.Start(t, f)
		direct, monitor := redistest.Dial(t, backend.Addr), redistest.Dial(t, backend.Addr)
		direct.Send("EVAL", `for i = 1, 100000 do
  redis.call('zadd', 'prod:shop:t:zset:k', i, 'member' .. i)
  redis.call('hset', 'prod:shop:t:hash:k', i, string.rep('v', i % 20000 == 0 and 900000 or 10))
  redis.call('sadd', 'prod:shop:t:set:k', string.rep('v', i % 97) .. i)
end
for i = 1, 12000 do redis.call('rpush', 'prod:shop:t:list:k', string.rep('v', i > 11950 and 200000 or 900)) end
for i = 1, 12000 do redis.call('xadd', 'prod:shop:t:stream:k', '*', 'f', string.rep('v', 900)) end`, "0")
		direct.Expect("nil")
		truth := map[string]int{}
		for _, kind := range []string{"zset", "hash", "set", "list", "stream"} {
			truth[kind] = held(direct, "prod:shop:t:"+kind+":*")
		}
		monitor.Want("MONITOR", "+OK")
		g := start(t, backend, limits{"prod.shop": {Tenants: strict(100 * mb)}})
		for kind, size := range truth {
			t.Log(kind)
			awaitUsage(t, g.Login(t, "prod.shop."+kind), func() int { return size })
		}
		direct.Want("ECHO done", `"done"`)
		for line := ""; !strings.Contains(line, `"done"`); {
			line = strings.ToLower(monitor.Receive().Text)
			words := strings.Fields(strings.ReplaceAll(line, `"`, ""))
			at := max(slices.Index(words, "samples"), slices.Index(words, "count"))
			if at < 0 || strings.Contains(line, `"eval"`) {
				continue
			}
			if n, _ := strconv.Atoi(words[at+1]); n == 0 || n > 10_000 {
				t.Fatalf("the gateway sent %s", line)
			}
		}
	})
}

func TestBulkScriptsCannotHideMemoryInAHugeCollection(t *testing.T) {
	t.Parallel()
	backend := smallBackend(t, redistest.Default(t), "noeviction")
	direct := redistest.Dial(t, backend.Addr)
	a := start(t, backend, limits{"prod.auth": {Limits: strict(12 * mb)}}).Login(t, "prod.auth")
	a.Do("EVAL", "for i = 1, 80000 do redis.call('zadd', KEYS[1], i, i) end", "1", "z")
	awaitUsage(t, a, func() int { return held(direct, "prod:auth:*") })
	oom := run(t, []*client{a}, 200, 10, func(i int) []string {
		return []string{"EVAL", "return redis.call('zadd', KEYS[1], 1e9, string.rep('x', 300000) .. ARGV[1])", "1", "z", key("", i)}
	})
	if size := held(direct, "prod:auth:*"); oom == 0 || size > 20*mb {
		t.Errorf("it holds %d bytes, after %d refusals", size, oom)
	}
}
