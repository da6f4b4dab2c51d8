//go:build unix

package binary_test

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/peers/placement"
	"github.com/sublet/sublet/internal/redis/hashslot"
	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/test/harness/redistest"
)

func redisCLI(t *testing.T, line string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), "sh", "-c", line).Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", line, err, out)
	}
	return strings.TrimSpace(string(out))
}

func TestFromInitToRedisCLI(t *testing.T) {
	s := newSite(t)
	redis, _ := backend(t)
	s.output("init", "prod.auth", "prod.billing", "--tenants", "prod.billing",
		"--redis", "redis://"+redis.Addr, "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0")
	p := s.serve()
	s.write("bound.yaml", strings.Replace(s.read("sublet.yaml"), "127.0.0.1:0", p.address(), 1))

	direct := redistest.Dial(t, redis.Addr)
	for login, stored := range map[string]string{
		"prod.auth":           "prod:auth:invoice:42",
		"prod.billing.acme":   "prod:billing:t:acme:invoice:42",
		"prod.billing.globex": "prod:billing:t:globex:invoice:42",
	} {
		cli := "redis-cli -u " + s.output("url", login, "--config", "bound.yaml")
		equal(t, redisCLI(t, cli+" SET invoice:42 "+login+" NX"), "OK")
		equal(t, redisCLI(t, cli+" KEYS '*'"), "invoice:42")
		direct.Want("GET "+stored, `"`+login+`"`)
	}
	equal(t, s.read(p.stdout), "")
}

func TestPrintedCommandsConnect(t *testing.T) {
	s := newSite(t)
	_, backends := backend(t)
	s.configure("listen: unix:a b.sock", backends, `apps: {prod.auth: {password: "it's $x"}, prod.billing: {password: b, tenants: {secret: c}}}`)
	p := s.serve("--print-urls")
	redistest.Eventually(t, "the list", func() bool {
		return strings.Contains(s.read(p.stdout), "prod.billing has tenants")
	})
	printed := regexp.MustCompile(`(?m)^  (\S+) +(redis-cli .*)$`).FindAllStringSubmatch(s.read(p.stdout), -1)
	equal(t, len(printed), 4)
	for _, line := range printed {
		equal(t, redisCLI(t, line[2]+" ACL WHOAMI"), line[1])
	}
}

func TestReadinessFollowsTheBackend(t *testing.T) {
	s := newSite(t)
	redis, backends := backend(t)
	s.configure(anyPort, anyAdmin, backends, oneApp)
	p := s.serve()
	c := p.login("prod.auth", "s3cret-auth")
	equal(t, p.get("/healthz"), "200 ok")
	equal(t, p.get("/readyz"), "200 ok")
	contains(t, p.get("/other"), "404")

	redis.Kill()
	redistest.Eventually(t, "/readyz to fail", func() bool { return p.get("/readyz") == "503 a backend is down" })
	equal(t, p.get("/healthz"), "200 ok")
	c.Want("GET k", "-...")

	redis.Restart()
	redistest.Eventually(t, "/readyz to pass", func() bool { return p.get("/readyz") == "200 ok" })
	awaitValue(t, c, "k", "nil")
}

func TestStartsBeforeItsBackend(t *testing.T) {
	s := newSite(t)
	redis := redistest.Start(t, redistest.Default(t), "--unixsocket", s.path("redis.sock"))
	redis.Kill()
	s.configure(anyPort, anyAdmin, "backends: {main: 'unix://"+s.path("redis.sock")+"'}", oneApp)
	p := s.serve()
	equal(t, p.get("/readyz"), "503 a backend is down")
	c := p.login("prod.auth", "s3cret-auth")
	redis.Restart()
	awaitValue(t, c, "k", "nil")
}

