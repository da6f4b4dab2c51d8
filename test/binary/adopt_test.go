//go:build unix

package binary_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/ops/migrate"
	"github.com/sublet/sublet/test/harness/redistest"
)

func (s *site) adopt(status int, login, from string, more ...string) migrate.AdoptResult {
	s.t.Helper()
	stdout, _ := s.run(status, append([]string{"adopt", "prod." + login, "--from", from, "--json"}, more...)...)
	return decode[migrate.AdoptResult](s.t, stdout)
}

func TestAdoptALogicalDatabase(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) {
		t.Parallel()
		e, source := newEstate(t, plain(t), plain(t)), standalone(t, f)
		old := redistest.Dial(t, source.servers[0].Addr)
		all(t, old, "SET other v", "SELECT 3")
		furnish(t, old, true)
		want, c := contents(old), e.serve().as("billing.acme")
		c.Want("SELECT 5", "+OK")

		equal(t, e.adopt(0, "billing.acme", source.url+"/3", "--db", "5", "--dry-run").Adopted, len(want))
		equal(t, len(e.main.keys("prod:*")), 0)
		equal(t, e.adopt(0, "billing.acme", source.url+"/3", "--db", "5").Adopted, len(want))
		sameContents(t, contents(c), want)

		all(t, c, "SET text ours", "HSET large:hash 7 ours", "XACK jobs g 3-1", "DEL list", "PERSIST number")
		again := e.adopt(2, "billing.acme", source.url+"/3", "--db", "5")
		equal(t, fmt.Sprint(again.Adopted, again.Present, again.Conflicts.Count), fmt.Sprint(1, len(want)-4, 3))
		c.Want("GET text", `"ours"`)
		c.Want("HGET large:hash 7", `"ours"`)
		sameContents(t, contents(old), want)
	})
}

func TestAdoptFromTheBackendItself(t *testing.T) {
	e := twoServers(t)
	e.configure(e.config(`apps:
  prod.auth: {password: s3cret, contexts: [session]}
  prod.shop: {password: s3cret}
  prod.tiny: {password: s3cret, limits: {memory: 1mb, eviction: allkeys-lru}}
  prod.billing: {password: s3cret, tenants: {secret: s3cret}}`)...)
	all(t, redistest.Dial(t, e.main.servers[0].Addr), "MSET a[1]*session:1 s a[1]*token:1 t a1session:2 no prod:billing:t:acme:k theirs sublet:other x")

	said := e.output("adopt", "prod.auth", "--from", e.main.url, "--prefix", "a[1]*")
	contains(t, said, "Adopted 2 keys")
	contains(t, said, "Out of this login's reach, since a key's first segment must be one of this app's contexts: session: 1 key.\n  token:1")
	equal(t, fmt.Sprint(e.main.keys("prod:auth:*")), "[prod:auth:session:1 prod:auth:token:1]")
	equal(t, e.adopt(0, "billing", e.main.url, "--prefix", "a1", "--dry-run").Unreachable.Count, 1)

	for _, adopted := range []int{3, 0} { // Neither neighbours' keys nor its own copies come along.
		equal(t, e.adopt(0, "shop", e.main.url).Adopted, adopted)
	}
	equal(t, e.adopt(0, "shop", e.main.url, "--prefix", "prod:billing:t:acme:").Adopted, 1)

	e.main.do("MSET", "prod:tiny:held", strings.Repeat("x", 600_000), "big:blob", strings.Repeat("x", 600_000))
	e.refuses("past its memory limit of 1.0 MiB", "adopt", "prod.tiny", "--from", e.main.url, "--prefix", "big:")
	e.main.servers[0].Do("CONFIG", "SET", "maxmemory", "2mb")
	e.refuses("backend main has no room", "adopt", "prod.shop", "--from", e.main.url, "--prefix", "big:")
	e.refuses("--from: ", "adopt", "prod.shop", "--from", "redis://:s3cret/word@host/3")
	e.refuses("--db must be", "adopt", "prod.shop", "--from", e.main.url, "--db", "256")
	e.refuses("only 16 databases", "adopt", "prod.shop", "--from", e.main.url, "--db", "16")
	e.refuses("DB index is out of range", "adopt", "prod.shop", "--from", e.main.url+"/99")
}

// Its ACL makes the source lack what servers before 4.0 do, and DUMP too.
func TestAdoptBetweenClustersFromALimitedSource(t *testing.T) {
	t.Parallel()
	source := clustered(t, redistest.Default(t))
	for i := range 20 {
		source.do("HSET", fmt.Sprintf("old:t:%d:k", i), "f", "v")
		source.do("EXPIRE", fmt.Sprintf("old:t:%d:k", i), "5000")
	}
	for _, server := range source.servers {
		server.Do("ACL", "SETUSER", "default", "-memory", "-pexpiretime", "-dump", "-@write")
	}
	e := newEstate(t, clustered(t, redistest.Default(t)), plain(t))
	e.configure(e.config("apps: {prod.billing: {password: s3cret, tenants: {secret: s3cret}}, prod.auth: {password: s3cret, placement: spread}}")...)
	for login, stored := range map[string]string{"billing": "prod:billing:t:{7}:k", "auth": "prod:auth:t:7:k"} {
		equal(t, e.adopt(0, login, source.url, "--prefix", "old:").Adopted, 20)
		equal(t, e.main.do("HGET", stored, "f").Text, "v")
		equal(t, (e.main.do("TTL", stored).Int()+500)/1000, 5)
		equal(t, e.adopt(0, login, source.url, "--prefix", "old:").Present, 20)
	}
	equal(t, len(e.main.keys("prod:*")), 40)
	e.refuses("only database 0", "adopt", "prod.auth", "--from", source.url+"/1")
}

func TestAdoptFromInsideANamespace(t *testing.T) {
	e := twoServers(t)
	e.main.do("MSET", "prod:billing:old", "v", "prod:billing:t:a:k", "v", "prod:billing:t:a.b:k", "v", "prod:billing:t:ab:k", "v")
	equal(t, e.adopt(0, "billing.acme", e.main.url, "--prefix", "prod:billing:").Adopted, 1)
	equal(t, e.adopt(0, "billing.acme", e.main.url, "--prefix", "prod:billing:t:a").Adopted, 0)
	equal(t, e.adopt(0, "billing.acme", e.main.url, "--prefix", "prod:billing:t:a:").Adopted, 1)
	equal(t, fmt.Sprint(e.main.keys("*acme*")), "[prod:billing:t:acme:k prod:billing:t:acme:old]")
	equal(t, e.adopt(0, "billing", e.main.url, "--prefix", "prod:billing:t:a").Adopted, 0)

	// Its own prefix counts on a backend where it does not live.
	e.billingOn("big", "")
	e.main.do("SET", "prod:billing:t:a:\xff", "theirs")
	e.big.do("SET", "prod:billing:t:a:\xff", "ours")
	intake := e.adopt(2, "billing", e.main.url, "--prefix", "prod:billing:")
	equal(t, fmt.Sprint(intake.Adopted, intake.Conflicts.Base64), "6 [dDphOv8=]")
}
