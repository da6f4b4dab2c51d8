package limits

import (
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/test/harness/gatewaytest"
	"github.com/sublet/sublet/test/harness/redistest"
)

// crowd returns a gateway whose backend of 32 MB evicts, with a cache at its share, and what checks that a queue beside it has lost nothing.
func crowd(t *testing.T, f redistest.Flavor) (g *gatewaytest.Gateway, unharmed func(by string)) {
	backend := redistest.Start(t, f, "--maxmemory", "32mb", "--maxmemory-policy", "allkeys-lru")
	g = start(t, backend, limits{"prod.billing": {Limits: strict(0)}})
	queue, direct := g.Login(t, "prod.billing.q"), redistest.Dial(t, backend.Addr)
	write(t, queue, "k", 2500)
	refill(t, g)
	return g, func(by string) {
		t.Helper()
		if left, evicted := count(queue, "k", 2500), number(direct, "evicted_keys"); left < 2500 || evicted > 0 {
			t.Fatalf("after %s, %d of the neighbour's keys are left, and the backend has evicted %d", by, left, evicted)
		}
	}
}

func refill(t *testing.T, g *gatewaytest.Gateway) {
	value := strings.Repeat("v", 8000)
	run(t, []*client{g.Login(t, "prod.auth")}, 4000, 20, func(i int) []string { return []string{"SET", key("cache", i), value} })
}

func TestRepliesEvictNoNeighbour(t *testing.T) {
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) {
		t.Parallel()
		g, unharmed := crowd(t, f)
		var readers []*client
		for range 60 {
			readers = append(readers, g.Login(t, "prod.auth"))
		}
		a, value := readers[0], strings.Repeat("v", 250*kb)
		a.Do("SET", "string", value)
		a.Do("HSET", "hash", "a", value)
		a.Do("RPUSH", "list", value, "small")
		a.Want("LRANGE list 1 1", `["small"]`)
		for _, lines := range [][]string{
			{"GET string"}, {"MGET absent string"}, {"HGETALL hash"}, {"LRANGE list 0 -1"},
			{"EVAL return(redis.call('get',KEYS[1])) 1 string"}, {"MULTI", "GET string", "EXEC"},
		} {
			var raw []byte
			for _, line := range lines {
				raw = resp.AppendCommand(raw, strings.Fields(line)...)
			}
			for _, c := range readers {
				c.Write(string(raw))
			}
			for _, c := range readers {
				var reply resp.Value
				for range lines {
					reply = c.Receive()
				}
				if len(reply.String()) < len(value) {
					t.Fatalf("%s got %s", lines, reply)
				}
			}
			unharmed(lines[0])
		}
	})
}

func TestALargeValueGetsItsRoomFirstOrIsRefused(t *testing.T) {
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) {
		t.Parallel()
		g, unharmed := crowd(t, f)
		a, fits, huge := g.Login(t, "prod.auth"), strings.Repeat("v", 6*mb), strings.Repeat("v", 15*mb)
		for _, command := range [][]string{{"SET", "huge", huge}, {"RPUSH", "huge", huge}, {"ECHO", huge}} {
			a.Send(command...)
			a.Expect("-OOM...")
			unharmed(command[0])
		}
		a.Send("SET", "large", fits)
		a.Expect("+OK")
		unharmed("a large SET")

		small := strings.Repeat("v", 8000)
		for i := range 30 { // The cache fills up again round it.
			run(t, []*client{a}, 100, 20, func(j int) []string { return []string{"SET", key("more", 100*i+j), small} })
			a.Want("STRLEN large", key(":", len(fits)))
		}
		if got := a.Do("GET", "large"); got.Text != fits {
			t.Fatalf("GET gave %.100s", got)
		}
		unharmed("a large GET")
	})
}

func TestAMessageForManyEvictsNoNeighbour(t *testing.T) {
	t.Parallel()
	g, unharmed := crowd(t, redistest.Default(t))
	var listeners []*client
	for range 40 {
		c := g.Login(t, "prod.auth")
		c.Want("SUBSCRIBE news", `["subscribe" "news" :1]`)
		listeners = append(listeners, c)
	}
	a := g.Login(t, "prod.auth")
	a.Send("PUBLISH", "news", strings.Repeat("v", 250*kb))
	a.Expect(":40")
	for _, c := range listeners {
		c.Expect(`["message" "news" "v...`)
	}
	unharmed("PUBLISH")
}

func TestManySmallElementsFitASmallLimit(t *testing.T) {
	t.Parallel()
	g := start(t, redistest.Start(t, redistest.Default(t)), limits{"prod.auth": {Limits: strict(mb)}, "prod.shop": {Limits: strict(mb)}})
	push := []string{"RPUSH", "numbers"}
	for i := range 40_000 {
		push = append(push, key("", i))
	}
	for _, login := range []string{"prod.auth", "prod.shop.a"} {
		c := g.Login(t, login)
		c.Send(push...)
		c.Expect(":40000")
		c.Send("SET", "k", strings.Repeat("v", mb+kb))
		c.Expect("-OOM...")
	}
}

func TestOneReadOfManyKeysEvictsNoNeighbour(t *testing.T) {
	t.Parallel()
	g, unharmed := crowd(t, redistest.Default(t))
	a, value, mget := g.Login(t, "prod.auth"), strings.Repeat("v", 8000), []string{"MGET"}
	for i := range 900 {
		mget = append(mget, key("cache", 3100+i))
	}
	if got := a.Do(mget...); len(got.Elems) != 900 || got.Elems[899].Text != value {
		t.Fatalf("MGET gave %.100s", got)
	}
	unharmed("MGET")
	refill(t, g)
	a.Want("MULTI", "+OK")
	run(t, []*client{a}, 900, 100, func(i int) []string { return []string{"GET", mget[1+i]} })
	if got := a.Do("EXEC"); len(got.Elems) != 900 || got.Elems[899].Text != value {
		t.Fatalf("EXEC gave %.100s", got)
	}
	unharmed("a transaction")

	within := g.Login(t, "prod.shop.a")
	run(t, []*client{within}, 900, 20, func(i int) []string { return []string{"SET", mget[1+i], value} })
	refill(t, g)
	if got := within.Do(mget...); len(got.Elems) != 900 || got.Elems[0].Text != value {
		t.Fatalf("an app within its share got %.100s", got)
	}
	unharmed("another app's MGET")
}

func TestAKeyThatIsNoLongerLargeNeedsNoRoom(t *testing.T) {
	t.Parallel()
	g, _ := crowd(t, redistest.Default(t))
	a := g.Login(t, "prod.auth")
	a.Want("SET k small", "+OK")
	a.Send("SET", "k", strings.Repeat("v", 20*mb))
	a.Expect("-OOM...")
	a.Want("GET k", `"small"`)
}

func TestAFullAppCanDeleteManyKeysAtOnce(t *testing.T) {
	for _, policy := range []string{"noeviction", "volatile-lru"} {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			backend := redistest.Start(t, redistest.Default(t), "--maxmemory", "16mb", "--maxmemory-policy", policy)
			fill(t, redistest.Dial(t, backend.Addr), 85)
			a, stem := start(t, backend, nil).Login(t, "prod.auth"), strings.Repeat("k", 200)
			oom, del := write(t, a, stem, 3000), []string{"DEL"}
			for i := range 3000 {
				del = append(del, key(stem, i))
			}
			a.Send(del...)
			a.Expect(key(":", 3000-oom))
		})
	}
}
