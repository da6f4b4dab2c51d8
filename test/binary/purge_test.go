//go:build unix

package binary_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sublet/sublet/test/harness/redistest"
)

const neighbours = `apps:
  prod.auth: {password: s3cret-auth, deny: [KEYS, SCAN, UNLINK]}
  prod.billing:
    password: s3cret-billing
    shield: [{match: "invoice:*", max_wait: 1m}]
    tenants: {secret: s3cret-tenants, shared: ["plans:"], overrides: {initech: {password: s3cret-initech}}}`

func (p *process) loginAs(login string) *redistest.Client {
	p.t.Helper()
	cfg := strings.Replace(p.read("sublet.yaml"), anyPort, "", 1) // url refuses a port of 0.
	p.write("fixed.yaml", cfg)
	return p.login(login, decode[record](p.t, p.output("url", login, "--json", "-c", "fixed.yaml")).text("password"))
}

// typing runs the program with text on its standard input, and returns all that it prints.
func (s *site) typing(text string, status int, args ...string) string {
	s.t.Helper()
	cmd := s.command(s.t.Context(), args...)
	cmd.Stdin = strings.NewReader(text)
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != status {
		s.t.Fatalf("sublet %q: %v, want status %d\n%s", args, err, status, out)
	}
	return string(out)
}

// listed returns the database and name of each line that keys prints.
func (s *site) listed(args ...string) string {
	s.t.Helper()
	var keys []string
	for line := range strings.Lines(s.output(append([]string{"keys"}, args...)...)) {
		fields := strings.Split(strings.TrimSuffix(line, "\n"), "\t")
		equal(s.t, len(fields), 5)
		keys = append(keys, fields[0]+"/"+fields[4])
	}
	return strings.Join(keys, " ")
}

func TestKeysListsOneNamespaceAsText(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	_, line := backend(t)
	s.configure(anyPort, line, neighbours)
	p := s.serve()
	acme, auth := p.loginAs("prod.billing.acme"), p.loginAs("prod.auth")
	p.loginAs("prod.billing.acme2").Want("SET other v", "+OK")
	acme.Want("SET b v EX 1000", "+OK")
	acme.Want("SELECT 3", "+OK")
	acme.Want("RPUSH a v", ":1")
	auth.Do("SET", "\x1b[2J\n\t\u009b\u202e\xff", "v")

	equal(t, s.listed("prod.billing.acme"), "0/b 3/a")
	equal(t, s.listed("prod.billing.acme", "a*"), "3/a")
	equal(t, s.listed("prod.billing", "t:*:[bo]*"), "0/t:acme2:other 0/t:acme:b")
	equal(t, s.listed("prod.billing.nobody"), "")
	equal(t, s.listed("prod.auth"), `0/\x1b[2J\n\t\u009b\u202e\xff`)
	contains(t, s.output("keys", "prod.billing.acme"), "3\tlist\t-1\t")

	type listing struct {
		Keys  []record
		Count int
	}
	equal(t, decode[listing](t, s.output("keys", "prod.billing.nobody", "--json")).Count, 0)
	if first := decode[listing](t, s.output("keys", "prod.billing.acme", "--json")).Keys[0]; first["key"] != "b" || first["ttl_ms"].(float64) <= 0 || first["bytes"].(float64) <= 0 {
		t.Errorf("got %v", first)
	}
	text := s.output("keys", "prod.auth", "--json")
	contains(t, text, `\u001b[2J\n\t\u009b\u202e`)
	equal(t, decode[listing](t, text).Keys[0].text("base64"), "G1sySgoJwpvigK7/")
	s.refuses("no app prod.other", "keys", "prod.other")

	const many = 12_000 // More than are sorted.
	fill := []string{"MSET"}
	for i := range many {
		fill = append(fill, fmt.Sprint("many:", i), "v")
	}
	auth.Do(fill...)
	equal(t, len(decode[listing](t, s.output("keys", "prod.auth", "many:*", "--json")).Keys), many)
	equal(t, decode[record](t, s.output("purge", "prod.auth", "many:*", "--json", "--yes")).text("deleted"), fmt.Sprint(many))
	auth.Want("DBSIZE", ":1")
}

func TestPurgeAsksForTheName(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	_, line := backend(t, "--rename-command", "MEMORY", "", "--rename-command", "FUNCTION", "")
	s.configure(anyPort, line, neighbours)
	s.serve().loginAs("prod.auth").Want("MSET session:1 v session:2 v token:1 v", "+OK")

	for _, typed := range []string{"", "\n", "y\n", "prod.aut\n", "prod.auth.x\n", "no\nprod.auth\n"} {
		out := s.typing(typed, 1, "purge", "prod.auth")
		contains(t, out, "deletes 3 keys")
		contains(t, out, "session:1")
		contains(t, out, "nothing was deleted")
		lacks(t, out, "\x1b")
	}
	stdout, _ := s.run(1, "purge", "prod.auth", "--json")
	equal(t, decode[record](t, stdout).text("purged"), "false")
	s.refuses("the pattern is empty", "purge", "prod.auth", "", "--yes")
	s.refuses("prod.auth has no tenants", "purge", "prod.auth.acme", "--yes")
	s.refuses("prod.auth has no tenants", "keys", "prod.auth.acme")
	contains(t, s.output("purge", "prod.auth", "--dry-run", "--yes"), "deletes 3 keys")
	equal(t, s.listed("prod.auth"), "0/session:1 0/session:2 0/token:1")

	contains(t, s.typing("prod.auth\r\n", 0, "purge", "prod.auth", "session:*"), "Deleted 2 keys from prod.auth")
	equal(t, s.listed("prod.auth"), "0/token:1")
	contains(t, s.typing("prod.auth", 0, "purge", "prod.auth"), "Deleted 1 key from prod.auth")
}