func TestLogsHoldNoSecretOrValue(t *testing.T) {
	s := newSite(t)
	redis := redistest.Start(t, redistest.Default(t), "--requirepass", "s3cret-backend")
	backends := func(password string) string {
		return "backends: {main: 'redis://:" + password + "@" + redis.Addr + "'}"
	}
	const apps = "apps: {prod.auth: {password: s3cret-auth, deny: [APPEND], tenants: {secret: s3cret-tenants}}}"
	s.configure(anyPort, anyAdmin, backends("s3cret-wrong"), apps)
	p := s.serve()
	contains(t, p.await("backend is not ready", 1).text("error"), "WRONGPASS")
	p.reload(anyPort, anyAdmin, backends("s3cret-backend"), apps)

	password := derived("s3cret-tenants", "prod.auth.acme")
	c := p.login("prod.auth.acme", password)
	awaitValue(t, c, "s3cret-key", "nil")
	c.Want("SET s3cret-key s3cret-value", "+OK")
	for _, line := range []string{
		"INCR s3cret-key", "APPEND s3cret-key s3cret-value", "s3cret-command s3cret-value", "CONFIG SET requirepass s3cret",
		"AUTH prod.auth s3cret-guess", "AUTH s3cret-guess", "AUTH s3cret.auth prod.auth", "HELLO 3 AUTH prod.auth s3cret-guess",
	} {
		c.Want(line, "-...")
	}
	for _, raw := range []string{"*1\r\n$s3cret\r\n", "SET k \"s3cret\r\n", "POST /s3cret HTTP/1.1\r\n"} {
		c := p.dial()
		c.Write(raw)
		wantClosed(t, c)
	}
	contains(t, p.get("/s3cret-token"), "404")
	contains(t, p.tryReload(anyPort, "apps: {prod.auth: {password:s3cret}}"), "sublet.yaml:2")
	p.stop()
	lacks(t, s.read(p.stderr), secret)
	lacks(t, s.read(p.stderr), password)
}

func TestBufferLimitIsApplied(t *testing.T) {
	s := newSite(t)
	_, backends := backend(t)
	s.configure(anyPort, backends, oneApp)
	p := s.serve()
	large, small := p.login("prod.auth", "s3cret-auth"), p.login("prod.auth", "s3cret-auth")
	value := strings.Repeat("x", 4<<20)
	equal(t, large.Do("SET", "k", value).String(), "+OK")

	p.reload(anyPort, backends, oneApp, "buffers: 1mb")
	_, _ = large.Conn.Write(resp.AppendCommand(nil, "APPEND", "k", value)) // The gateway may hang up first.
	wantClosed(t, large)
	small.Want("STRLEN k", ":4194304")
}

func TestAClusterIsFoundAndItsLayoutKept(t *testing.T) {
	t.Parallel()
	s, cluster := newSite(t), redistest.StartCluster(t, redistest.Default(t), false)
	backends := "backends: {main: 'redis://" + cluster.Nodes[1].Addr + "," + cluster.Addr() + "'}"
	s.configure(anyPort, backends, oneApp)
	p := s.serve()
	p.login("prod.auth", "s3cret-auth").Want("MSET a 1 b 2", "+OK")
	const spread = "apps: {prod.auth: {password: s3cret-auth, placement: spread}}"
	contains(t, p.tryReload(anyPort, backends, spread), "in the layout pinned, and the config asks for spread")
	p.stop()
	_, stderr := s.run(1, "check", "--connect")
	contains(t, stderr, "set its `placement` back")

	// A start serves the keys where they are, and a reload does not stumble over what it has already.
	s.configure(anyPort, anyAdmin, backends, spread)
	p = s.serve()
	p.login("prod.auth", "s3cret-auth").Want("MGET a b", `["1" "2"]`)
	p.awaitUnmet("prod.auth", "set its `placement` back")
	const more = "apps: {prod.auth: {password: s3cret-auth, placement: spread}, prod.more: {password: s3cret-more}}"
	p.reload(anyPort, backends, more)
	p.stop()

	// With no record of where they are, that app alone is stopped.
	redistest.Dial(t, cluster.Owner(hashslot.Of(placement.Key)).Addr).Want("DEL "+placement.Key, ":1")
	p = s.serve()
	p.login("prod.auth", "s3cret-auth").Want("GET a", "-ERR the namespace is stopped: the Cluster has keys of prod.auth in the layout pinned...")
	p.login("prod.more", "s3cret-more").Want("SET k v", "+OK")
}

func TestSentinelsAreAsked(t *testing.T) {
	t.Parallel()
	s, sentinels := newSite(t), redistest.StartSentinels(t, redistest.Default(t), "60000")
	s.configure(anyPort, "backends: {main: '"+sentinels.URL()+"'}", oneApp)
	s.serve().login("prod.auth", "s3cret-auth").Want("SET k v", "+OK")
	equal(t, sentinels.Primary().Do("GET", "prod:auth:k").Text, "v")
}
