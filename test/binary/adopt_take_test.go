//go:build unix

package binary_test

import (
	"bytes"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/sublet/sublet/test/harness/redistest"
)

func TestTakeRenamesEveryKindOfKey(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) {
		t.Parallel()
		e := newEstate(t, standalone(t, f), plain(t))
		old := redistest.Dial(t, e.main.servers[0].Addr)
		all(t, old, "SET text outside", "SELECT 3")
		furnish(t, old, true)
		want, c := contents(old), e.serve().as("billing.acme")
		c.Want("SELECT 5", "+OK")
		take := []string{"--take", "--db", "5"}

		equal(t, e.adopt(0, "billing.acme", e.main.url+"/3", append(take, "--dry-run")...).Adopted, len(want))
		sameContents(t, contents(old), want)
		equal(t, e.adopt(0, "billing.acme", e.main.url+"/3", take...).Adopted, len(want))
		sameContents(t, contents(c), want)
		old.Want("DBSIZE", ":0")
		equal(t, e.main.do("GET", "text").Text, "outside")

		all(t, old, "SET text theirs", "SET number 42", "SET new v")
		again := e.adopt(2, "billing.acme", e.main.url+"/3", take...)
		equal(t, fmt.Sprint(again.Adopted, again.Present, again.Conflicts.Keys), "1 1 [text]")
		old.Want("MGET text number new", `["theirs" "42" nil]`)
		c.Want("MGET text number new", `["v" "42" "v"]`)
	})
}

func TestTakeNeverStrandsOrReplacesAKey(t *testing.T) {
	t.Parallel()
	main := plain(t)
	old := redistest.Dial(t, main.servers[0].Addr)
	// Both names of old:a are in use in the other database.
	all(t, old, "SET old:a outside", "SELECT 2", "MSET old:a 1 old:b 2 prod:auth:a bystander")
	main.upsetAt(t, "allow-oom", 1, func() { main.do("SET", "prod:auth:b", "late") })
	e := oneServer(t, main, authAlone)
	args := []string{"adopt", "prod.auth", "--from", main.url + "/2", "--prefix", "old:", "--take"}

	main.servers[0].Do("ACL", "SETUSER", "default", "-move")
	e.refuses("EVAL: ", args...)
	old.Want("MGET old:a old:b prod:auth:a", `["1" "2" "bystander"]`)
	old.Want("DBSIZE", ":3")

	main.servers[0].Do("ACL", "SETUSER", "default", "+move")
	said, _ := e.run(2, args...)
	contains(t, said, "In conflict with what is there, which stays: 1 key.\n  b")
	old.Want("MGET old:a old:b prod:auth:a", `[nil "2" "bystander"]`)
	equal(t, main.do("MGET", "old:a", "prod:auth:a", "prod:auth:b").String(), `["outside" "1" "late"]`)
	main.holds(t, 0, 3)
	main.holds(t, 2, 2)
}

func TestTakeGoesOnAfterAnInterruption(t *testing.T) {
	t.Parallel()
	main := plain(t)
	main.stock(2, "k:", 2000, 10, "EX", "5000")
	var calls atomic.Int64
	main.url = "redis://" + redistest.Relay(t, main.servers[0].Addr, func(sent []byte) bool {
		return !bytes.Contains(sent, []byte("allow-oom")) || calls.Add(1) != 10
	})
	e := oneServer(t, main, authAlone)
	e.refuses("running it again goes on from there", "adopt", "prod.auth", "--from", main.url+"/2", "--take")
	done := len(main.keys("prod:auth:k:*"))
	main.holds(t, 2, 2000-done)
	equal(t, e.adopt(0, "auth", main.url+"/2", "--take").Adopted, 2000-done)
	main.holds(t, 0, 2000)
	contains(t, main.info("db0"), "expires=2000")
}

