//go:build unix

package binary_test

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sublet/sublet/test/harness/redistest"
)

const (
	plans      = "plans: {free: {memory: 256kb, eviction: noeviction, connections: 2}, pro: {ops: 100000}}"
	tenantsKey = "sublet:tenants:1:{sublet:placement:1}:prod.billing"
	acmePath   = "/api/v1/tenants/prod.billing.acme"
)

func plannedApp(more string) string {
	return "apps: {prod.billing: {password: s3cret-billing, tenants: {secret: s3cret-tenants, " + more + "}}}"
}

// api returns the status and body of a call to the admin API.
func (p *process) api(method, path, body string) string {
	p.t.Helper()
	return p.call(method, path, "s3cret-token", body)
}

// acmePassword is the one that plannedApp's secret gives.
func acmePassword() string {
	mac := hmac.New(sha256.New, []byte("s3cret-tenants"))
	mac.Write([]byte("prod.billing.acme"))
	return hex.EncodeToString(mac.Sum(nil))
}

// authAs returns the reply to a tenant's login.
func (p *process) authAs(id, password string) string {
	c := p.dial()
	defer c.Close()
	return c.Do("AUTH", "prod.billing."+id, password).Text
}

func (p *process) awaitSetting(setting string) {
	p.t.Helper()
	redistest.Eventually(p.t, "the gateway to have "+setting, func() bool { return strings.Contains(p.api("GET", acmePath, ""), setting) })
}

func TestPlansAndSuspensionsHoldOnEveryGateway(t *testing.T) {
	t.Parallel()
	_, backends := backend(t)
	s := newSite(t)
	s.configure(anyPort, anyAdmin, backends, plannedApp(plans+", overrides: {initech: {plan: pro, disabled: true}}"))
	leader, other := s.serve(), s.serve()
	password, value := acmePassword(), strings.Repeat("v", 32<<10)
	acme, app := other.login("prod.billing.acme", password), other.login("prod.billing", "s3cret-billing")
	fill := func() (refusal string) {
		for i := range 20 {
			if reply := acme.Do("SET", fmt.Sprint("k", i), value); reply.IsError() {
				return reply.Text
			}
		}
		return ""
	}
	equal(t, fill(), "")

	contains(t, leader.api("PUT", acmePath, `{"plan": "free"}`), `200 {"login":"prod.billing.acme","plan":"free"`)
	other.awaitSetting(`"plan":"free"`)
	redistest.Eventually(t, "the plan to bind", func() bool { return strings.HasPrefix(fill(), "OOM") })
	other.login("prod.billing.acme", password)
	contains(t, other.authAs("acme", password), "max number of clients")
	s.output("tenant", "set", "prod.billing.acme", "--limits", "{memory: 64mb}")
	redistest.Eventually(t, "its own limit to bind", func() bool { return fill() == "" })

	blocked := other.login("prod.billing", "s3cret-billing")
	blocked.Send("BLPOP", "t:acme:queue", "0")
	script := []string{"EVAL", "return redis.call('exists', ARGV[1])", "0", "t:acme:k0"}
	equal(t, app.Do(script...).Int(), 1)
	contains(t, leader.api("PUT", acmePath, `{"suspended": true}`), `"plan":"free","suspended":true`)
	contains(t, leader.authAs("acme", password), "WRONGPASS")
	wantClosed(t, acme)
	wantClosed(t, blocked)
	contains(t, app.Do("GET", "t:acme:k0").Text, "NOPERM the tenant acme is disabled")
	contains(t, app.Do(script...).Text, "disabled")
	app.Want("SET t:globex:k v", "+OK")

	s.output("tenant", "set", "prod.billing.acme", "--resume")
	redistest.Eventually(t, "the tenant to be resumed", func() bool { return app.Do(script...).Int() == 1 })
	contains(t, leader.api("PUT", "/api/v1/tenants/prod.billing.initech", `{"suspended": false}`), `"plan":"pro","suspended":false,"state":"disabled"`)
	contains(t, leader.api("GET", "/api/v1/tenants?app=prod.billing&limit=1", ""), `"next":"prod.billing.acme"`)
	rest := leader.api("GET", "/api/v1/tenants?app=prod.billing&after=prod.billing.acme", "")
	contains(t, rest, "initech")
	lacks(t, rest, "acme")

	contains(t, other.tryReload(anyPort, anyAdmin, backends, plannedApp("shared: [all]")), "the plan free is in use by 1 tenant")
	contains(t, s.serve().await("tenants have a plan that the config lacks", 1).text("plan"), "free")
}

