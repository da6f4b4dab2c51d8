package cluster

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sublet/sublet/internal/namespace/shield"
	"github.com/sublet/sublet/internal/redis/hashslot"
	"github.com/sublet/sublet/test/harness/gatewaytest"
	"github.com/sublet/sublet/test/harness/redistest"
)

// migrate begins to migrate the slot of a hash tag.
func (w *world) migrate(tag string) *redistest.Migration {
	return w.Open(hashslot.Of(tag), w.other(hashslot.Of(tag)))
}

// awaitBlocked waits until so many connections are blocked on the primaries.
func (w *world) awaitBlocked(want int) {
	w.Helper()
	redistest.Eventually(w.T, "clients to block", func() bool {
		n := 0
		for _, node := range w.Primaries() {
			n += strings.Count(node.Do("CLIENT", "LIST").Text, " flags=b")
		}
		return n == want
	})
}

func (w *world) setTimeout(d time.Duration) {
	w.gateway.Reload(func(s *gatewaytest.Setup) { s.BackendTimeout = d })
}

func shielding(maxWait time.Duration) func(*gatewaytest.Setup) {
	return func(s *gatewaytest.Setup) {
		s.Apps["prod.shop"].Shield = []shield.Rule{{Match: "page:*", MaxWait: maxWait}}
	}
}

func TestARequestOfAnySizeFollowsAsk(t *testing.T) {
	w := start(t)
	c := w.login("shop")
	w.migrate("shop")
	for size := 1; size <= 1<<20; size *= 2 {
		value := strings.Repeat("v", size)
		w.equal(fmt.Sprint(pipeline(c, "SET k "+value, "MULTI", "APPEND k "+value, "EXEC")), fmt.Sprintf("[+OK +OK +QUEUED [:%d]]", 2*size))
	}
}

func TestWatchSeesAKeyMadeOnTheImportingNode(t *testing.T) {
	w := start(t)
	c, rival := w.login("shop"), w.login("shop")
	c.Want("SET stock 1", "+OK")
	c.Want("WATCH lock", "+OK")
	w.migrate("shop")
	rival.Want("SET lock mine", "+OK")
	w.equal(pipeline(c, "MULTI", "DECR stock", "EXEC")[2], "nil")

	w.setTimeout(300 * time.Millisecond)
	c.Want("WATCH stock lock", "-...")
	w.setTimeout(redistest.Patience)
	w.equal(pipeline(c, "MULTI", "DECR stock", "EXEC")[2], "nil")
	w.equal(pipeline(c, "MULTI", "DECR stock", "EXEC")[2], "[:0]")
}

func TestABlockedCommandHoldsUpNoEarlierWrite(t *testing.T) {
	w := start(t)
	c, other := w.resp3("billing"), w.login("billing")
	c.Want("WATCH t:b:k", "+OK") // It now has connections of its own.
	w.migrate("a")
	c.Write("SET t:a:k v\r\nBLPOP t:b:queue 0\r\n")
	c.Expect("+OK")
	other.Want("RPUSH t:b:queue job", ":1")
	c.Expect(`["t:b:queue" "job"]`)
}

func TestABlockedClientFollowsHoweverLongItWaited(t *testing.T) {
	w := start(t)
	c, blocked := w.login("shop"), w.login("shop")
	blocked.Send("BLPOP", "queue", "0")
	w.awaitBlocked(1)
	w.Reshard(hashslot.Of("shop"))
	w.awaitBlocked(1)
	c.Want("BLPOP none 2", "nil")
	w.setTimeout(2 * time.Second)
	w.Reshard(hashslot.Of("shop"))
	c.Want("RPUSH queue job", ":1")
	blocked.Expect(`["queue" "job"]`)
}

func TestWaitEndsOnEveryShard(t *testing.T) {
	w := start(t)
	c, other := w.login("billing"), w.login("billing")
	id := c.Do("CLIENT", "ID").Text
	c.Send("WAIT", "1", "0")
	w.awaitBlocked(3)
	other.Want("CLIENT UNBLOCK "+id, ":1")
	c.Expect(":0")
	c.Send("WAIT", "1", "0")
	w.awaitBlocked(3)
	c.Close()
	w.awaitBlocked(0)
}

func TestASpreadScanFindsKeysThatMoveBehindIt(t *testing.T) {
	w := start(t)
	c := w.login("auth")
	for _, tag := range apart() {
		for i := range 20 {
			c.Want(fmt.Sprint("SET {", tag, "}", i, " v"), "+OK")
		}
	}
	first, moved := c.Do("SCAN", "0").Elems[1].Elems[0].Text[1:2], false
	seen := scanAll(c, "*", func() {
		for _, tag := range apart() {
			if !moved && tag != first {
				w.Open(hashslot.Of(tag), w.Owner(hashslot.Of(first))).Finish()
			}
		}
		if !moved {
			probe := w.resp3("auth") // Only once the gateway knows do the nodes seem steady.
			redistest.Eventually(t, "the gateway to know", func() bool {
				before := w.Owner(hashslot.Of(first)).Do("INFO", "commandstats").Text
				probe.Do("DBSIZE")
				return calls(w.Owner(hashslot.Of(first)).Do("INFO", "commandstats").Text, "scan")-calls(before, "scan") == 1
			})
		}
		moved = true
	})
	w.equal(len(seen), 60)
}

