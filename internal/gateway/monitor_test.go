package gateway_test

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/peers"
	"github.com/sublet/sublet/test/harness/gatewaytest"
	"github.com/sublet/sublet/test/harness/redistest"
)

// twoGateways starts gateways of one backend that know of each other.
func twoGateways(t *testing.T, changes ...func(*setup)) (a, b *world) {
	t.Helper()
	backend := redistest.Start(t, redistest.Default(t))
	start := func() (*world, *peers.Group) {
		group := peers.Join(peers.Peer{Gateway: true}, func(json.RawMessage) any { return true })
		t.Cleanup(group.Leave)
		w := newWorld(t, backend, append(changes, func(s *setup) { s.Peers = group })...)
		dialers := map[string]peers.Dialer{}
		for _, b := range w.Backends() {
			dialers[b.ID()] = b.Open
		}
		group.Use(t.Context(), dialers)
		return w, group
	}
	a, first := start()
	b, second := start()
	for _, group := range []*peers.Group{first, second} {
		redistest.Eventually(t, "the gateways to meet", func() bool {
			answers, _ := group.Ask(t.Context(), true)
			return len(answers.Given) == 2
		})
	}
	return a, b
}

func (w *world) monitor(login string) *redistest.Client {
	c := w.login(login)
	c.Want("MONITOR", "+OK")
	return c
}

// nextLine returns a monitor's next line as its database and arguments, and its address.
func nextLine(t *testing.T, monitor *redistest.Client) (text, addr string) {
	t.Helper()
	line := monitor.Receive()
	parts := regexp.MustCompile(`^\d{10}\.\d{6} \[(\d+) (\S+)\]`).FindStringSubmatch(line.Text)
	if line.Kind != '+' || parts == nil {
		t.Fatalf("not a monitor's line: %.200s", line)
	}
	return parts[1] + line.Text[len(parts[0]):], parts[2]
}

func wantLines(t *testing.T, monitor, from *redistest.Client, lines ...string) {
	t.Helper()
	for _, want := range lines {
		got, addr := nextLine(t, monitor)
		if got != want || addr != from.Conn.LocalAddr().String() {
			t.Fatalf("\n got %.300s from %s\nwant %.300s from %s", got, addr, want, from.Conn.LocalAddr())
		}
	}
}

func TestMonitorShowsItsNamespaceOnEveryGateway(t *testing.T) {
	t.Parallel()
	a, b := twoGateways(t, func(s *setup) { s.Apps["prod.auth"].Deny = []string{"KEYS"} })
	near, far, neighbour := a.login("prod.auth"), b.login("prod.auth"), b.login("prod.shop")
	monitor, password := a.monitor("prod.auth"), a.Password("prod.auth")
	for _, c := range []*redistest.Client{near, far} {
		neighbour.Want("SET theirs 1", "+OK")
		c.Do("SET", "a", "\"\\\r\n\x1b\xff")
		c.Want("KEYS *", "-NOPERM...")
		c.Want("GET", "-ERR...")
		c.Want("SLOWLOG RESET", "+OK")
		c.Want("MOVE a 2", ":1")
		c.Want("AUTH prod.auth "+password, "+OK")
		c.Do("HELLO", "2", "AUTH", "prod.auth", password, "SETNAME", "me")
		c.Want("HELLO "+password, "-ERR...")
		c.Want("HELLO 2 AUTH "+password, "-ERR...")
		c.Write("MULTI\r\nSELECT 2\r\nDEL \"\\x61\"\r\nEXEC\r\n")
		for range 4 {
			c.Receive()
		}
		pipeline(t, c, "MULTI", "+OK", "SET never 1", "+QUEUED", "DISCARD", "+OK")
		c.Do("ECHO", strings.Repeat("x", 100_000), "more") // Refused, for its arity.
		c.Do("PING", strings.Repeat("x", 100_000))
		wantLines(t, monitor, c,
			`0 "SET" "a" "\"\\\r\n\x1b\xff"`, `0 "MOVE" "a" "2"`, `0 "AUTH" "(redacted)" "(redacted)"`,
			`0 "HELLO" "2" "AUTH" "(redacted)" "(redacted)" "SETNAME" "me"`, `0 "HELLO" "(redacted)"`, `0 "HELLO" "2" "AUTH" "(redacted)"`,
			`0 "MULTI"`, `2 "SELECT" "2"`, `2 "DEL" "a"`, `2 "EXEC"`, `2 "MULTI"`, `2 "DISCARD"`,
			`2 "PING" "`+strings.Repeat("x", 65529)+`... (34471 more bytes)"`)
	}
}

