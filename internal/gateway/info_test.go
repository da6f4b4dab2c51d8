package gateway_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/telemetry/counter"
	"github.com/sublet/sublet/test/harness/gatewaytest"
	"github.com/sublet/sublet/test/harness/redistest"
)

func TestInfoCountsALoginsCommandsAndErrors(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		c, neighbour := w.login("prod.billing.acme"), w.login("prod.billing.globex")
		neighbour.Want("INCR n", ":1")
		c.Want("SET k v", "+OK")
		for range 10 {
			pipeline(t, c, "GET k", `"v"`, "GET k", `"v"`, "GET k", `"v"`)
		}
		pipeline(t, c, "LPOP k", "-WRONGTYPE...", "SELECT 99", "-ERR...", "GET", "-ERR...")
		c.Do("EVAL", `return redis.error_reply('db9:keys=1 x')`, "0")
		text := c.Do("INFO", "all").Text
		stats := client.ParseInfo(text)
		for name, want := range map[string]int64{
			"cmdstat_get calls": 30, "cmdstat_get rejected_calls": 1, "cmdstat_get failed_calls": 0, "cmdstat_set calls": 1,
			"cmdstat_lpop failed_calls": 1, "cmdstat_select failed_calls": 1, "cmdstat_eval failed_calls": 1,
			"errorstat_WRONGTYPE count": 1, "errorstat_ERR count": 2, "db0 keys": 1,
		} {
			field, part, _ := strings.Cut(name, " ")
			if got := stats.Part(field, part); got != want {
				t.Errorf("%s is %d, want %d", name, got, want)
			}
		}
		if stats.Int("total_error_replies") != 4 || stats.Part("cmdstat_get", "usec") == 0 || strings.Contains(text, "incr") || strings.Contains(text, "db9") {
			t.Errorf("INFO is:\n%s", text)
		}
	}, gatewaytest.AllHot)
}

func TestInfoCountsBlockedClients(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		c, served, killed := w.login("prod.auth"), w.login("prod.auth"), w.login("prod.auth")
		served.Send("BLPOP", "a", "0")
		killed.Send("BLPOP", "b", "0")
		w.awaitBlocked(2)
		if own, neighbours := number(c, "blocked_clients"), number(w.login("prod.shop"), "blocked_clients"); own != 2 || neighbours != 0 {
			t.Fatalf("the login has %d blocked clients, and its neighbour %d", own, neighbours)
		}
		c.Want("RPUSH a x", ":1")
		served.Expect(`["a" "x"]`)
		c.Want("CLIENT KILL TYPE normal", ":2")
		if n := number(c, "blocked_clients"); n != 0 {
			t.Fatalf("%d are still blocked", n)
		}
	})
}

func TestPlainInfoHasTheKeysOfALargeNamespace(t *testing.T) {
	t.Parallel()
	w := newWorld(t, redistest.Start(t, redistest.Default(t)))
	c := w.login("prod.auth")
	fill(c, "k", 6000)
	pipeline(t, c, "SELECT 3", "+OK", "SET k v", "+OK")
	redistest.Eventually(t, "a count", func() bool { return field(c, "db0") == "keys=6000,expires=0,avg_ttl=0" })
	if got := field(w.login("prod.auth"), "db3"); got != "keys=1,expires=0,avg_ttl=0" {
		t.Errorf("a new client sees %q", got)
	}
	if got := field(w.login("prod.shop"), "db0"); got != "" {
		t.Errorf("a neighbour sees %q", got)
	}
}

func TestAnInfoOnConnectingLeavesALargeBackendAlone(t *testing.T) {
	t.Parallel()
	backend := redistest.Start(t, redistest.Default(t))
	fill(redistest.Dial(t, backend.Addr), "outside", 21_000)
	w := newWorld(t, backend)
	w.login("prod.auth").Want("SET k v", "+OK")
	c := w.login("prod.auth")
	if strings.Contains(c.Do("INFO").Text, "\ndb0:") || w.callsOf("scan") > 0 {
		t.Fatal("it has counted keys")
	}
	redistest.Eventually(t, "a later INFO to count", func() bool { return field(c, "db0") == "keys=1,expires=0,avg_ttl=0" })
}

