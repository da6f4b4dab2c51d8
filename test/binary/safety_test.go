//go:build unix

package binary_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/sublet/sublet/test/harness/redistest"
)

func TestAnAppLogsInByItsPasswordAlone(t *testing.T) {
	t.Parallel()
	_, backends := backend(t)
	s := newSite(t)
	s.configure(anyPort, anyAdmin, backends, plannedApp(plans))
	c := s.serve().dial()
	c.Want("AUTH s3cret-billing", "+OK")
	c.Want("ACL WHOAMI", `"prod.billing"`)
}

func TestAUsersPasswordOpensNoTenantsLogin(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	for password, cause := range map[string]string{
		"s3cret-acme": "the password of the tenant acme",
		"s3cret-new":  "tenants.secret",
		"s3cret-old":  "tenants.secret",
	} {
		s.configure(anyPort, "backends: {main: 'redis://"+redistest.FreeAddr(t)+"'}",
			"apps: {prod.billing: {password: s3cret-billing, users: {support: {access: read, password: "+password+"}},",
			"  tenants: {secret: [s3cret-new, s3cret-old], overrides: {acme: {password: s3cret-acme}}}}}")
		s.refuses(cause, "url", "prod.billing")
	}
}

func TestEraseLeavesNothingInSlowLogs(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t, redistest.Default(t), "--slowlog-log-slower-than", "0")
	s := newSite(t)
	s.configure(anyPort, anyAdmin, "backends: {main: 'redis://"+redis.Addr+"'}", plannedApp(plans))
	p := s.serve()
	app, acme := p.login("prod.billing", "s3cret-billing"), p.login("prod.billing.acme", acmePassword())
	const slow = "for i = 1, 2e6 do end"
	acme.Do("EVAL", slow, "1", "own", "private")
	app.Do("EVAL", slow, "1", "t:acme:pooled", "private")
	app.Do("EVAL", slow, "1", "t:acme2:k")
	redistest.Eventually(t, "the entries", func() bool { return app.Do("SLOWLOG", "LEN").Int() == 3 })

	contains(t, p.api("DELETE", acmePath, ""), "200 ")
	p.api("PUT", acmePath, `{"suspended": false}`)
	p.login("prod.billing.acme", acmePassword()).Want("SLOWLOG GET", "[]")
	left := app.Do("SLOWLOG", "GET").String()
	lacks(t, left, "private")
	contains(t, left, "t:acme2:k")
}

func TestAChangeDoesNotVouchForADamagedFile(t *testing.T) {
	t.Parallel()
	redis, backends := backend(t)
	s := newSite(t)
	s.configure(anyPort, anyAdmin, backends, plannedApp(plans))
	p := s.serve()
	p.api("PUT", acmePath, `{"suspended": true}`)
	files, _ := filepath.Glob(s.path("sublet-data", "tenants", "prod.billing", "*.tenants"))
	const globex = "/api/v1/tenants/prod.billing.globex"
	p.api("PUT", globex, `{"plan": "pro"}`)
	p.stop()
	for _, file := range files {
		s.must(os.Truncate(file, 10))
	}
	redistest.Dial(t, redis.Addr).Want("FLUSHALL", "+OK")

	// An erasure also waits until the gateway has read the backend again.
	p = s.serve()
	p.api("DELETE", globex, "")
	contains(t, p.authAs("acme", acmePassword()), "is damaged")
}
