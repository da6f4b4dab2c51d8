//go:build unix

package binary_test

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/lua"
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

func TestCopyPutsNoUnconfinedFunctionOnABackend(t *testing.T) {
	t.Parallel()
	e := backupEstate(t, plain(t), plain(t))
	p := e.serve()
	acme := p.as("billing.acme")
	all(t, p.as("auth"), "SET k theirs")
	stored := lua.TagOf(keyspace.Name{Env: "prod", App: "billing", Tenant: "acme"}).Join("peek")
	acme.Send("FUNCTION", "LOAD", "#!lua name=lib\nredis.register_function('"+stored+"', function() return redis.call('get', 'prod:auth:k') end)")
	acme.Expect(`"lib"`)
	e.refuses("function libraries", "copy", "prod.billing.acme", "--to", e.main.url+"/3")
	acme.Want("FCALL peek 0", "-ERR Function not found")
}

func TestBackupAndEraseTakeJustTheirTenant(t *testing.T) {
	t.Parallel()
	e := backupEstate(t, plain(t), plain(t))
	p := e.serve()
	for app, stem := range map[string]string{"billing": "t:%s:", "shop": "tenant_%s_"} {
		pool, acme := p.as(app), p.as(app+".acme")
		for _, id := range []string{"ac", "acme2", "acme-eu", "ACME"} {
			all(t, pool, "SELECT 1", "SET "+fmt.Sprintf(stem, id)+"k theirs", "SELECT 0", "SET "+fmt.Sprintf(stem, id)+"k theirs")
		}
		others := everything(t, pool)
		all(t, acme, "SET k own", "SET page:/search?q=_sublet:restoring: own")
		own := everything(t, acme)
		e.output("backup", "prod."+app+".acme", "-o", app)
		lacks(t, e.read(app), "theirs")
		e.output("restore", "prod."+app+".acme", app, "--replace", "--yes")
		sameContents(t, everything(t, acme), own)
		e.output("tenant", "erase", "prod."+app+".acme", "--yes")
		e.output("tenant", "set", "prod."+app+".acme", "--resume")
		equal(t, len(e.main.keys("*own*"))+len(e.main.keys("*:acme:*"))+len(e.big.keys("*_acme_*")), 0)
		sameContents(t, everything(t, pool), others)
	}
}

func TestASuspensionClosesEveryWayIn(t *testing.T) {
	t.Parallel()
	_, backends := backend(t)
	s := newSite(t)
	s.configure(anyPort, anyAdmin, backends, "apps: {prod.billing: {password: s3cret-billing, users: {dev: {access: write, password: s3cret-dev}},",
		"  tenants: {secret: s3cret-tenants, overrides: {acme2: {password: s3cret-acme2}}}}}")
	p := s.serve()
	open := func(login, password, command string) *redistest.Client {
		c := p.login(login, password)
		equal(t, c.Do(strings.Fields(command)...).IsError(), false)
		return c
	}
	neighbour := open("prod.billing", "s3cret-billing", "SUBSCRIBE t:acme2:news")
	shut := []*redistest.Client{
		open("prod.billing.acme", acmePassword(), "SUBSCRIBE news"),
		open("prod.billing.acme", acmePassword(), "MONITOR"),
		open("dev~prod.billing.acme", "s3cret-dev", "WATCH k"),
		open("prod.billing", "s3cret-billing", "SUBSCRIBE t:acme:news"),
		open("dev~prod.billing", "s3cret-dev", "PSUBSCRIBE t:acme:*"),
	}
	queued := open("prod.billing", "s3cret-billing", "MULTI")
	queued.Want("SET t:acme:k v", "+QUEUED")

	contains(t, p.api("PUT", acmePath, `{"suspended": true}`), "200 ")
	for _, c := range shut {
		s.must(c.Conn.SetReadDeadline(time.Now().Add(redistest.Patience)))
		_, err := io.Copy(io.Discard, c.Conn) // The monitor may have lines first.
		equal(t, os.IsTimeout(err), false)
	}
	queued.Want("EXEC", "-EXECABORT...")
	p.dial().Want("AUTH dev~prod.billing.acme s3cret-dev", "-WRONGPASS...")
	p.dial().Want("AUTH prod.billing.acme:"+acmePassword(), "-WRONGPASS...")
	equal(t, p.authAs("acme2", "s3cret-acme2"), "OK")
	neighbour.Want("PING", `["pong" ""]`)
}
