package gateway_test

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sublet/sublet/internal/namespace/lua"
	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/test/harness/gatewaytest"
	"github.com/sublet/sublet/test/harness/redistest"
)

// neighbourKeys take a pass of 30 steps.
const neighbourKeys = 30_000

// callsOf returns how often the backend has run a command, also in scripts.
func (w *world) callsOf(command string) (calls int) {
	_, _ = fmt.Sscanf(field(w.direct, "cmdstat_"+command), "calls=%d", &calls)
	return calls
}

// scanAll takes each page from the next of the clients in turn, and calls between after each.
func scanAll(between func(), clients ...*redistest.Client) (keys []string) {
	for i, cursor := 0, "0"; i == 0 || cursor != "0"; i++ {
		page := clients[i%len(clients)].Do("SCAN", cursor)
		cursor, keys = page.Elems[0].Text, append(keys, page.Elems[1].Texts()...)
		between()
	}
	slices.Sort(keys)
	return keys
}

func TestListingCostsOnlyTheNamespacesOwnKeys(t *testing.T) {
	t.Parallel()
	eachWorld(t, func(t *testing.T, w *world) {
		fill(w.direct, "prod:billing:t:big:", neighbourKeys)
		var tenants []*redistest.Client
		for i := range 20 {
			tenants = append(tenants, w.login("prod.billing.t"+strconv.Itoa(i)))
			fill(tenants[i], "k", 10)
		}
		for _, c := range tenants {
			c.Send("DBSIZE")
		}
		for _, c := range tenants {
			c.Expect(":10")
		}
		if steps := w.callsOf("scan"); steps > 2*neighbourKeys/1000 {
			t.Errorf("the first use took %d steps, which is more than one pass", steps)
		}

		w.direct.Want("CONFIG RESETSTAT", "+OK")
		c := tenants[0]
		c.Want("DBSIZE", ":10")
		c.Want("KEYS k1*", `["k1"]`)
		c.Want("SCAN 0 MATCH k2 TYPE string", `["0" ["k2"]]`)
		c.Want("RANDOMKEY", `"k...`)
		for _, sections := range [][]string{{"INFO"}, {"INFO", "keyspace"}} {
			if text := c.Do(sections...).Text; !strings.HasSuffix(text, "db0:keys=10,expires=0,avg_ttl=0\r\n") {
				t.Errorf("%s gave:\n%s", sections, text)
			}
		}
		c.Send("EVAL", "return #redis.call('SCAN', 0)[2] + #redis.call('keys', '*')", "0")
		c.Expect(":20")
		c.Send("EVAL", "local args, count = {'SCAN', 0}, nil count = 'DBSIZE' return #redis.call(unpack(args))[2] + redis.call(count)", "0")
		c.Expect(":20")
		wantExec(c, `[:10 ["k3"]]`, "DBSIZE", "KEYS k3")
		c.Want("FLUSHDB", "+OK")
		c.Want("FLUSHALL", "+OK")
		c.Want("DBSIZE", ":0")
		if walks, all := w.callsOf("scan")+w.callsOf("keys"), number(w.direct, "total_commands_processed"); walks > 0 || all > 500 {
			t.Errorf("they took %d commands, of which %d walk the keys", all, walks)
		}
		tenants[1].Want("DBSIZE", ":10")
	})
}

func wantExec(c *redistest.Client, want string, lines ...string) {
	c.Want("MULTI", "+OK")
	for _, line := range lines {
		c.Want(line, "+QUEUED")
	}
	c.Want("EXEC", want)
}

func TestListingSeesEveryAcknowledgedWrite(t *testing.T) {
	t.Parallel()
	eachWorld(t, func(t *testing.T, w *world) {
		c, other := w.login("prod.billing.acme"), gatewaytest.Start(t, w.backend.Addr).Login(t, "prod.billing.acme")
		size := 0
		grown := func() {
			t.Helper()
			size++
			c.Want("DBSIZE", ":"+strconv.Itoa(size))
		}
		c.Want("DBSIZE", ":0")
		for i := range 25 {
			n := strconv.Itoa(i)
			w.direct.Want("SET prod:billing:t:acme:direct"+n+" v", "+OK")
			grown()
			other.Want("XGROUP CREATE stream"+n+` g $ MKSTREAM`, "+OK")
			grown()
			other.Do("EVAL", "redis.call('set', 'made' .. ARGV[1], 1)", "0", n)
			grown()
			c.Write(commands("SET own"+n+" v", "DBSIZE"))
			c.Expect("+OK")
			size++
			c.Expect(":" + strconv.Itoa(size))
		}
		w.direct.Do("CLIENT", "KILL", "TYPE", "pubsub")
		w.direct.Want("SET prod:billing:t:acme:unheard v", "+OK")
		grown()
		w.direct.Want("DEL prod:billing:t:acme:unheard", ":1")
		c.Want("KEYS unh*", "[]")
		w.direct.Want("FLUSHALL", "+OK")
		w.direct.Want("SET prod:billing:t:acme:after v", "+OK")
		c.Want("KEYS *", `["after"]`)
	})
}