func TestTakeOnAServerThatIsFull(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) {
		for _, policy := range []string{"allkeys-lru", "volatile-lru", "noeviction"} {
			t.Run(policy, func(t *testing.T) {
				t.Parallel()
				main := standalone(t, f)
				// At these counts no table is in the middle of doubling, which would free memory later.
				main.stock(0, "outside:", 10_000, 1000, "EX", "5000")
				main.stock(0, "auth_database_", 3000, 100, "EX", "5000")
				main.stock(2, "k", 7000, 10, "EX", "5000")
				e := oneServer(t, main, "{prod.auth: {password: s3cret, limits: {eviction: noeviction}}}")
				same := []string{"--take", "--prefix", "auth_database_"}
				if policy == "noeviction" {
					main.bound(main.used()-100<<10, policy)
				} else { // A connection takes memory, and so does a command's first use.
					main.bound(main.used()+250<<10, policy)
					e.refuses("has no room to work in", append([]string{"adopt", "prod.auth", "--from", main.url}, same...)...)
					main.bound(main.used()+400<<10, policy)
				}

				intake := e.adopt(0, "auth", main.url, same...)
				equal(t, fmt.Sprint(intake.Adopted, intake.Growth), "3000 0")
				if policy != "noeviction" {
					main.bound(main.used()+300<<10, policy)
					e.refuses("the keys' new names and tables need up to", "adopt", "prod.auth", "--from", main.url+"/2", "--take")
					main.holds(t, 2, 7000)
					main.bound(main.used()+2<<20, policy)
				}
				before := main.used()
				intake = e.adopt(0, "auth", main.url+"/2", "--take")
				if grown := int64(main.used() - before); grown > intake.Growth+150<<10 {
					t.Errorf("the server has grown by %d, and not by %d", grown, intake.Growth)
				}
				main.holds(t, 0, 20_000)
			})
		}
	})
}

func TestTakeRefusesFirst(t *testing.T) {
	e := twoServers(t)
	e.configure(e.config(`apps:
  prod.auth: {password: s3cret}
  prod.tiny: {password: s3cret, limits: {memory: 1mb, eviction: allkeys-lru}}
  prod.billing: {password: s3cret, tenants: {secret: s3cret, overrides: {acme: {backend: big}}}}`)...)
	e.main.stock(0, "old:", 8000, 1000)
	e.main.do("MSET", "old:t:acme:k", "v", "prod:auth:a:a:k", "v")
	take := func(login, from, prefix string) []string {
		return []string{"adopt", "prod." + login, "--from", from, "--prefix", prefix, "--take"}
	}
	e.refuses("the source is not the backend main", take("auth", e.big.url, "")...)
	e.refuses("its tenant lives on another server, the backend big", take("billing", e.main.url, "old:")...)
	e.refuses("would be taken again", take("auth", e.main.url, "prod:auth:a:")...)
	e.refuses("past its memory limit", take("tiny", e.main.url, "old:")...)
	e.main.bound(e.main.used()*100/92, "allkeys-lru")
	e.refuses("`sublet serve` would evict", take("auth", e.main.url, "old:")...)
	equal(t, len(e.main.keys("old:*")), 8001)
}

func TestTakeOnACluster(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) {
		t.Parallel()
		e := oneServer(t, clustered(t, f), "{prod.billing: {password: s3cret, tenants: {secret: s3cret}}, prod.auth: {password: s3cret, placement: spread}}")
		for i := range 20 {
			e.main.do("SET", fmt.Sprintf("old:{%d}:k", i), "v")
			e.main.do("SET", fmt.Sprintf("{acme}%d", i), "v")
		}
		e.refuses("a Cluster renames only within a slot", "adopt", "prod.billing", "--from", e.main.url, "--prefix", "old:", "--take")
		equal(t, e.adopt(0, "auth", e.main.url, "--prefix", "old:", "--take").Adopted, 20)
		equal(t, e.adopt(0, "billing.acme", e.main.url, "--prefix", "{acme}", "--take").Adopted, 20)
		p := e.serve()
		p.as("auth").Want("GET {7}:k", `"v"`)
		p.as("billing").Want("GET t:acme:7", `"v"`)
	})
}
