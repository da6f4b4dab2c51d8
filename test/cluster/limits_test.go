package cluster

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/hashslot"
	"github.com/sublet/sublet/internal/telemetry/counter"
	"github.com/sublet/sublet/test/harness/gatewaytest"
	"github.com/sublet/sublet/test/harness/redistest"
)

const mb = 1 << 20

// flood writes keys of 10,000 bytes, and returns how many writes got OOM.
func (w *world) flood(c *redistest.Client, stem string, keys int) (refused int) {
	w.Helper()
	value := strings.Repeat("x", 10_000)
	for from := 0; from < keys; from += 20 {
		var lines []string
		for i := from; i < from+20; i++ {
			lines = append(lines, fmt.Sprint("SET ", stem, i, " ", value))
		}
		for _, reply := range pipeline(c, lines...) {
			if strings.HasPrefix(reply, "-OOM command not allowed when used memory > 'maxmemory'. The namespace") {
				refused++
			} else if reply != "+OK" {
				w.Fatal(reply)
			}
		}
	}
	return refused
}

// settlesAt waits until a login's keys, as the servers count them, take between two sizes.
func (w *world) settlesAt(c *redistest.Client, low, high int) {
	w.Helper()
	redistest.Eventually(w.T, fmt.Sprint("usage from ", low, " to ", high), func() bool {
		info := client.ParseInfo(c.Do("INFO").Text)
		keys := c.Do("DBSIZE").Int()
		return keys*10_000 >= low && keys*10_000 <= high && info["sublet_keys"] == fmt.Sprint(keys)
	})
}

func TestATenantsLimitFollowsItsSlot(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) {
		limits := func(s *gatewaytest.Setup) {
			s.Apps["prod.billing"].Tenants.Limits = settings.Limits{Memory: mb, Eviction: settings.AllKeys}
		}
		w := newWorld(t, f, false, nil, limits)
		second := w.startGateway(limits)
		a, pool := w.login("billing.a"), second.Login(t, "prod.billing")
		w.flood(a, "old", 300)
		w.settlesAt(a, mb*7/10, mb)
		w.Reshard(hashslot.Of("a"))
		built := `ledger built" backend=main node=` + w.Owner(hashslot.Of("a")).Addr + " "
		redistest.Eventually(t, "the keys to be found", func() bool { return strings.Count(w.gateway.Log()+second.Log(), built) > 1 })
		w.settlesAt(a, mb*7/10, mb)
		w.flood(pool, "t:a:new", 300)
		w.settlesAt(a, mb*7/10, mb)
		a.Want("KEYS old*", "[]")
	})
}

func TestAnAppsLimitSpansTheShards(t *testing.T) {
	w := start(t, func(s *gatewaytest.Setup) {
		s.Apps["prod.billing"].Limits = settings.Limits{Memory: 3 * mb, Eviction: settings.AllKeys}
		s.Apps["prod.auth"].Limits = settings.Limits{Memory: 3 * mb, Eviction: settings.NoEviction}
	})
	pool := w.login("billing")
	w.flood(pool, "t:a:", 600)
	w.settlesAt(pool, 2*mb, 3*mb)
	w.flood(pool, "t:b:", 40)
	w.flood(pool, "t:c:", 600)
	w.settlesAt(pool, 2*mb, 3*mb)
	w.settlesAt(w.login("billing.a"), mb*8/10, mb*3/2)
	w.login("billing.b").Want("DBSIZE", ":40")

	spread := w.login("auth")
	if w.flood(spread, "k", 600) == 0 {
		t.Error("no write was refused")
	}
	w.settlesAt(spread, 2*mb, 3*mb*11/10)
}

func TestAQuietTenantSurvivesAFloodOnItsShard(t *testing.T) {
	w := newWorld(t, flavorFor(t), false, []string{"--maxmemory", "24mb", "--maxmemory-policy", "allkeys-lru"})
	if w.Owner(hashslot.Of("shop")) != w.Owner(hashslot.Of("a")) {
		w.Open(hashslot.Of("a"), w.Owner(hashslot.Of("shop"))).Finish()
	}
	quiet := w.login("billing.a")
	w.flood(quiet, "k", 300)
	w.flood(w.login("shop"), "k", 5000)
	quiet.Want("DBSIZE", ":300")
}

func TestAMessageInATransactionIsChargedWhereItsSubscribersAre(t *testing.T) {
	w := newWorld(t, flavorFor(t), false, []string{"--maxmemory", "24mb", "--maxmemory-policy", "allkeys-lru"})
	for range 40 {
		w.login("auth").Do("SUBSCRIBE", "news")
	}
	c := w.login("auth")
	for _, key := range apart() {
		c.Want("MULTI", "+OK")
		c.Want("SET {"+key+"} v", "+QUEUED")
		c.Do("PUBLISH", "news", strings.Repeat("x", mb))
		if reply := c.Do("EXEC").Text; !strings.Contains(reply, "OOM") {
			t.Errorf("beside %s, 40 MB of messages got %q", key, reply)
		}
	}
}

func TestEachShardHasItsOwnBoundOnWhatIsInFlight(t *testing.T) {
	meters := new(counter.Registry)
	w := start(t, func(s *gatewaytest.Setup) { s.Counters = meters })
	w.login("shop").Want("SET k v", "+OK") // With a neighbour, the bound is 256.
	var clients []*redistest.Client
	for range 200 {
		clients = append(clients, w.login("billing"))
	}
	request := ""
	for _, tenant := range apart() {
		clients[0].Want("SET t:"+tenant+":k 0", "+OK")
		request += "INCR t:" + tenant + ":k\r\n"
	}
	for _, node := range w.Nodes {
		node.Freeze()
	}
	for _, c := range clients {
		c.Write(request)
	}
	for _, tenant := range apart() {
		sent := &meters.App(keyspace.Name{Env: "prod", App: "billing"}).Tenant([]byte(tenant)).Commands
		redistest.Eventually(t, "all to be sent", func() bool { return sent.Load() == 201 })
	}
	for _, node := range w.Nodes {
		node.Thaw()
	}
	for _, c := range clients {
		for range 3 {
			w.equal(c.Receive().IsError(), false)
		}
	}
}
