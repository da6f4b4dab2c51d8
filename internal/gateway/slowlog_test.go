package gateway_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/test/harness/proctest"
	"github.com/sublet/sublet/test/harness/redistest"
)

// spin20 keeps the server busy for 20 ms by its own clock.
const spin20 = "local function now() local t=redis.call('TIME') return t[1]*1e6+t[2] end local stop=now()+2e4 while now()<stop do end"

// slowCommands returns a slow log's commands, newest first.
func slowCommands(c *redistest.Client) (lines []string) {
	for _, entry := range c.Do("SLOWLOG", "GET", "-1").Elems {
		lines = append(lines, strings.ReplaceAll(strings.Join(entry.Elems[3].Texts(), " "), spin20, "spin"))
	}
	return lines
}

func wantSlow(t *testing.T, c *redistest.Client, want ...string) {
	t.Helper()
	var got []string
	// A command's time comes just after its reply.
	if !proctest.Within(redistest.Patience, func() bool {
		got = slowCommands(c)
		return slices.Equal(got, want)
	}) {
		t.Fatalf("the slow log has\n%q, want\n%q", got, want)
	}
}

func TestSlowLogHasItsNamespaceOnEveryGateway(t *testing.T) {
	t.Parallel()
	a, b := twoGateways(t)
	near, far, neighbour := a.login("prod.auth"), b.login("prod.auth"), b.login("prod.shop")
	neighbour.Do("EVAL", spin20, "1", "theirs")
	near.Do("EVAL", spin20, "1", "near")
	wantSlow(t, near, "EVAL spin 1 near")
	far.Want("CLIENT SETNAME report", "+OK")
	began := time.Now().Unix()
	far.Do(slices.Concat([]string{"EVAL", spin20, "1", strings.Repeat("\xff", 130)}, slices.Repeat([]string{"x"}, 40))...)
	clipped := "EVAL spin 1 " + strings.Repeat("\xff", 128) + "... (2 more bytes) " + strings.Repeat("x ", 27) + "... (13 more arguments)"
	wantSlow(t, near, clipped, "EVAL spin 1 near")
	near.Want("SLOWLOG LEN", ":2")
	near.Want("SLOWLOG GET 0", "[]")

	newest := near.Do("SLOWLOG", "GET", "1").Elems
	if len(newest) != 1 || len(newest[0].Elems) != 6 {
		t.Fatalf("SLOWLOG GET 1 gave %s", resp.Value{Kind: '*', Elems: newest})
	}
	e := newest[0].Elems
	if int64(e[1].Int()) < began || e[2].Int() < 20_000 || e[4].Text != far.Conn.LocalAddr().String() || e[5].Text != "report" {
		t.Errorf("the entry is %s", newest[0])
	}
	near.Want("SLOWLOG RESET", "+OK")
	far.Want("SLOWLOG LEN", ":0")
	wantSlow(t, neighbour, "EVAL spin 1 theirs")
}

func TestSlowLogsOfAnAppAndItsTenants(t *testing.T) {
	t.Parallel()
	w := newWorld(t, redistest.Start(t, redistest.Default(t)))
	pool, acme, globex := w.login("prod.billing"), w.login("prod.billing.acme"), w.login("prod.billing.globex")
	acme.Do("EVAL", spin20, "1", "own")
	pool.Do("EVAL", spin20, "1", "t:acme:pooled", "secret")
	pool.Want("MULTI", "+OK")
	pool.Want("SET t:acme:k 1", "+QUEUED")
	pool.Do("EVAL", spin20, "1", "t:globex:queued")
	pool.Do("EXEC")
	wantSlow(t, pool, "EVAL spin 1 t:globex:queued", "EVAL spin 1 t:acme:pooled secret", "EVAL spin 1 t:acme:own")
	wantSlow(t, acme, "EVAL (redacted) 1 pooled (redacted)", "EVAL spin 1 own")
	acme.Want("SLOWLOG RESET", "+OK")
	wantSlow(t, acme)
	wantSlow(t, globex, "EVAL (redacted) 1 queued")
	w.Reassign(keyspace.Name{Env: "prod", App: "billing"}, settings.Reassignment{Suspended: []string{"globex"}})
	wantSlow(t, w.login("prod.billing.globex"))
	wantSlow(t, pool, "EVAL spin 1 t:acme:pooled secret", "EVAL spin 1 t:acme:own")
}

func TestSlowLogFollowsTheBackendsThreshold(t *testing.T) {
	t.Parallel()
	start := func(threshold string) *redistest.Client {
		return newWorld(t, redistest.Start(t, redistest.Default(t), "--slowlog-log-slower-than", threshold, "--slowlog-max-len", "5")).login("prod.auth")
	}
	off := start("-1")
	off.Want("CONFIG GET slowlog-*", `["slowlog-log-slower-than" "-1" "slowlog-max-len" "128"]`)
	off.Do("EVAL", spin20, "0")
	off.Want("PING", "+PONG")
	wantSlow(t, off)

	keen := start("0")
	keen.Want("CONFIG GET slowlog-log-*", `["slowlog-log-slower-than" "250"]`)
	fill(keen, "k", 5000)
	keen.Want("FLUSHDB", "+OK") // Its steps add up.
	redistest.Eventually(t, "the entry", func() bool { return slices.Contains(slowCommands(keen), "FLUSHDB") })
}
