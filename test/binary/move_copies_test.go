//go:build unix

package binary_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/sublet/sublet"
	"github.com/sublet/sublet/internal/peers/placement"
	"github.com/sublet/sublet/internal/redis/hashslot"
	"github.com/sublet/sublet/test/harness/redistest"
)

func (s *store) has(pattern string) string { return fmt.Sprint(s.keys(pattern)) }

// cacheInvoices stores the library's entries 1 and 2 of a tenant, each with a tag of its own.
func (p *process) cacheInvoices(app, tenant string) {
	client, err := sublet.Open(p.t.Context(), sublet.Config{URL: "redis://prod." + app + ":" + secret + "@" + p.address(), Timeout: redistest.Patience})
	p.must(err)
	defer client.Close()
	cache, err := sublet.New(client, "invoice", sublet.Options[int, int]{
		TTL:  time.Hour,
		Load: func(_ context.Context, id int) (int, error) { return id, nil },
		Tags: func(id, _ int) []string { return []string{fmt.Sprint("tag", id)} },
	})
	p.must(err)
	for id := 1; id <= 2; id++ {
		_, err := cache.Get(sublet.WithTenant(p.t.Context(), tenant), id)
		p.must(err)
	}
}

func TestInvalidationReachesOldCopies(t *testing.T) {
	t.Parallel()
	for _, app := range []string{"billing", "auth"} { // Only the library knows of auth's tenants.
		for _, fromCluster := range []bool{false, true} {
			t.Run(fmt.Sprint(app, fromCluster), func(t *testing.T) {
				t.Parallel()
				e := newEstate(t, plain(t), plain(t))
				if fromCluster {
					e.main = clustered(t, redistest.Default(t))
				}
				e.configure(append(e.config(movingApps), anyAdmin)...)
				p, login := e.serve(), "prod."+app+".acme"
				all(t, p.as(app), "SET t:acme:k v", "SET t:acme:session v", "SET t:acme2:k v", "SELECT 3", "SET t:acme:k v")
				p.cacheInvoices(app, "acme")
				p.cacheInvoices(app, "globex")
				e.move(app, "big")

				equal(t, p.call("POST", "/api/v1/invalidate", "s3cret-token", `{"app": "prod.`+app+`", "tenant": "acme", "keys": ["k"], "db": 3}`),
					`200 {"removed":1,"keys":[{"db":3,"key":"k"}],"old_copies":[{"backend":"main","keys":1}]}`)
				equal(t, e.main.has("*@3*"), "[]")
				contains(t, e.output("invalidate", login, "--tag", "tag1"), "removed 1 key from "+login+", and 1 from the old copy on main")
				equal(t, e.main.has("*acme*invoice:1"), "[]")
				contains(t, e.output("invalidate", login, "--all"), "and 1 from the old copy on main")
				equal(t, e.main.has("*acme*invoice*"), "[]")
				equal(t, len(e.main.keys("*globex*invoice*"))+len(e.main.keys("*:k"))+len(e.main.keys("*session")), 5)
			})
		}
	}
}

func TestPurgeReachesOldCopies(t *testing.T) {
	e := twoServers(t)
	third := clustered(t, redistest.Default(t))
	e.configure(anyPort, "timeouts: {backend: 60s}", fmt.Sprintf("backends: {main: '%s', big: '%s', third: '%s'}", e.main.url, e.big.url, third.url), movingApps)
	p := e.serve()
	app, acme := p.as("billing"), p.as("billing.acme")
	all(t, app, "SET plans:gold v", "SET t:acme:a v", "SET t:acme:b v", "SET t:globex:a v", "SET t:acme2:a v")
	all(t, p.as("auth"), "SET t:acme:a v")
	install(app)
	install(acme)
	e.move("billing.acme", "third")
	e.move("billing.acme", "big") // Neither side's record names main now.
	e.move("billing.globex", "big")

	contains(t, e.output("purge", "prod.billing.acme", "--dry-run"), ", and 2 from the old copy on main, and 2 from the old copy on third, and any")
	contains(t, e.output("purge", "prod.billing", "t:*:b", "--yes"), "Deleted 1 key from prod.billing, and 1 from the old copy on main, and 1 from the old copy on third.")
	equal(t, e.main.has("*:b")+third.has("*:b")+e.main.libraries()+third.libraries(), "[][]2222")

	e.output("purge", "prod.billing.acme", "--yes")
	equal(t, e.main.has("*billing?acme}*")+third.has("*acme*")+e.main.libraries()+third.libraries(), "[][]1111")
	equal(t, e.main.has("prod:*"), "[prod:auth:t:acme:a prod:billing:plans:gold prod:billing:t:acme2:a prod:billing:t:globex:a]")
	app.Want("FCALL fetch 1 t:globex:a", `"v"`)

	contains(t, e.output("purge", "prod.billing", "--yes"), "Deleted 3 keys from prod.billing, and 1 from the old copy on main.")
	equal(t, e.main.has("prod:*")+e.big.has("prod:*")+third.libraries(), "[prod:auth:t:acme:a][]000")
}