func TestMonitorsOfAnAppAndItsTenants(t *testing.T) {
	t.Parallel()
	a, b := twoGateways(t, gatewaytest.Spelled(t, "tenant_{tenant}_"), func(s *setup) {
		s.Apps["prod.billing"].Tenants.Span = []string{"MSET", "DEL", "FLUSHDB"}
	})
	pool, acme, globex := b.login("prod.billing"), b.login("prod.billing.acme"), b.login("prod.billing.globex")
	ofAcme, ofApp := a.monitor("prod.billing.acme"), a.monitor("prod.billing")
	globex.Want("SET k secret", "+OK")
	acme.Want("MSET k 1 j 2", "+OK")
	wantLines(t, ofApp, globex, `0 "SET" "tenant_globex_k" "secret"`)
	wantLines(t, ofApp, acme, `0 "MSET" "tenant_acme_k" "1" "tenant_acme_j" "2"`)
	wantLines(t, ofAcme, acme, `0 "MSET" "k" "1" "j" "2"`)

	for _, step := range [][2]string{
		{"SET tenant_globex_k secret", ""},
		{"SET plans:gold secret", ""},
		{"PING secret", ""},
		{"SET tenant_acme_k tenant_acme_v", `"SET" "k" "tenant_acme_v"`},
		{"MSET tenant_globex_k secret tenant_acme_k 1 plans:gold secret", `"MSET" "k" "1"`},
		{"DEL tenant_acme_k tenant_globex_k", `"DEL" "k"`},
		{"SUNION plans:none tenant_acme_s", `"SUNION" "(redacted)" "s"`},
		{"SORT tenant_acme_s BY nosort GET tenant_acme_w*", `"SORT" "s" "BY" "nosort" "GET" "w*"`},
		{"SCAN 0 MATCH tenant_acme_*", `"SCAN" "0" "MATCH" "*"`},
		{"EVAL return'secret' 1 tenant_acme_k secret", `"EVAL" "(redacted)" "1" "k" "(redacted)"`},
		{"CACHE.FILL tenant_acme_c no v 100 TAGS tenant_acme_a b tenant_globex_c", `"CACHE.FILL" "c" "no" "v" "100" "TAGS" "a" "b" "(redacted)"`},
		{"PUBLISH tenant_acme_news hello", `"PUBLISH" "news" "hello"`},
		{"FLUSHDB", `"FLUSHDB"`},
	} {
		words := strings.Fields(step[0])
		if reply := pool.Do(words...); strings.HasPrefix(reply.Text, "NOPERM") {
			t.Fatalf("%s: %s", step[0], reply)
		}
		wantLines(t, ofApp, pool, `0 "`+strings.Join(words, `" "`)+`"`)
		if step[1] != "" {
			wantLines(t, ofAcme, pool, "0 "+step[1])
		}
	}
	pipeline(t, pool, "MULTI", "+OK", "SET tenant_globex_k secret", "+QUEUED", "SET tenant_acme_k 1", "+QUEUED", "EXEC", "...")
	pool.Want("GET tenant_acme_k", `"1"`)
	wantLines(t, ofAcme, pool, `0 "SET" "k" "1"`, `0 "GET" "k"`)
}

func TestMonitorShowsReadCacheHits(t *testing.T) {
	t.Parallel()
	w := newWorld(t, redistest.Start(t, redistest.Default(t)), gatewaytest.AllHot)
	c := w.login("prod.auth")
	c.Want("MSET a 1 b 2", "+OK")
	read := func() int {
		before := w.ReadCacheHits()
		pipeline(t, c, "GET a", `"1"`, "GET b", `"2"`, "GET a", `"1"`)
		return w.ReadCacheHits() - before
	}
	redistest.Eventually(t, "hits", func() bool { return read() == 3 })
	monitor := w.monitor("prod.auth")
	redistest.Eventually(t, "hits under a monitor", func() bool {
		hits := read()
		wantLines(t, monitor, c, `0 "GET" "a"`, `0 "GET" "b"`, `0 "GET" "a"`)
		return hits == 3
	})
}

