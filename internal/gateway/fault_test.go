package gateway_test

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/test/harness/gatewaytest"
	"github.com/sublet/sublet/test/harness/redistest"
)

const notSent = "-ERR the backend cannot be reached; the command was not sent"

func awaitService(t *testing.T, c *redistest.Client) {
	t.Helper()
	redistest.Eventually(t, "service to return", func() bool { return c.Do("PING").String() == "+PONG" })
}

func TestBackendRestart(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		a, watcher, subscriber, blocked := w.login("prod.auth"), w.login("prod.auth"), w.login("prod.auth"), w.login("prod.auth")
		a.Want("PING", "+PONG")
		watcher.Want("WATCH k", "+OK")
		subscriber.Want("SUBSCRIBE c", `["subscribe" "c" :1]`)
		blocked.Send("BLPOP", "q", "0")
		w.awaitBlocked(1)

		w.backend.Kill()
		blocked.Expect("-ERR the connection to the backend was lost; the command may or may not have run")
		wantClosed(t, watcher)
		wantClosed(t, subscriber)
		redistest.Eventually(t, "the gateway to notice", func() bool { return w.Ready() != nil })
		pipeline(t, a, "INCR n", notSent, "CLIENT GETNAME", "nil", "KEYS *", notSent, "FLUSHALL", notSent, "SUBSCRIBE c d", notSent, "BLPOP q 0", notSent,
			"MULTI", "+OK", "INCR n", "+QUEUED", "EXEC", notSent)
		a.Write(strings.Repeat(commands("INCR n"), 20000))
		for range 20000 {
			a.Expect(notSent)
		}

		w.backend.Restart()
		awaitService(t, a)
		a.Want("INCR n", ":1")
		awaitService(t, blocked)
		redistest.Eventually(t, "readiness", func() bool { return w.Ready() == nil })
	})
}

func TestFrozenBackend(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		a, b, blocked := w.login("prod.auth"), w.login("prod.shop"), w.login("prod.auth")
		a.Want("SET k a", "+OK")
		b.Want("SET k b", "+OK")
		blocked.Send("BLPOP", "q", "0")
		w.awaitBlocked(1)

		w.backend.Freeze()
		w.Reload(func(s *setup) { s.BackendTimeout = 300 * time.Millisecond })
		a.Want("INCR n", "-ERR the backend did not answer in time; the command may or may not have run")
		b.Want("GET k", "-ERR the backend...")
		a.Want("INCR never", notSent)
		blocked.Expect("-ERR the backend did not answer in time...")

		w.Reload(func(s *setup) { s.BackendTimeout = redistest.Patience })
		w.backend.Thaw()
		awaitService(t, a)
		awaitService(t, b)
		b.Want("GET k", `"b"`)
		a.Want("GET never", "nil")
		if got := a.Do("GET", "n"); got.Int() > 1 {
			t.Fatalf("one INCR left %s", got)
		}
	}, func(s *setup) { s.BackendTimeout = 3 * time.Second })
}

func TestAClientThatLeavesTakesItsRepliesWithIt(t *testing.T) {
	eachWorld(t, func(_ *testing.T, w *world) {
		a, b, c := w.login("prod.auth"), w.login("prod.shop"), w.login("prod.shop")
		a.Want("SET k a", "+OK")
		b.Want("SET k b", "+OK")
		w.backend.Freeze()
		a.Write(commands("GET k", "GET k"))
		a.Close()
		b.Send("GET", "k")
		c.Send("GET", "k")
		w.backend.Thaw()
		b.Expect(`"b"`)
		c.Expect(`"b"`)
	})
}

// While its links are cut again and again, each client sees only its own replies,
// and no INCR runs twice.
func TestCutLinksMixNothingUp(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		const rounds, depth = 150, 10
		clients := []*redistest.Client{w.login("prod.auth"), w.login("prod.shop"), w.login3("prod.billing.a"), w.login("prod.billing.b")}
		for round := range rounds {
			tag := func(i, j int) string { return strconv.Itoa(round) + "." + strconv.Itoa(i) + "." + strconv.Itoa(j) }
			for i, c := range clients {
				var lines []string
				for j := range depth {
					lines = append(lines, "ECHO "+tag(i, j), "INCR "+tag(i, j))
				}
				c.Write(commands(lines...))
			}
			if round%3 == 0 {
				w.direct.Do("CLIENT", "KILL", "TYPE", "normal")
			}
			for i, c := range clients {
				for j := range depth {
					if echo, count := c.Receive(), c.Receive(); (echo.Text != tag(i, j) && !echo.IsError()) || (count.Text != "1" && !count.IsError()) {
						t.Fatalf("%s got %s and %s", tag(i, j), echo, count)
					}
				}
			}
		}
		for _, c := range clients {
			awaitService(t, c)
		}
	})
}

func TestBackendsThatCannotBeUsed(t *testing.T) {
	flavor := redistest.Default(t)
	for want, args := range map[string][]string{
		"Cluster node": {"--cluster-enabled", "yes", "--cluster-port", strings.Split(redistest.FreeAddr(t), ":")[1]},
		"NOAUTH":       {"--requirepass", "backend-secret"},
	} {
		g := gatewaytest.Start(t, redistest.Start(t, flavor, args...).Addr)
		g.Login(t, "prod.auth").Want("GET k", notSent)
		if err := g.Ready(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Ready says %v, want it to mention %s", err, want)
		}
	}
}

func TestAHostThatBlocksCommandAndConfig(t *testing.T) {
	backend := redistest.Start(t, redistest.Default(t))
	redistest.Dial(t, backend.Addr).Want("ACL SETUSER gateway on >pw ~* &* +@all -command -config -client", "+OK")
	w := newWorld(t, backend, func(s *setup) {
		s.Backends["main"] = client.Endpoint{Network: "tcp", Address: backend.Addr, Username: "gateway", Password: "pw"}
	})
	pipeline(t, w.login3("prod.auth"), "SET k v", "+OK", "CONFIG GET maxmemory-policy", `%["maxmemory-policy" "noeviction"]`)
	w.wantStored("prod:auth:k")
}

func TestDrain(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		idle, inTransaction, blocked := w.login("prod.auth"), w.login("prod.auth"), w.login("prod.auth")
		pipeline(t, inTransaction, "MULTI", "+OK", "SET k v", "+QUEUED")
		blocked.Send("BLPOP", "q", "0")
		w.awaitBlocked(1)
		var draining sync.WaitGroup
		defer draining.Wait()
		ctx, cancel := context.WithTimeout(t.Context(), redistest.Patience)
		defer cancel()
		draining.Go(func() { w.Shutdown(ctx) })

		wantClosed(t, idle)
		inTransaction.Want("EXEC", "[+OK]")
		wantClosed(t, inTransaction)
		blocked.Expect("nil")
		wantClosed(t, blocked)
		draining.Wait()
		if ctx.Err() != nil {
			t.Fatal("the drain did not end by itself")
		}
	})
}