func TestPurgeLeavesNothingAndSparesNeighbours(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	redis, line := backend(t)
	s.configure(anyPort, line, neighbours)
	p := s.serve()
	const script = "e0e1f9fabfc9d4800c877a703b823ac0578ff8db"
	clients := map[string]*redistest.Client{}
	for _, login := range []string{"prod.auth", "prod.billing", "prod.billing.acme", "prod.billing.acme2", "prod.billing.No_keys"} {
		c := p.loginAs(login)
		equal(t, c.Do("SCRIPT", "LOAD", "return 1").Text, script)
		c.Do("FUNCTION", "LOAD", "#!lua name=lib\nredis.register_function('one', function() return 1 end)")
		clients[login] = c
		if login != "prod.billing.No_keys" {
			c.Want("SELECT 15", "+OK")
			c.Want("SET plans:1 v", "+OK")
			c.Want("SELECT 0", "+OK")
		}
	}
	left := func(logins ...string) {
		t.Helper()
		for login, c := range clients {
			want := "[:0] 0"
			if slices.Contains(logins, login) {
				want = "[:1] 1"
			}
			equal(t, fmt.Sprint(login, c.Do("SCRIPT", "EXISTS", script), len(c.Do("FUNCTION", "LIST").Elems)), login+want)
		}
	}
	s.output("purge", "prod.billing.acme", "nothing*", "--yes")
	contains(t, s.output("purge", "prod.billing.acme", "--yes"), "Deleted 1 key")
	left("prod.auth", "prod.billing", "prod.billing.acme2", "prod.billing.No_keys")
	equal(t, s.listed("prod.billing"), "15/plans:1 15/t:acme2:plans:1")

	contains(t, s.output("purge", "prod.billing", "--yes"), "Deleted 2 keys")
	left("prod.auth")
	equal(t, redistest.Dial(t, redis.Addr).Do("KEYS", "prod*").String(), `["prod:auth@15:plans:1"]`)
}

func TestPurgeDoomsLoadsInFlight(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	_, line := backend(t)
	s.configure(anyPort, line, neighbours)
	p := s.serve()
	for tenant, args := range map[string][]string{
		"a": {"prod.billing.a"},
		"b": {"prod.billing.b", "invoice:*"},
		"c": {"prod.billing", "t:c:invoice:1"},
		"d": {"prod.billing", "t:d*:invoice:*"},
		"e": {"prod.billing"},
	} {
		c := p.loginAs("prod.billing." + tenant)
		c.Want("GET invoice:1", "nil")
		s.output(append([]string{"purge", "--yes"}, args...)...)
		c.Want("SET invoice:1 stale", "+OK")
		equal(t, tenant+c.Do("EXISTS", "invoice:1").String(), tenant+":0")
	}
}

func TestKeysAndPurgeOnACluster(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	cluster := redistest.StartCluster(t, redistest.Default(t), false)
	s.configure(anyPort, "backends: {main: 'redis://"+cluster.Addr()+"'}", neighbours)
	p := s.serve()
	p.loginAs("prod.auth").Want("SET k v", "+OK")
	p.loginAs("prod.billing").Want("SET plans:1 v", "+OK")
	var tenants []*redistest.Client
	for _, tenant := range []string{"a", "b", "c"} { // One on each shard.
		c := p.loginAs("prod.billing." + tenant)
		c.Do("FUNCTION", "LOAD", "#!lua name=lib\nredis.register_function('one', function() return 1 end)")
		c.Want("MSET k v {x}y v", "+OK")
		c.Want("MOVE k 3", ":1")
		c.Want("GET invoice:1", "nil")
		tenants = append(tenants, c)
	}
	equal(t, s.listed("prod.billing.a"), "0/{x}y 3/k")
	equal(t, s.listed("prod.billing", "*k"), "3/t:a:k 3/t:b:k 3/t:c:k")
	ids, _ := s.diagnose(2)
	equal(t, ids, "no-maxmemory dangerous-commands")

	contains(t, s.output("purge", "prod.billing.a", "--yes"), "Deleted 2 keys")
	tenants[1].Want("FCALL one 0", ":1")
	contains(t, s.output("purge", "prod.billing", "--yes"), "Deleted 5 keys")
	for _, c := range tenants {
		c.Want("FUNCTION LIST", "[]")
		c.Want("SET invoice:1 stale", "+OK")
	}
	equal(t, s.listed("prod.billing"), "")
	equal(t, s.listed("prod.auth"), "0/k")
}

func TestCompletionOffersLogins(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	offers := func(words ...string) string {
		t.Helper()
		return strings.Join(strings.Fields(s.output(append([]string{"__complete"}, words...)...)), " ")
	}
	equal(t, offers("keys", ""), ":4")
	s.configure(strings.Replace(neighbours, "s3cret-auth", `"${NOT_SET}"`, 1))
	equal(t, offers("purge", ""), "prod.auth prod.billing prod.billing. prod.billing.initech :4")
	equal(t, offers("url", "prod.billing.i"), "prod.billing.initech :4")
	equal(t, offers("dead-letters", "list", "prod.b"), "prod.billing :4")
	equal(t, offers("keys", "prod.auth", ""), ":4")
	s.write("other.yaml", "apps: {dev.shop: {tenants: {}}}")
	equal(t, offers("keys", "--config", "other.yaml", "dev.shop."), "dev.shop. :6")
	for _, shell := range []string{"bash", "zsh", "fish", "powershell"} {
		contains(t, s.output("completion", shell), "sublet")
	}
}