func TestDeletionSaysWhenACopyIsOutOfReach(t *testing.T) {
	e := twoServers(t)
	p := e.serve()
	c := p.as("auth")
	all(t, c, numbered(1500, "SET k:# #")...)
	all(t, p.as("billing"), "SET t:acme:k v")

	e.freezeWhen("auth", placement.Copying, func() bool { return e.big.do("EXISTS", "prod:auth:k:1").Int() == 1 }).Kill()
	e.refuses("big has a partial copy", "invalidate", "prod.auth", "--key", "k:1")
	c.Want("EXISTS k:1", ":0")
	stdout, stderr := e.run(1, "purge", "prod.auth", "k:2", "--yes")
	contains(t, stdout, "It cannot be complete yet: big has a partial copy")
	contains(t, stderr, "the purge stopped after 1 key; run it again")
	e.output("purge", "prod.billing", "--yes")
	e.move("auth", "big")
	e.output("invalidate", "prod.auth", "--key", "k:1")

	e.main.servers[0].Kill()
	e.refuses("backend main may have an old copy", "invalidate", "prod.auth", "--key", "k:3")
	c.Want("EXISTS k:3", ":0")
	e.configure(anyPort, "backends: {big: '"+e.big.url+"'}", "apps: {prod.auth: {password: s3cret, backend: big}}")
	e.output("invalidate", "prod.auth", "--key", "k:3")
}

func TestInvalidationNoticesAMoveThatHasJustBegun(t *testing.T) {
	e := twoServers(t)
	e.configure(append(e.config(movingApps), anyAdmin)...)
	p := e.serve()
	all(t, p.as("auth"), numbered(1500, "SET k:# #")...)
	e.freezeWhen("auth", placement.Copying, func() bool { return e.big.do("EXISTS", "prod:auth:k:1").Int() == 1 }).Kill()
	contains(t, p.call("POST", "/api/v1/invalidate", "s3cret-token", `{"app": "prod.auth", "keys": ["k:1"]}`), "big has a partial copy")
}

func TestDeletionLeavesAMovesTargetAloneUnderAnyName(t *testing.T) {
	e := twoServers(t)
	e.configure(anyPort, "timeouts: {backend: 60s}", fmt.Sprintf("backends: {main: '%s', big: '%[2]s', alias: '%[2]s'}", e.main.url, e.big.url), movingApps)
	all(t, e.serve().as("auth"), numbered(1500, "SET k:# #")...)
	e.freezeWhen("auth", placement.Copying, func() bool { return e.big.do("EXISTS", "prod:auth:k:1").Int() == 1 }).Kill()
	e.refuses("big has a partial copy", "invalidate", "prod.auth", "--key", "k:1")
	equal(t, e.big.has("*:k:1"), "[prod:auth:k:1]")
}

func TestDeletionReachesCopiesOfAnAppThatHadTenants(t *testing.T) {
	e := twoServers(t)
	e.main.do("MSET", "prod:billing:k", "v", "prod:billing:t:acme:k", "v")
	e.move("billing.acme", "big", "--delete-old")
	e.move("billing.acme", "main")
	e.configure(e.config("apps: {prod.billing: {password: s3cret}}")...)
	contains(t, e.output("purge", "prod.billing", "t:*", "--yes"), "and 1 from the old copy on big.")
	e.move("billing", "big")
	contains(t, e.output("invalidate", "prod.billing", "--key", "k"), "and 1 from the old copy on main")
}

func TestPurgeEndsThoughAnOldCopyIsWrittenTo(t *testing.T) {
	t.Parallel()
	e := newEstate(t, clustered(t, redistest.Default(t)), plain(t))
	const key = "prod:{auth}:k"
	e.main.do("SET", key, "v")
	e.move("auth", "big")
	// The writer is never absent for as long as a pass over these takes.
	e.main.cluster.Owner(hashslot.Of(key)).Do("EVAL", "for i = 1, 100000 do redis.call('set', '{auth}' .. i, 'v') end", "0")
	direct := redistest.Dial(t, e.main.cluster.Owner(hashslot.Of(key)).Addr)
	purge := e.launch("purge", "prod.auth", "--yes")
	for i, deadline := 0, time.Now().Add(redistest.Patience); purge.Running(); i++ {
		direct.Do("SET", fmt.Sprint(key, i), "v")
		if time.Now().After(deadline) {
			t.Fatal("the purge does not end")
		}
	}
	contains(t, purge.Log(), "keys keep appearing")
}
