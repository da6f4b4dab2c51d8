package gateway_test

import (
	"strings"
	"testing"
	"time"

	"github.com/sublet/sublet/internal/gateway"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/test/harness/redistest"
)

func TestWaysToLogIn(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		for line, want := range map[string]string{
			"AUTH prod.auth auth-password":                        "+OK",
			"AUTH prod.auth:auth-password":                        "+OK",
			"AUTH default prod.auth:auth-password":                "+OK",
			"HELLO 3 AUTH prod.auth auth-password SETNAME n":      `%["server" ...`,
			"HELLO 2 AUTH default prod.auth:auth-password":        `["server" ...`,
			"AUTH prod.auth shop-password":                        "-WRONGPASS...",
			"AUTH auth-password":                                  "+OK",
			"AUTH auth-password prod.auth":                        "-WRONGPASS...",
			"AUTH prod.auth.x auth-password":                      "-WRONGPASS...",
			"AUTH prod.auth\x00 auth-password":                    "-WRONGPASS...",
			"AUTH prod.billing.acme billing-password":             "-WRONGPASS...",
			"AUTH prod.billing.b " + w.Password("prod.billing.a"): "-WRONGPASS...",
			"HELLO 3":  "-NOAUTH...",
			"GET k":    "-NOAUTH Authentication required.",
			"INFO":     "-NOAUTH...",
			"SHUTDOWN": "-NOAUTH...",
		} {
			after := "-NOAUTH..."
			if want[0] != '-' {
				after = `"prod.auth"`
			}
			pipeline(t, redistest.Dial(t, w.Addr), line, want, "ACL WHOAMI", after)
		}
		if log := w.Log(); !strings.Contains(log, "login failed") || strings.Contains(log, "-password") {
			t.Errorf("the log must report failed logins, and hold no secret:\n%s", log)
		}
	})
}

func TestChangingLoginMidPipeline(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		pipeline(t, w.login("prod.auth"),
			"SET k auth", "+OK", "AUTH prod.shop wrong", "-WRONGPASS...", "GET k", `"auth"`,
			"AUTH prod.shop shop-password", "+OK", "GET k", "nil",
			"WATCH k", "+OK", "AUTH prod.auth auth-password", "-ERR the login cannot change...",
			"SELECT 1", "+OK", "MULTI", "+OK", "RESET", "+RESET", "GET k", "-NOAUTH...",
			"AUTH prod.auth auth-password", "+OK", "GET k", `"auth"`, "EXEC", "-ERR EXEC without MULTI")
	})
}

func TestAClientThatNeverLogsInIsDropped(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		member := w.login("prod.auth")
		w.Reload(func(s *setup) { s.LoginTimeout = 100 * time.Millisecond })
		wantClosed(t, redistest.Dial(t, w.Addr))
		member.Want("PING", "+PONG")

		restless := redistest.Dial(t, w.Addr)
		redistest.Eventually(t, "RESET to stop putting off the timeout", func() bool {
			_, err := restless.Conn.Write([]byte("RESET\r\n"))
			return err != nil
		})
	})
}

func TestAnAppsOwnListener(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		door := gateway.NewListener(gateway.ListenerConfig{App: keyspace.Name{Env: "prod", App: "auth"}})
		addr := w.Listen(door)
		vouched, proven := redistest.Dial(t, addr), redistest.Dial(t, addr)
		pipeline(t, vouched, "SET k v", "+OK", "AUTH prod.shop shop-password", "+OK", "RESET", "+RESET", "GET k", `"v"`)
		proven.Want("AUTH auth-password", "+OK")
		w.Reload(func(*setup) {})
		vouched.Want("GET k", `"v"`)

		door.Set(gateway.ListenerConfig{App: keyspace.Name{Env: "prod", App: "shop"}})
		w.Reload(func(*setup) {})
		wantClosed(t, vouched)
		proven.Want("GET k", `"v"`)
	})
}

func TestReloadDropsOnlyRevokedLogins(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		rotated, removed, pooled := w.login("prod.auth"), w.login("prod.shop"), w.login("prod.billing")
		kept, disabled, overridden := w.login("prod.billing.a"), w.login("prod.billing.b"), w.login("prod.billing.c")
		kept.Want("SUBSCRIBE c", `["subscribe" "c" :1]`)
		pooled.Want("SUBSCRIBE plans:c", `["subscribe" "plans:c" :1]`)
		removed.Send("BLPOP", "q", "0")
		pipeline(t, rotated, "MULTI", "+OK", "DEL k", "+QUEUED")

		w.Reload(func(s *setup) {
			s.Apps["prod.auth"].Passwords, s.Apps["prod.auth"].Deny = []string{"new", "auth-password"}, []string{"DEL"}
			delete(s.Apps, "prod.shop")
			s.Apps["prod.billing"].Tenants = &settings.Tenants{Secret: "billing-secret", Overrides: map[string]settings.Override{
				"b": {Disabled: true}, "c": {Passwords: []string{"own"}},
			}}
		})
		for _, c := range []*redistest.Client{removed, disabled, overridden, pooled} {
			wantClosed(t, c)
		}
		rotated.Want("EXEC", "-EXECABORT Transaction discarded because of: NOPERM...")
		w.login("prod.billing.a").Want("PUBLISH c m", ":1")
		kept.Expect(`["message" "c" "m"]`)

		w.Reload(func(s *setup) { s.Apps["prod.auth"].Passwords = []string{"new"} })
		wantClosed(t, rotated)
	})
}

func TestReloadKeepsABlockedSubscriber(t *testing.T) {
	eachWorld(t, func(_ *testing.T, w *world) {
		a := w.login3("prod.billing")
		a.Want("SUBSCRIBE t:a:c", `>["subscribe" "t:a:c" :1]`)
		a.Send("BLPOP", "t:a:q", "0")
		w.awaitBlocked(1)
		w.Reload(func(*setup) {})
		w.login("prod.billing.a").Want("RPUSH q job", ":1")
		a.Expect(`["t:a:q" "job"]`)
	})
}

func TestReloadMovesAnAppToAnotherBackend(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		other := redistest.Start(t, redistest.Default(t), "--requirepass", "backend-secret")
		plain, watcher, neighbour := w.login("prod.auth"), w.login("prod.auth"), w.login("prod.shop")
		plain.Want("SET k old", "+OK")
		watcher.Want("WATCH k", "+OK")
		neighbour.Want("WATCH k", "+OK")
		w.Reload(func(s *setup) {
			s.Backends["other"] = client.Endpoint{Network: "tcp", Address: other.Addr, Password: "backend-secret"}
			s.Apps["prod.auth"].Backend = "other"
		})
		w.AwaitProbes(t.Context())
		plain.Want("GET k", "nil")
		pipeline(t, watcher, "MULTI", "+OK", "SET k new", "+QUEUED", "EXEC", "nil")
		pipeline(t, neighbour, "MULTI", "+OK", "EXEC", "[]")
	})
}