func TestTheTenantAPIRefusesBadInput(t *testing.T) {
	t.Parallel()
	_, backends := backend(t)
	s := newSite(t)
	s.configure(anyPort, anyAdmin, backends, plannedApp(plans))
	p := s.serve()
	for body, cause := range map[string]string{
		`{}`:                               "say what to change",
		`{"plan": "gold"}`:                 "free, pro",
		`{"plan": 3}`:                      "plan must be a name",
		`{"suspend": true}`:                "unknown field",
		`{"limits": []}`:                   "must be an object",
		`{"limits": {"ops": -1}}`:          "ops: must be from 1",
		`{"limits": {"memory": "4mb"}}`:    "needs `eviction`",
		`{"limits": {"ops": "${GORACE}"}}`: "whole number",
	} {
		answer := p.api("PUT", acmePath, body)
		contains(t, answer, "400 ")
		contains(t, answer, cause)
	}
	contains(t, p.api("DELETE", "/api/v1/tenants/prod.billing", ""), "400 ")
	contains(t, p.api("GET", "/api/v1/tenants/prod.shop.acme", ""), "404 ")
	contains(t, p.get(acmePath), "401 ")
	equal(t, p.api("GET", "/api/v1/tenants", ""), `200 {"tenants":[]}`)
}

func TestEraseOnAFullBackend(t *testing.T) {
	t.Parallel()
	redis, backends := backend(t)
	s := newSite(t)
	s.configure(anyPort, anyAdmin, backends, plannedApp(plans))
	p, direct := s.serve(), redistest.Dial(t, redis.Addr)
	app := p.login("prod.billing", "s3cret-billing")
	acme := p.login("prod.billing.acme", acmePassword())
	sha := acme.Do("SCRIPT", "LOAD", "return 1").Text
	for _, tenant := range []string{"acme", "globex", "initech"} {
		app.Want("SET t:"+tenant+":k v", "+OK")
	}
	direct.Want("CONFIG SET maxmemory 1", "+OK")
	contains(t, p.api("DELETE", acmePath, ""), `200 {"login":"prod.billing.acme","suspended":true,"deleted":1}`)
	wantClosed(t, acme)
	s.refuses("nothing was deleted", "tenant", "erase", "prod.billing.globex")
	equal(t, s.output("tenant", "erase", "prod.billing.globex", "--yes"), "Suspended prod.billing.globex, and deleted 1 key.")
	direct.Want("EXISTS prod:billing:t:acme:k prod:billing:t:globex:k prod:billing:t:initech:k", ":1")
	equal(t, p.await("audit", 2).text("action"), "erase")

	direct.Want("CONFIG SET maxmemory 0", "+OK")
	p.api("PUT", acmePath, `{"suspended": false}`)
	equal(t, p.login("prod.billing.acme", acmePassword()).Do("SCRIPT", "EXISTS", sha).Elems[0].Int(), 0)
}