func TestAScanGoesOnThroughAnyGateway(t *testing.T) {
	t.Parallel()
	w := newWorld(t, redistest.Start(t, redistest.Default(t)))
	first, second := w.login("prod.shop"), gatewaytest.Start(t, w.backend.Addr).Login(t, "prod.shop")
	fill(first, "k", 6000)
	want, pages := sorted(first.Do("KEYS", "*")), 0
	got := scanAll(func() {
		pages++
		fill(first, "new"+strconv.Itoa(pages)+":", 300)
	}, first, second)
	got = slices.DeleteFunc(got, func(key string) bool { return strings.HasPrefix(key, "new") })
	if len(want) != 6000 || !slices.Equal(got, want) || pages < 3 {
		t.Errorf("%d pages gave %d of %d keys", pages, len(got), len(want))
	}

	want = sorted(first.Do("KEYS", "*"))
	unindexed := gatewaytest.Start(t, w.backend.Addr, func(s *setup) { s.NoIndex = true }).Login(t, "prod.shop")
	if got := slices.Compact(scanAll(func() {}, first, unindexed)); !slices.Equal(got, want) {
		t.Errorf("with a gateway that has no index, it gave %d of %d keys", len(got), len(want))
	}
}

func TestAPassStopsForAClientThatHasLeft(t *testing.T) {
	t.Parallel()
	for name, noIndex := range map[string]bool{"shared": false, "own": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			backend := redistest.Start(t, redistest.Default(t))
			w := &world{t: t, direct: redistest.Dial(t, backend.Addr)}
			fill(w.direct, "outside", 2*neighbourKeys)
			w.Gateway = gatewaytest.Start(t, redistest.Distant(t, backend.Addr, 100*time.Millisecond), func(s *setup) { s.NoIndex = noIndex })
			c := w.login("prod.billing.acme")
			c.Send("DBSIZE")
			if err := c.Conn.(*net.TCPConn).CloseWrite(); err != nil {
				t.Fatal(err)
			}
			c.Expect("-ERR the gateway has stopped looking...")
			steps := w.callsOf("scan")
			time.Sleep(500 * time.Millisecond)
			if more := w.callsOf("scan") - steps; more > 1 {
				t.Errorf("it took %d more steps", more)
			}
		})
	}
}

func TestTransactionsAndScriptsListKeys(t *testing.T) {
	t.Parallel()
	for name, noIndex := range map[string]bool{"index": false, "pass": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eachWorld(t, func(t *testing.T, w *world) {
				c, neighbour, app := w.login("prod.billing.acme"), w.login("prod.billing.bolt"), w.login("prod.billing")
				neighbour.Want("SET a v", "+OK")
				c.Want("SET a v EX 1000", "+OK")
				wantExec(c, `[+OK :2 ["b"] :1 ["0" ["b"]] "b"]`, "SET b v", "DBSIZE", "KEYS b", "DEL a", "SCAN 0", "RANDOMKEY")
				wantExec(c, `[+OK +OK "# Keyspace\r\ndb0:keys=1,expires=0,avg_ttl=0\r\ndb2:keys=1,expires=0,avg_ttl=0\r\n" +OK :0 +OK :1]`,
					"SELECT 2", "SET c v", "INFO keyspace", "FLUSHDB", "DBSIZE", "SELECT 0", "DBSIZE")
				wantExec(c, `[+OK ["undeclared"]]`, "EVAL return(redis.call('set','undeclared',1)) 0", "KEYS u*")
				c.Want("EVAL return(redis.call(unpack(ARGV))) 0 DBSIZE", ":2")
				c.Want("EVAL_RO return(redis.call('FLUSHDB')) 0", "-ERR Write commands are not allowed...")

				wantExec(app, `[+OK ["t:acme:d"]]`, "SET t:acme:d v", "KEYS t:acme:d*")
				wantExec(app, "[:4]", "DBSIZE")
				app.Want("EVAL return(redis.call('FLUSHDB')) 0", "-NOPERM...")
				app.Want("EVAL return(redis.call('KEYS','t:bolt:*')) 0 t:acme:", `["t:bolt:a"]`)
				app.Want("EVAL redis.call('KEYS','t:acme:*')return(redis.call('SET','plans:a',1)) 1 t:acme:d", "+OK")

				c.Want("EVAL return(redis.call('FLUSHALL')) 0", "+OK")
				if got := sorted(w.direct.Do("KEYS", "prod:*")); !slices.Equal(got, []string{"prod:billing:plans:a", "prod:billing:t:bolt:a"}) {
					t.Errorf("FLUSHALL has left %q", got)
				}
			}, func(s *setup) { s.NoIndex = noIndex })
		})
	}
}

