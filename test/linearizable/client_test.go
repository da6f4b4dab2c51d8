package linearizable

import (
	"io"
	"net"
	"strconv"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/test/harness/gatewaytest"
	"github.com/sublet/sublet/test/harness/proctest"
	"github.com/sublet/sublet/test/harness/redistest"
)

// Each pipeline changes the connection's state between reads of k, which is cached with the value 1. Then it hangs up.
func TestAConnectionsStateAmongHits(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, flavorFor(t))
	g := gatewaytest.Start(t, server.Addr, gatewaytest.AllHot)
	for name, c := range map[string]struct{ sent, want string }{
		"no change":      {"GET k; MGET k none; GET k", `$1 1 *2 $1 1 $-1 $1 1`},
		"one reply less": {"CLIENT REPLY SKIP; GET k; GET k; GET k", `$1 1 $1 1`},
		"QUIT":           {"GET k; QUIT; GET k", `$1 1 +OK`},
		"a database":     {"GET k; SELECT 1; GET k; SELECT 0; GET k", `$1 1 +OK $-1 +OK $1 1`},
		"a login":        {"GET k; AUTH prod.auth auth-password; GET k", `$1 1 +OK $-1`},
		"RESET":          {"GET k; RESET; GET k", `$1 1 +RESET -NOAUTH Authentication required.`},
		"no replies":     {"GET k; CLIENT REPLY SKIP; GET k; CLIENT REPLY OFF; GET k; CLIENT REPLY ON; GET k", `$1 1 +OK $1 1`},
		"a transaction":  {"GET k; MULTI; GET k; INCR k; GET k; EXEC; GET k", `$1 1 +OK +QUEUED +QUEUED +QUEUED *3 $1 1 :2 $1 2 $1 2`},
		"WATCH":          {"GET k; WATCH k; GET k; INCR k; GET k; MULTI; EXEC; GET k", `$1 1 +OK $1 1 :2 $1 2 +OK *-1 $1 2`},
		"a muted write":  {"GET k; CLIENT REPLY SKIP; INCR k; GET k", `$1 1 $1 2`},
		"a blocking pop": {"GET k; BLPOP none 0.01; GET k", `$1 1 *-1 $1 1`},
		"a flush":        {"GET k; FLUSHDB; GET k", `$1 1 +OK $-1`},
		"a subscription": {"GET k; SUBSCRIBE c; UNSUBSCRIBE c; GET k", `$1 1 *3 $9 subscribe $1 c :1 *3 $11 unsubscribe $1 c :0 $1 1`},
	} {
		t.Run(name, func(t *testing.T) {
			client := g.Login(t, app().login)
			client.Want("SET k 1", "+OK")
			warm(t, g, client, "GET k", `"1"`)
			client.Write(strings.ReplaceAll(c.sent, "; ", "\r\n") + "\r\n")
			if strings.Contains(c.sent, "BLPOP") { // It would not wait for a client that has hung up.
				client.Write("QUIT\r\n")
				c.want += " +OK"
			} else {
				proctest.Must(t, client.Conn.(*net.TCPConn).CloseWrite())
			}
			replies, err := io.ReadAll(client.Conn)
			proctest.Must(t, err)
			if got := strings.Join(strings.Fields(string(replies)), " "); got != c.want {
				t.Errorf("%s\n got %s\nwant %s", c.sent, got, c.want)
			}
		})
	}
}

func TestATrackingClientHearsOfACachedKey(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, flavorFor(t))
	g := gatewaytest.Start(t, server.Addr, gatewaytest.AllHot)
	for _, mode := range []string{"ON", "ON BCAST"} {
		writer, tracking := g.Login(t, app().login), g.Login(t, app().login)
		writer.Want("MSET first 1 k 1", "+OK")
		tracking.Want("HELLO 3", "%[...")
		warm(t, g, tracking, "MGET first k", `["1" "1"]`)
		tracking.Want("CLIENT TRACKING "+mode, "+OK")
		tracking.Write("GET first\r\nGET k\r\n")
		tracking.Expect(`"1"`)
		tracking.Expect(`"1"`)
		writer.Want("SET k 2", "+OK")
		tracking.Expect(`>["invalidate" ["k"]]`)
		tracking.Want("GET k", `"2"`)
	}
}

func TestRulesApplyToEachHit(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, flavorFor(t))
	g := gatewaytest.Start(t, server.Addr, gatewaytest.AllHot)
	c := g.Login(t, "prod.billing")
	for _, tenant := range []string{"a", "b", "c"} {
		c.Want("SET t:"+tenant+":k "+tenant, "+OK")
		warm(t, g, c, "GET t:"+tenant+":k", strconv.Quote(tenant))
	}
	g.Reload(func(s *gatewaytest.Setup) {
		s.Apps["prod.billing"].Tenants.Overrides = map[string]settings.Override{"c": {Disabled: true}}
	})
	c.Write("GET t:a:k\r\nGET t:b:k\r\nGET t:c:k\r\nGET t:a:k\r\nGET k\r\nGET t:a:k\r\nMGET t:a:k t:c:k\r\nGET t:a:k t:a:k\r\n")
	for _, want := range []string{`"a"`, `"b"`, "-NOPERM...", `"a"`, "-NOPERM...", `"a"`, "-NOPERM...", "-ERR wrong number..."} {
		c.Expect(want)
	}
}

// An event says that a write has happened, so a read that follows it must see that write.
func TestAReadAfterAnEvent(t *testing.T) {
	each(t, func(t *testing.T, f redistest.Flavor) {
		server := redistest.Start(t, f, "--notify-keyspace-events", "E$")
		g := gatewaytest.Start(t, server.Addr, gatewaytest.AllHot)
		direct, c := redistest.Dial(t, server.Addr), g.Login(t, app().login)
		c.Want("HELLO 3", "%[...")
		listener := g.Login(t, app().login)
		listener.Want("SUBSCRIBE __keyevent@0__:incrby", "[...")
		c.Want("SET k 0", "+OK")
		for n := range 50 {
			warm(t, g, c, "GET k", strconv.Quote(strconv.Itoa(n)))
			direct.Send("INCR", app().stored+"k")
			listener.Expect(`["message"...`)
			c.Want("GET k", strconv.Quote(strconv.Itoa(n+1)))
		}
	})
}

func TestEveryMissIsAnnounced(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, flavorFor(t), "--notify-keyspace-events", "Em")
	g := gatewaytest.Start(t, server.Addr, gatewaytest.AllHot)
	c, listener := g.Login(t, app().login), g.Login(t, app().login)
	listener.Want("SUBSCRIBE __keyevent@0__:keymiss", "[...")
	for range 20 {
		c.Want("GET none", "nil")
	}
	c.Want("GET last", "nil")
	misses := 0
	for listener.Receive().Elems[2].Text == "none" {
		misses++
	}
	if misses != 20 {
		t.Errorf("20 reads of an absent key gave %d events", misses)
	}
}