func TestASuspensionOutlivesItsRecord(t *testing.T) {
	t.Parallel()
	redis, backends := backend(t)
	s := newSite(t)
	s.configure(anyPort, anyAdmin, backends, plannedApp(plans))
	p, direct, password := s.serve(), redistest.Dial(t, redis.Addr), acmePassword()
	awaitPutBack := func() {
		t.Helper()
		redistest.Eventually(t, "the record to be put back", func() bool { return strings.Contains(direct.Do("HGET", tenantsKey, "t:acme").Text, " 1 ") })
	}
	p.api("PUT", acmePath, `{"plan": "pro", "suspended": false}`)
	snapshot := direct.Do("DUMP", tenantsKey).Text
	p.api("PUT", acmePath, `{"suspended": true}`)
	direct.Do("RESTORE", tenantsKey, "0", snapshot, "REPLACE")
	awaitPutBack()

	// With no gateway running, only the disk knows of the suspension.
	p.kill()
	direct.Want("FLUSHALL", "+OK")
	contains(t, s.output("tenant", "set", "prod.billing.acme", "--plan", "free"), "suspended")
	p = s.serve()
	contains(t, p.authAs("acme", password), "WRONGPASS")
	p.awaitSetting(`"plan":"free","suspended":true`)
	awaitPutBack()
	p.stop()

	damage := func() []string {
		files, _ := filepath.Glob(s.path("sublet-data", "tenants", "prod.billing", "*.tenants"))
		for _, file := range files {
			info, err := os.Stat(file)
			s.must(err)
			equal(t, info.Mode().Perm(), 0o600)
			s.must(os.Truncate(file, info.Size()/2))
		}
		return files
	}
	damage()
	p = s.serve()
	p.awaitSetting(`"suspended":true`)
	equal(t, p.get("/readyz"), "200 ok")
	p.stop()

	files := damage()
	direct.Want("FLUSHALL", "+OK")
	p = s.serve()
	contains(t, p.authAs("acme", password), "is damaged")
	app := p.login("prod.billing", "s3cret-billing")
	contains(t, app.Do("GET", "t:acme:k").Text, "is damaged")
	contains(t, p.get("/readyz"), "503")
	for _, file := range files {
		s.must(os.Remove(file))
	}
	redistest.Eventually(t, "the app to be served", func() bool { return !app.Do("GET", "t:acme:k").IsError() })

	s.output("tenant", "set", "prod.billing.acme", "--suspend")
	p.awaitSetting(`"suspended":true`)
	p.stop()
	redis.Kill()
	contains(t, s.serve().authAs("acme", password), "WRONGPASS")
}

func TestTenantsSettingsFollowAMoveToACluster(t *testing.T) {
	t.Parallel()
	redis, _ := backend(t)
	cluster := redistest.StartCluster(t, redistest.Default(t), false)
	s := newSite(t)
	s.configure(anyPort, anyAdmin, fmt.Sprintf("backends: {main: 'redis://%s', next: 'redis://%s'}", redis.Addr, cluster.Nodes[0].Addr), plannedApp(plans))
	s.output("tenant", "set", "prod.billing.acme", "--plan", "free")
	s.output("move", "prod.billing", "--to", "next", "--yes")
	redis.Kill()
	p, password := s.serve(), acmePassword()
	acme := p.login("prod.billing.acme", password)
	p.login("prod.billing.acme", password)
	contains(t, p.authAs("acme", password), "max number of clients")
	s.output("tenant", "set", "prod.billing.acme", "--suspend")
	wantClosed(t, acme)
	contains(t, s.output("tenant", "list"), "prod.billing.acme  free  suspended")
}

func TestALimitThatTheBackendCannotKeepIsRefused(t *testing.T) {
	t.Parallel()
	_, backends := backend(t, "--rename-command", "PUBLISH", "")
	s := newSite(t)
	s.configure(anyPort, backends, plannedApp("shared: [all]"))
	s.refuses("has a memory limit, but", "tenant", "set", "prod.billing.acme", "--limits", "{memory: 4mb, eviction: allkeys-lru}")
	contains(t, s.output("tenant", "set", "prod.billing.acme", "--limits", "{connections: 3}"), "connections:3")
}

func TestAGatewayThatMissedASuspensionWaitsForItsBackend(t *testing.T) {
	t.Parallel()
	redis, backends := backend(t, "--appendonly", "yes", "--appendfsync", "always")
	s := newSite(t)
	s.configure(anyPort, backends, plannedApp(plans))
	s.output("tenant", "set", "prod.billing.acme", "--suspend")
	redis.Kill()
	app := s.serve().login("prod.billing", "s3cret-billing")
	redis.Restart()
	redistest.Eventually(t, "the suspension to be read", func() bool {
		reply := app.Do("SET", "t:acme:k", "v")
		equal(t, reply.IsError(), true)
		return strings.Contains(reply.Text, "suspended")
	})
}
