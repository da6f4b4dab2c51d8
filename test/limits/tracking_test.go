package limits

import (
	"strings"
	"testing"

	"github.com/sublet/sublet/test/harness/gatewaytest"
	"github.com/sublet/sublet/test/harness/redistest"
)

// onEachServer runs a test on a 64 MB noeviction backend of each kind, where prod.auth has 4 MB.
func onEachServer(t *testing.T, test func(t *testing.T, g *gatewaytest.Gateway, direct *client)) {
	t.Helper()
	flavors, err := redistest.Flavors()
	if err != nil {
		t.Fatal(err)
	}
	for _, flavor := range flavors {
		t.Run(flavor.Name, func(t *testing.T) {
			t.Parallel()
			backend := smallBackend(t, flavor, "noeviction")
			g := start(t, backend, limits{"prod.auth": {Limits: lru(4 * mb)}, "prod.shop": {Limits: lru(0)}})
			g.Login(t, "prod.auth").Want("SET first v", "+OK") // The ledger now has its own prefixes.
			test(t, g, redistest.Dial(t, backend.Addr))
		})
	}
}

func tracker(t *testing.T, g *gatewaytest.Gateway, login, options string) *client {
	t.Helper()
	c := g.Login(t, login)
	c.Want("HELLO 3", "%[...")
	c.Want("CLIENT TRACKING ON "+options, "+OK")
	return c
}

func wantEmptyTable(t *testing.T, direct *client) {
	t.Helper()
	if keys, items := field(direct, "tracking_total_keys"), field(direct, "tracking_total_items"); keys != "0" || items != "0" {
		t.Errorf("the backend tracks %s keys, with %s entries", keys, items)
	}
}

func TestTrackedReadsLeaveNothingOnTheBackend(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("n", 90*kb)
	onEachServer(t, func(t *testing.T, g *gatewaytest.Gateway, direct *client) {
		target := g.Login(t, "prod.auth").Do("CLIENT", "ID").Text
		for _, options := range []string{"", "OPTIN", "OPTOUT", "NOLOOP", "REDIRECT " + target, "NOLOOP REDIRECT " + target} {
			c := tracker(t, g, "prod.auth", options)
			for _, commands := range [][][]string{
				{{"GET", long}},
				{{"MULTI"}, {"PTTL", "queued"}, {"GET", "queued"}, {"EXEC"}},
				{{"EVAL_RO", "return redis.call('get', KEYS[1]) or redis.call('get', 'undeclared')", "1", "declared"}},
			} {
				if options == "OPTIN" {
					c.Want("CLIENT CACHING YES", "+OK")
				}
				run(t, []*client{c}, len(commands), 10, func(i int) []string { return commands[i] })
			}
			c.Close()
		}
		wantEmptyTable(t, direct)
	})
}

func TestTenantsThatTrackShareTheirAppsPrefixes(t *testing.T) {
	t.Parallel()
	onEachServer(t, func(t *testing.T, g *gatewaytest.Gateway, direct *client) {
		before := number(direct, "tracking_total_prefixes")
		var tenants []*client
		for i := range 50 {
			tenants = append(tenants, tracker(t, g, key("prod.billing.t", i), ""))
		}
		if now := number(direct, "tracking_total_prefixes"); now != before {
			t.Errorf("clients that have read nothing added %d prefixes", now-before)
		}
		for _, c := range tenants {
			c.Want("GET k", "nil")
		}
		if now := number(direct, "tracking_total_prefixes"); now > before+2 {
			t.Errorf("one app's tenants added %d prefixes", now-before)
		}
		g.Login(t, "prod.billing").Want("SET t:t7:k v", "+OK")
		tenants[7].Expect(`>["invalidate" ["k"]]`)
		for _, c := range tenants {
			c.Want("PING", "+PONG")
			c.Close()
		}
		wantEmptyTable(t, direct)
		redistest.Eventually(t, "the prefixes to go", func() bool { return number(direct, "tracking_total_prefixes") == before })
	})
}

func TestANamespacesBroadcastPrefixesAreBounded(t *testing.T) {
	t.Parallel()
	onEachServer(t, func(t *testing.T, g *gatewaytest.Gateway, _ *client) {
		request := "CLIENT TRACKING ON BCAST"
		for i := range 64 {
			request += " PREFIX " + key("p", i) + strings.Repeat(":", 4000)
		}
		first, second := g.Login(t, "prod.auth"), g.Login(t, "prod.auth")
		first.Want(request, "+OK")
		second.Want(request, "-OOM the namespace's BCAST prefixes...")
		g.Login(t, "prod.shop.a").Want(request, "+OK")
		first.Want("CLIENT TRACKING OFF", "+OK")
		second.Want(request, "+OK")
	})
}
