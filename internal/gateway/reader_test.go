package gateway_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/test/harness/redistest"
)

// A clientCache keeps what it reads until it is told to drop it.
type clientCache struct {
	*redistest.Client

	values map[string]string
}

// reply returns the next reply, having obeyed the invalidations before it.
func (c *clientCache) reply() resp.Value {
	for {
		reply := c.Receive()
		if !strings.HasPrefix(reply.String(), `>["invalidate"`) {
			return reply
		}
		for _, key := range reply.Elems[1].Texts() {
			delete(c.values, key)
		}
	}
}

func TestACacheIsNeverStaleThoughReadsRaceWrites(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		writer := w.login("prod.billing.a")
		for _, mode := range []string{"", " NOLOOP"} {
			c := &clientCache{w.login3("prod.billing.a"), map[string]string{}}
			c.Want("CLIENT TRACKING ON"+mode, "+OK")
			for round := range 300 {
				value := fmt.Sprint(mode, round)
				if round%2 == 0 {
					writer.Send("SET", "k", value)
				}
				c.Write(commands("GET k", "GET k"))
				if round%2 == 1 {
					writer.Send("SET", "k", value)
				}
				for range 2 {
					c.values["k"] = c.reply().Text
				}
				writer.Expect("+OK")
				c.Send("PING")
				c.reply()
				if cached, ok := c.values["k"]; ok && cached != value {
					t.Fatalf("the cache holds %q after %q was written", cached, value)
				}
			}
		}
	})
}

func TestAClientHearsOfItsOwnWriteBeforeItsNextReply(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		c := w.login3("prod.auth")
		pipeline(t, c, "CLIENT TRACKING ON", "+OK", "GET k", "nil", "WATCH k", "+OK", "UNWATCH", "+OK")
		c.Write(commands("SET k v", "ECHO next"))
		for _, want := range []string{"+OK", invalidation(`["k"]`), `"next"`} {
			c.Expect(want)
		}
		c.Write(commands("MULTI", "GET k", "SET k w", "EXEC"))
		for _, want := range []string{"+OK", "+QUEUED", "+QUEUED", `["v" +OK]`, invalidation(`["k"]`)} {
			c.Expect(want)
		}
	})
}

func TestABlockedClientHearsOfChanges(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		c := w.login3("prod.auth")
		pipeline(t, c, "CLIENT TRACKING ON", "+OK", "GET k", "nil")
		c.Send("BLPOP", "queue", "0")
		w.awaitBlocked(1)
		w.login("prod.auth").Want("SET k v", "+OK")
		c.Expect(invalidation(`["k"]`))
	})
}

func TestCachingInsideATransaction(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		in, out := w.login3("prod.auth"), w.login3("prod.auth")
		pipeline(t, in, "CLIENT TRACKING ON OPTIN", "+OK", "MULTI", "+OK", "GET a", "+QUEUED", "CLIENT CACHING YES", "+QUEUED", "GET b", "+QUEUED",
			"EXEC", "[nil +OK nil]", "GET c", "nil")
		pipeline(t, out, "CLIENT TRACKING ON OPTOUT", "+OK", "MULTI", "+OK", "CLIENT CACHING NO", "+QUEUED", "EXEC", "[+OK]", "GET c", "nil")
		w.login("prod.auth").Want("MSET a v b v c v", "+OK")
		in.Expect(invalidation(`["b"]`))
		out.Expect(invalidation(`["c"]`))
		wantNoPush(in)
		w.wantNothingTracked()
	})
}

func (w *world) wantNothingTracked() {
	w.t.Helper()
	if n := number(w.direct, "tracking_total_keys"); n > 0 {
		w.t.Errorf("the backend tracks %d keys", n)
	}
}

func TestAScriptsUndeclaredReadsAreInvalidated(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		writer, neighbour := w.login("prod.billing.a"), w.login("prod.billing.b")
		for i, body := range []string{
			"return redis.call('get', ARGV[1])",
			"return redis.call('mget', KEYS[1], ARGV[1])[2]",
			"return redis.call('get', KEYS[1] .. 'x')",
			"KEYS[1] = ARGV[1] return redis.call('get', KEYS[1])",
			"local call = redis.call return call('get', ARGV[1])",
		} {
			c, declared := w.login3("prod.billing.a"), strconv.Itoa(i)
			pipeline(t, c, "CLIENT TRACKING ON", "+OK", "EVALSHA_RO "+load(writer, body)+" 1 "+declared+" "+declared+"x", "nil")
			neighbour.Want("SET theirs v", "+OK")
			writer.Want("SET "+declared+"x v", "+OK")
			c.Expect(invalidation(`["` + declared + `x"]`))
		}
		w.wantNothingTracked()
	})
}

func TestChangingNoLoopMissesNoInvalidation(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		c, writer := w.login3("prod.auth"), w.login("prod.auth")
		pipeline(t, c, "CLIENT TRACKING ON", "+OK", "GET k", "nil", "CLIENT TRACKING ON", "+OK")
		for _, mode := range []string{" NOLOOP", " NOLOOP", ""} {
			c.Want("CLIENT TRACKING ON"+mode, invalidation("nil"))
			c.Expect("+OK")
			pipeline(t, c, "GET k", "nil", "EXISTS read", ":0")
			writer.Want("MSET unread v read v", "+OK")
			c.Expect(invalidation(`["read"]`))
			writer.Want("DEL read", ":1")
			wantNoPush(c)
		}
	})
}

func TestLosingAFeedDisconnectsItsReaders(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		c := w.login3("prod.auth")
		pipeline(t, c, "CLIENT TRACKING ON", "+OK", "GET k", "nil")
		for line := range strings.Lines(w.direct.Do("CLIENT", "LIST").Text) {
			if strings.Contains(line, " flags=tB ") {
				w.direct.Want("CLIENT KILL ID "+strings.TrimPrefix(strings.Fields(line)[0], "id="), ":1")
			}
		}
		wantClosed(t, c)
	})
}