func TestAMonitorsConnection(t *testing.T) {
	t.Parallel()
	w := newWorld(t, redistest.Start(t, redistest.Default(t)))
	c, monitor := w.login("prod.auth"), w.monitor("prod.auth")
	monitor.Want("GET a", "-ERR Replica can't interact with the keyspace")
	monitor.Want("AUTH prod.shop "+w.Password("prod.shop"), "-ERR the login cannot change...")
	wantLines(t, monitor, monitor, `0 "AUTH" "(redacted)" "(redacted)"`)
	if list := c.Do("CLIENT", "LIST").Text; !strings.Contains(list, " flags=O ") {
		t.Errorf("no monitor in %s", list)
	}
	monitor.Want("RESET", "+RESET")
	monitor.Want("AUTH prod.shop "+w.Password("prod.shop"), "+OK")

	witness := w.monitor("prod.auth")
	c.Want("SET a 1", "+OK")
	wantLines(t, witness, c, `0 "SET" "a" "1"`)
	monitor.Want("ECHO silent", `"silent"`)

	for _, denied := range []string{"MONITOR", "SLOWLOG GET"} {
		if reply := c.Do("EVAL", "return redis.call(unpack(ARGV))", "0", strings.Fields(denied)[0], "GET"); !reply.IsError() {
			t.Errorf("a script ran %s: %s", denied, reply)
		}
	}
	wantLines(t, witness, c, `0 "EVAL" "return redis.call(unpack(ARGV))" "0" "MONITOR" "GET"`)
	w.Reload(func(s *setup) { s.Apps["prod.auth"].Deny = []string{"MONITOR", "SLOWLOG"} })
	wantClosed(t, witness)
	c.Want("MONITOR", "-NOPERM...")
	c.Want("SLOWLOG GET", "-NOPERM...")
}

func TestMonitorsAreLimited(t *testing.T) {
	t.Parallel()
	w := newWorld(t, redistest.Start(t, redistest.Default(t)))
	var monitors []*redistest.Client
	for range 32 {
		monitors = append(monitors, w.login("prod.billing.acme"))
	}
	for _, m := range monitors {
		m.Send("MONITOR")
	}
	for _, m := range monitors {
		m.Expect("+OK")
	}
	w.login("prod.billing.acme").Want("MONITOR", "-ERR too many monitors...")
	w.monitor("prod.billing.globex")
}

func TestASlowMonitorIsDropped(t *testing.T) {
	t.Parallel()
	w := newWorld(t, redistest.Start(t, redistest.Default(t)))
	c, monitor, value := w.login("prod.auth"), w.monitor("prod.auth"), strings.Repeat("\x00", 60<<10)
	redistest.Eventually(t, "the drop", func() bool {
		for range 4 {
			c.Do("SET", "a", value)
		}
		return strings.Contains(w.Log(), "a monitor that has fallen")
	})
	wantClosed(t, monitor)
	c.Want("STRLEN a", ":61440")
}

func TestAFloodIsCountedWhereItIsNotShown(t *testing.T) {
	t.Parallel()
	const sent = 40
	a, b := twoGateways(t)
	c := b.login("prod.auth")
	monitor := a.monitor("prod.auth")
	// While the backend holds back PUBLISH no line can be fetched, and a command that the gateway answers still runs.
	a.direct.Want("CLIENT PAUSE 60000 WRITE", "+OK")
	for range sent {
		c.Do("SELECT", strings.Repeat("\x00", 60<<10))
	}
	a.direct.Want("CLIENT UNPAUSE", "+OK")
	shown, skipped := 0, 0
	for shown+skipped < sent {
		text, addr := nextLine(t, monitor)
		var n int
		if _, err := fmt.Sscanf(text, `0 "skipped" "%d"`, &n); err == nil && addr == "sublet" {
			skipped += n
		} else {
			shown++
		}
	}
	if shown+skipped != sent || skipped == 0 {
		t.Errorf("of %d commands, %d were shown and %d skipped", sent, shown, skipped)
	}
}
