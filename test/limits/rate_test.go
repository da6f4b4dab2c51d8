package limits

import (
	"strings"
	"testing"
	"time"

	"github.com/sublet/sublet/internal/gateway"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/test/harness/redistest"
)

// A slow machine can only make these take longer.
func TestOpsAreSlowedAcrossGateways(t *testing.T) {
	t.Parallel()
	backend := redistest.Start(t, redistest.Default(t))
	apps := limits{"prod.billing": {Tenants: settings.Limits{Ops: 1000}}, "prod.shop": {Limits: settings.Limits{Ops: 1000}}}
	one, two := start(t, backend, apps), start(t, backend, apps)
	for _, logins := range [][2]string{{"prod.billing.a", "prod.billing"}, {"prod.shop.a", "prod.shop.b"}} {
		clients := []*client{one.Login(t, logins[0]), two.Login(t, logins[1])}
		began := time.Now()
		run(t, clients, 1500, 20, func(int) []string { return []string{"INCR", "t:a:n"} })
		// Alone, each would be done in 1.5 s. They learn of each other within half a second.
		if took := time.Since(began); took < 2100*time.Millisecond {
			t.Errorf("%s: 3,000 commands took %s", logins, took)
		}
	}
}

func TestConnectionsAreRefusedClearly(t *testing.T) {
	t.Parallel()
	g := start(t, redistest.Start(t, redistest.Default(t)), limits{"prod.billing": {Limits: settings.Limits{Connections: 3}, Tenants: settings.Limits{Connections: 2}}})
	refused := func(login, want string) {
		t.Helper()
		c := redistest.Dial(t, g.Addr)
		c.Want("AUTH "+login+" "+g.Password(login), "-ERR max number of clients reached: "+want+"...")
		if !c.Closed() {
			t.Fatal("the connection stayed open")
		}
	}
	first := g.Login(t, "prod.billing.a")
	g.Login(t, "prod.billing.a")
	refused("prod.billing.a", "prod.billing.a may have 2")
	g.Login(t, "prod.billing.b")
	refused("prod.billing.c", "prod.billing may have 3")
	redistest.Dial(t, g.Listen(gateway.NewListener(gateway.ListenerConfig{App: keyspace.Name{Env: "prod", App: "billing"}}))).Expect("-ERR max number of clients...")
	first.Want("AUTH prod.auth auth-password", "+OK")
	g.Login(t, "prod.billing.c")
}

// With the backend frozen, what it finds when it wakes shows what the gateway let through.
func TestAQuietCommandWaitsBehindFewOfAFloods(t *testing.T) {
	t.Parallel()
	backend := redistest.Start(t, redistest.Default(t))
	g := start(t, backend, nil)
	app := g.Login(t, "prod.billing")
	app.Want("PING", "+PONG")
	var flooders []*client
	for range 50 {
		flooders = append(flooders, g.Login(t, "prod.billing.noisy"))
	}
	backend.Freeze()
	for _, c := range flooders {
		c.Write(strings.Repeat(string(resp.AppendCommand(nil, "INCR", "n")), 200))
	}
	other := g.Login(t, "prod.billing")
	app.Send("GET", "t:noisy:n")
	redistest.Eventually(t, "the command to be sent", func() bool { return strings.Contains(other.Do("CLIENT", "LIST").Text, "cmd=get") })
	backend.Thaw()
	if ahead := app.Receive().Int(); ahead == 0 || ahead > 1000 {
		t.Errorf("%d of the flood's 10,000 commands were ahead of it", ahead)
	}
	for _, c := range flooders {
		for range 200 {
			c.Expect(":...")
		}
	}
}