func TestProbesGetHarmlessAnswers(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		w.direct.Want("ACL SETUSER neighbour on >s3cret", "+OK")
		c := w.login("prod.billing.acme")
		pipeline(t, c, "MODULE LIST", "[]", "LATENCY LATEST", "[]", "LATENCY RESET", ":0", "ACL LOG", "[]", "ACL LOG x", "-ERR...",
			"ACL USERS", `["prod.billing.acme"]`, "ACL LIST", `["user prod.billing.acme on ~* &* +@all -@admin"]`,
			"ACL GETUSER neighbour", "nil", "ACL GETUSER prod.billing.globex", "nil", "ACL GETUSER prod.billing.acme", `["flags" ["on"] "passwords" []...`,
			"MEMORY STATS", `["peak.allocated" :0...`, "LASTSAVE", w.direct.Do("LASTSAVE").String())
		if n := number(c, "refused_commands"); n != 0 {
			t.Errorf("%d commands were refused", n)
		}
		c.Send("EVAL", "return redis.call('memory', 'stats')", "0")
		c.Expect("-NOPERM...")
	})
}

func TestANamespaceHasAsManyDatabasesAsItsBackend(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) {
		t.Parallel()
		w := newWorld(t, redistest.Start(t, f, "--databases", "50"))
		c := w.login("prod.billing.acme")
		pipeline(t, c, "CONFIG GET databases", `["databases" "50"]`, "SELECT 50", "-ERR DB index...", "SELECT 30", "+OK", "SET k v", "+OK",
			"COPY k k DB 49", ":1", "COPY k k DB 50", "-ERR DB index...", "MOVE k 31", ":1", "DBSIZE", ":0")
		c.Send("EVAL", "redis.call('select', 31) return {redis.call('get', 'k'), redis.pcall('select', 50).err}", "0")
		c.Expect(`["v" "ERR DB index is out of range"]`)
		c.Want("INFO keyspace", `"# Keyspace\r\ndb31:keys=1,expires=0,avg_ttl=0\r\ndb49:keys=1,expires=0,avg_ttl=0\r\n"`)
		pipeline(t, w.login("prod.billing.globex"), "SELECT 49", "+OK", "GET k", "nil")
		w.direct.Want("EXISTS prod:billing@31:t:acme:k prod:billing@49:t:acme:k", ":2")
		c.Want("FLUSHALL", "+OK")
		w.direct.Want("KEYS prod:*", "[]")
	})
}

func TestClientsTurnEventsOnInTheGatewaysOwnBackend(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		const set = "CONFIG SET notify-keyspace-events "
		c, listener := w.login("prod.auth"), w.login("prod.auth")
		pipeline(t, c, set+"Egx", "+OK", "SET k v", "+OK")
		w.login("prod.shop").Want(set+"Kl", "+OK")
		listener.Want("SUBSCRIBE __keyevent@0__:del", `["subscribe" "__keyevent@0__:del" :1]`)
		c.Want("DEL k", ":1")
		listener.Expect(`["message" "__keyevent@0__:del" "k"]`)
	}, func(s *setup) { s.OwnsBackend = true })
}

func TestTenantsThatShareCountersSeeNoneOfThem(t *testing.T) {
	t.Parallel()
	w := newWorld(t, redistest.Start(t, redistest.Default(t)), func(s *setup) {
		app := s.Counters.App(s.Apps["prod.billing"].Name)
		for i := range counter.MaxTenants {
			app.Hold(strconv.Itoa(i))
		}
		app.Hold("neighbour").PeakMemory(987654321)
	})
	acme := w.login("prod.billing.acme")
	for _, reply := range []string{acme.Do("MEMORY", "STATS").String(), acme.Do("INFO", "memory").Text} {
		if !strings.Contains(reply, "peak") || strings.Contains(reply, "987654321") {
			t.Errorf("the tenant is given %s", reply)
		}
	}
}
