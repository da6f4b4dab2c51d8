package limits

import (
	"strings"
	"testing"

	"github.com/sublet/sublet/test/harness/gatewaytest"
	"github.com/sublet/sublet/test/harness/redistest"
)

const quietKeys = 9500 // 10 MB

// A flood tries to put about twice the backend's memory into it.
type flood struct {
	clients, rounds, depth int
	prepare                []string
	command                func(i int) []string
}

func floods() map[string]flood {
	small, large := strings.Repeat("v", 1000), strings.Repeat("v", mb)
	return map[string]flood{
		"tiny keys":     {10, 600, 20, nil, func(i int) []string { return manyKeys(i, 150) }},
		"small keys":    {50, 2000, 20, nil, func(i int) []string { return []string{"SET", key("k", i), small} }},
		"large values":  {30, 5, 1, nil, func(i int) []string { return []string{"SET", key("k", i), large} }},
		"one hash":      {20, 5000, 50, nil, func(i int) []string { return []string{"HSET", "h", key("f", i), small} }},
		"one list":      {20, 5000, 50, nil, func(int) []string { return []string{"RPUSH", "l", small} }},
		"large offsets": {20, 5, 5, nil, func(i int) []string { return []string{"SETRANGE", key("k", i), key("", (1+i%7*i%60)*mb), "x"} }},
		"copies":        {20, 5, 5, []string{"SETRANGE", "source", "4000000", "x"}, func(i int) []string { return []string{"COPY", "source", key("k", i)} }},
		"stores":        {20, 5, 5, []string{"SETRANGE", "source", "2000000", "x"}, func(i int) []string { return []string{"BITOP", "NOT", key("k", i), "source"} }},
		"scripts": {20, 60, 10, nil, func(i int) []string {
			return []string{"EVAL", "for n = 1, 100 do redis.call('set', KEYS[1] .. n, string.rep('v', 1000)) end", "1", key("k", i) + ":"}
		}},
	}
}

func manyKeys(i, n int) []string {
	args := []string{"MSET"}
	for j := range n {
		args = append(args, key("k", i*n+j), "v")
	}
	return args
}

// survives runs a flood beside a quiet tenant, with no limit set, through some gateways.
func survives(t *testing.T, backend *redistest.Server, gateways []*gatewaytest.Gateway, f flood, login func(i int) string) {
	t.Helper()
	quiet, direct := gateways[0].Login(t, "prod.billing.quiet"), redistest.Dial(t, backend.Addr)
	write(t, quiet, "k", quietKeys)
	var clients []*client
	for i := range f.clients {
		clients = append(clients, gateways[i%len(gateways)].Login(t, login(i)))
	}
	if f.prepare != nil {
		clients[0].Do(f.prepare...)
	}
	oom := run(t, clients, f.rounds, f.depth, f.command)
	if left, evicted := count(quiet, "k", quietKeys), number(direct, "evicted_keys"); left < quietKeys || evicted > 0 {
		t.Errorf("%d of %d quiet keys are left, and the backend evicted %d", left, quietKeys, evicted)
	}
	if refused := write(t, quiet, "more", 200); refused > 0 {
		t.Errorf("%d of the quiet tenant's writes were refused", refused)
	}
	if peak := number(direct, "used_memory_peak"); peak < 40*mb || oom == f.rounds*f.clients {
		t.Errorf("the flood was held to %d MB, with %d refusals", peak/mb, oom)
	}
}

func smallBackend(t *testing.T, f redistest.Flavor, policy string) *redistest.Server {
	t.Helper()
	return redistest.Start(t, f, "--maxmemory", "64mb", "--maxmemory-policy", policy)
}

func TestAQuietTenantSurvivesFiftyTenantsOnTwoGateways(t *testing.T) {
	t.Parallel()
	backend := smallBackend(t, redistest.Default(t), "allkeys-lru")
	apps := limits{"prod.shop": {Tenants: lru(16 * mb)}} // Far more in all than there is.
	gateways := []*gatewaytest.Gateway{start(t, backend, apps), start(t, backend, apps)}
	survives(t, backend, gateways, floods()["small keys"], func(i int) string { return key("prod.shop.t", i) })
}

func TestAFloodThatCannotBeEvictedLeavesRoomForOthers(t *testing.T) {
	t.Parallel()
	backend := smallBackend(t, redistest.Default(t), "noeviction")
	survives(t, backend, []*gatewaytest.Gateway{start(t, backend, nil)}, floods()["small keys"], func(i int) string { return key("prod.shop.t", i%5) })
}

func TestAQueueLosesNothingToACache(t *testing.T) {
	t.Parallel()
	backend := smallBackend(t, redistest.Default(t), "allkeys-lru")
	g := start(t, backend, limits{"prod.billing": {Limits: strict(0)}})
	survives(t, backend, []*gatewaytest.Gateway{g}, floods()["small keys"], func(int) string { return "prod.auth" })
	if queue, cache := field(g.Login(t, "prod.billing.quiet"), "maxmemory_policy"), field(g.Login(t, "prod.auth"), "maxmemory_policy"); queue != "noeviction" || cache != "allkeys-lru" {
		t.Errorf("the policies are %s and %s", queue, cache)
	}
}

func TestATransactionOverTwoTenantsGetsItsRoom(t *testing.T) {
	t.Parallel()
	g := start(t, redistest.Start(t, redistest.Default(t), "--maxmemory", "32mb", "--maxmemory-policy", "allkeys-lru"), nil)
	write(t, g.Login(t, "prod.auth"), "k", 30_000)
	app, value := g.Login(t, "prod.billing"), strings.Repeat("v", 450*kb)
	app.Want("MULTI", "+OK")
	app.Want("SET t:a:k "+value, "+QUEUED")
	app.Want("SET t:b:k "+value, "+QUEUED")
	app.Want("EXEC", "[+OK +OK]")
}