func calls(stats, command string) (n int) {
	_, rest, _ := strings.Cut(stats, "cmdstat_"+command+":calls=")
	_, _ = fmt.Sscanf(rest, "%d", &n)
	return n
}

func TestAPassFollowsAWriteThatHadToWait(t *testing.T) {
	w := start(t)
	c, slot := w.login("shop"), hashslot.Of("shop")
	node := w.Owner(slot)
	c.Want("SET k v", "+OK")
	node.Do("CLUSTER", "DELSLOTS", fmt.Sprint(slot))
	c.Write("SET new v\r\nFLUSHALL\r\n")
	redistest.Eventually(t, "a refusal", func() bool { return strings.Contains(node.Do("INFO", "errorstats").Text, "CLUSTERDOWN") })
	node.Do("CLUSTER", "ADDSLOTS", fmt.Sprint(slot))
	c.Expect("+OK")
	c.Expect("+OK")
	c.Want("EXISTS k new", ":0")
}

func TestSortReadsAllItsKeys(t *testing.T) {
	flavors, _ := redistest.Flavors()
	w := newWorld(t, flavors[len(flavors)-1], false, nil)
	c, queued := w.login("shop"), w.login("shop")
	c.Want("RPUSH ids 1", ":1")
	if c.Do("SORT", "ids", "GET", "name:*").IsError() {
		t.Skip("this server has no SORT with patterns on a Cluster")
	}
	m := w.migrate("shop")
	c.Want("SET name:1 ada", "+OK")
	c.Send("SORT", "ids", "GET", "name:*")
	queued.Write("MULTI\r\nSORT ids GET name:*\r\nEXEC\r\n")
	queued.Expect("+OK")
	queued.Expect("+QUEUED")
	w.login("shop").Want("LLEN ids", ":1")
	m.Finish()
	c.Expect(`["ada"]`)
	queued.Expect(`[["ada"]]`)
}

func TestADeleteThatCannotCancelItsLoadsFails(t *testing.T) {
	w := start(t, shielding(redistest.Patience))
	loader, writer := w.login("shop"), w.login("shop")
	loader.Want("GET page:1", "nil")
	m := w.migrate("shop")
	for m.Step(100) {
		continue
	}
	w.setTimeout(300 * time.Millisecond)
	writer.Want("DEL page:1", "-...")
	w.equal(pipeline(writer, "MULTI", "DEL page:1", "EXEC")[2][0], byte('-'))
	writer.Want("FLUSHALL", "-...")
}

func TestAMissOutlivesItsLogin(t *testing.T) {
	w := start(t, shielding(time.Second))
	loader, waiter := w.login("shop"), w.login("shop")
	loader.Want("GET page:1", "nil")
	node := w.Owner(hashslot.Of("shop"))
	before := calls(node.Do("INFO", "commandstats").Text, "eval")
	waiter.Send("GET", "page:1")
	redistest.Eventually(t, "a poll", func() bool { return calls(node.Do("INFO", "commandstats").Text, "eval") > before })
	m := w.migrate("shop")
	waiter.Expect("nil")
	waiter.Want("RESET", "+RESET")
	m.Finish()
	loader.Want("BLPOP none 0.2", "nil") // The waiter's last question is answered meanwhile.
	loader.Want("SET page:1 v", "+OK")
}

func TestRepliesThatWaitTheirTurnCount(t *testing.T) {
	w := start(t, func(s *gatewaytest.Setup) { s.BufferLimit = 8 << 20 })
	c := w.login("billing")
	c.Want("SET t:a:k v", "+OK")
	c.Want("SET t:b:big "+strings.Repeat("v", 1<<20), "+OK")
	w.migrate("a")
	c.Write("MGET t:a:k t:a:none\r\nMGET" + strings.Repeat(" t:b:big", 32) + "\r\n")
	w.equal(c.Closed(), true)
}

func TestAQueuedScriptStaysWithItsTenant(t *testing.T) {
	side := redistest.Start(t, flavorFor(t))
	w := start(t, withSide(side), func(s *gatewaytest.Setup) { s.Apps["prod.shop"].Spread = true })
	c := w.login("shop")
	w.equal(pipeline(c, "MULTI", "SET plans:k v", "EVAL redis.call('set','t:a:k','v') 0", "EXEC")[3][:3], "-EX")
	w.equal(pipeline(c, "MULTI", "EVAL redis.call('set','t:a:k','v') 0", "EXEC")[2], "[nil]")
	w.equal(side.Do("EXISTS", "prod:shop:t:a:k").Int(), 0)
}