func TestPastTheSizeOnlyWhatTheServerCanAnswerRuns(t *testing.T) {
	t.Parallel()
	w := newWorld(t, redistest.Start(t, redistest.Default(t)))
	c := w.login("prod.shop")
	fill(c, "k", lua.MaxNames)
	wantExec(c, "[:5000]", "DBSIZE")
	c.Want("SET more v", "+OK")
	wantExec(c, "-EXECABORT Transaction discarded because of: KEYS, DBSIZE, RANDOMKEY, FLUSHDB or FLUSHALL needs a namespace of at most 5,000 keys...",
		"DEL more", "DBSIZE")
	c.Want("EVAL return(redis.call('DBSIZE')) 0", "-NOPERM the 'dbsize' command needs a namespace of at most 5,000 keys...")
	c.Want("EVAL return#redis.call('KEYS','*') 0", ":5001")

	// A script's SCAN takes over from the index, and loses no key.
	page := c.Do("SCAN", "0")
	seen := map[string]bool{}
	for {
		for _, key := range page.Elems[1].Texts() {
			seen[key] = true
		}
		if page.Elems[0].Text == "0" {
			break
		}
		page = c.Do("EVAL", "return redis.call('SCAN', ARGV[1])", "0", page.Elems[0].Text)
	}
	if len(seen) != lua.MaxNames+1 {
		t.Errorf("the scan gave %d keys", len(seen))
	}
}

func TestScriptsThatCountKeysExcludeEachOther(t *testing.T) {
	t.Parallel()
	const acquire = "if #redis.call('KEYS', ARGV[1] .. ':*') > 0 then return 0 end redis.call('SET', ARGV[1] .. ':' .. ARGV[2], 1) return 1"
	w := newWorld(t, redistest.Start(t, redistest.Default(t)))
	other := gatewaytest.Start(t, w.backend.Addr)
	const locks = 50
	var all sync.WaitGroup
	for i, c := range []*redistest.Client{w.login("prod.shop"), w.login("prod.shop"), other.Login(t, "prod.shop"), other.Login(t, "prod.shop")} {
		all.Go(func() {
			for lock := range locks {
				c.Do("EVAL", acquire, "0", "lock"+strconv.Itoa(lock), strconv.Itoa(i))
			}
		})
	}
	all.Wait()
	w.login("prod.shop").Want("DBSIZE", ":"+strconv.Itoa(locks))
}

func TestTrackingIsTurnedOnInsideATransaction(t *testing.T) {
	t.Parallel()
	eachWorld(t, func(_ *testing.T, w *world) {
		c, writer := w.login3("prod.shop"), w.login("prod.shop")
		writer.Want("SET k v", "+OK")
		c.Want("WATCH k", "+OK")
		writer.Want("SET k v", "+OK")
		wantExec(c, resp.Decode(resp.RESP3.AppendNullArray(nil)).String(), "CLIENT TRACKING ON")
		c.Want("CLIENT GETREDIR", ":-1")

		wantExec(c, `[:-1 +OK "v" :0]`, "CLIENT GETREDIR", "CLIENT TRACKING ON", "GET k", "CLIENT GETREDIR")
		writer.Want("SET k w", "+OK")
		c.Expect(`>["invalidate" ["k"]]`)
		wantExec(c, "[-ERR syntax error +OK]", "CLIENT TRACKING MAYBE", "CLIENT TRACKING OFF")
		c.Want("CLIENT GETREDIR", ":-1")
	})
}
