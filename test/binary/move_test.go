//go:build unix

package binary_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sublet/sublet/test/harness/redistest"
)

func TestMoveAnAppToAClusterAndBack(t *testing.T) {
	t.Parallel()
	e := newEstate(t, plain(t), clustered(t, redistest.Default(t)))
	one, two := e.serve(), e.serve()
	c, third, neighbour := one.as("auth"), two.as("auth"), one.as("authority")
	furnish(t, c, false)
	all(t, third, "SELECT 3", "SET elsewhere v")
	all(t, neighbour, "SET text theirs")
	digest, want := install(c), contents(c)
	install(neighbour)
	writers := []*writer{startWriter(t, one.as("auth"), "one"), startWriter(t, two.as("auth"), "two")}

	contains(t, e.output("move", "prod.auth", "--to", "big", "--dry-run"), "nothing was changed")
	e.run(1, "move", "prod.auth", "--to", "big")
	equal(t, len(e.big.keys("*prod*"))+e.main.record("prod.auth").Number, 0)

	said := e.move("auth", "big")
	contains(t, said, "Its commands were paused for ")
	contains(t, said, "\n  apps:\n    prod.auth:\n      backend: big\n")
	equal(t, e.big.do("GET", "prod:{auth}@3:elsewhere").Text, "v")
	equal(t, e.big.libraries(), "111")
	late := e.serve().as("auth") // It has the old config, and has never seen the script.
	late.Want("EVALSHA "+digest+" 1 text", `"v"`)
	late.Want("FCALL fetch 1 text", `"v"`)
	late.Want("SET late v", "+OK")
	equal(t, e.main.do("EXISTS", "prod:auth:late").Int(), 0)
	late.Want("DEL late", ":1")
	contains(t, e.move("auth", "big"), "already lives on big")

	e.refuses("`sublet move prod.auth --delete-old --from main`", moveArgs("auth", "main")...)
	e.refuses("prod.auth lives on big", "move", "prod.auth", "--delete-old", "--from", "big", "--yes")
	e.run(1, "move", "prod.auth", "--delete-old")
	contains(t, e.output("move", "prod.auth", "--delete-old", "--yes"), "Deleted the old copy on main")
	equal(t, fmt.Sprint(e.main.keys("*prod*auth*"), e.main.libraries()), "[prod:authority:text sublet:scripts:1:{prod.authority}:loaded]1")

	report := decode[struct {
		Backend string
		Moved   bool
		Deleted int
	}](t, e.move("auth", "main", "--delete-old", "--json"))
	equal(t, fmt.Sprint(report), fmt.Sprint("{main true ", len(want)+5, "}"))
	equal(t, fmt.Sprint(e.big.keys("*prod*"), e.big.libraries()), "[]000")
	for _, w := range writers {
		w.check(c)
		all(t, c, "DEL "+w.key+" "+w.key+":log")
	}
	sameContents(t, contents(c), want)
	third.Want("GET elsewhere", `"v"`)
}

func TestMoveATenantAndThenItsApp(t *testing.T) {
	t.Parallel()
	servers := flavors(t)
	e := newEstate(t, plain(t), clustered(t, servers[len(servers)-1]))
	one, two := e.serve(), e.serve()
	app, acme, globex := one.as("billing"), two.as("billing.acme"), two.as("billing.globex")
	all(t, app, "SET plans:gold 1", "SET t:acme:k acme", "SET t:globex:k globex", "SET t:acme2:k other")
	install(app)
	install(globex)
	digest := install(acme)
	own, pooled := startWriter(t, one.as("billing.acme"), "own"), startWriter(t, two.as("billing"), "t:acme:pooled")
	other := startWriter(t, two.as("billing.globex"), "other")
	serves := func() {
		t.Helper()
		acme.Want("EVALSHA "+digest+" 1 k", `"acme"`)
		acme.Want("FCALL fetch 1 k", `"acme"`)
		globex.Want("FCALL fetch 1 k", `"globex"`)
		app.Want("FCALL fetch 1 t:acme:k", `"acme"`)
		app.Want("FCALL fetch 1 plans:gold", `"1"`)
		app.Want("GET t:acme2:k", `"other"`)
	}

	contains(t, e.move("billing.acme", "big", "--delete-old"), "      tenants:\n        overrides:\n          acme:\n            backend: big\n")
	equal(t, e.big.do("GET", "prod:billing:t:{acme}:k").Text, "acme")
	equal(t, fmt.Sprint(e.main.keys("*acme:*"), e.big.keys("*globex*"), e.main.libraries(), " ", e.big.libraries()), "[] []2 222")
	serves()

	contains(t, e.move("billing", "big", "--delete-old"), "and stay there: acme.")
	equal(t, fmt.Sprint(e.main.keys("prod:*"), e.main.libraries(), " ", e.big.libraries()), "[]0 333")
	serves()

	e.move("billing", "main", "--delete-old")
	equal(t, e.big.libraries(), "222") // The app's are still needed for acme's keys.
	serves()
	lacks(t, e.move("billing.acme", "main", "--delete-old"), "config")
	equal(t, fmt.Sprint(e.big.keys("prod:*"), e.big.libraries()), "[]000")
	serves()
	own.check(acme)
	pooled.check(app)
	other.check(globex)
}

func TestMoveBetweenVersions(t *testing.T) {
	t.Parallel()
	servers := flavors(t)
	for i, from := range servers {
		to := servers[(i+1)%len(servers)]
		t.Run(from.Name+" and "+to.Name, func(t *testing.T) {
			t.Parallel()
			e := newEstate(t, standalone(t, from), standalone(t, to))
			c := e.serve().as("auth")
			furnish(t, c, true)
			install(c)
			want := contents(c)
			const fieldTTLs = "HPEXPIRETIME hash FIELDS 2 f g"
			timed := !c.Do(strings.Fields("HPEXPIREAT hash 4102444800321 FIELDS 1 f")...).IsError()
			if timed && e.big.do(strings.Fields(fieldTTLs)...).IsError() {
				_, said := e.run(1, moveArgs("auth", "big")...)
				contains(t, said, `cannot hold the key "prod:auth:hash": it has fields with a TTL`)
				contains(t, said, "prod.auth still lives on main")
				c.Want("HPERSIST hash FIELDS 1 f", "[:1]")
				timed = false
			}
			for _, backend := range []string{"big", "main"} {
				e.move("auth", backend, "--delete-old")
				sameContents(t, contents(c), want)
				c.Want("FCALL fetch 1 text", `"v"`)
				if timed {
					c.Want(fieldTTLs, "[:4102444800321 :-1]")
				}
			}
		})
	}
}

func TestMoveOfATypeThatOnlyDumpCarries(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) {
		main := standalone(t, f)
		if main.do("VADD", "prod:auth:vectors", "VALUES", "2", "1", "2", "a").IsError() || f == redistest.Default(t) {
			t.Skip("it needs a server with vector sets, and an older one")
		}
		e := newEstate(t, main, plain(t))
		_, said := e.run(1, moveArgs("auth", "big")...)
		contains(t, said, `cannot hold the key "prod:auth:vectors": its type is vectorset`)
		e.output("move", "prod.auth", "--rollback")
		e = newEstate(t, main, standalone(t, f))
		e.move("auth", "big")
		equal(t, e.big.do("VCARD", "prod:auth:vectors").Int(), 1)
	})
}

// The feed of changes says nothing of a consumer's work.
func TestMoveUnderStreamConsumers(t *testing.T) {
	e := twoServers(t)
	p := e.serve()
	c := p.as("auth")
	all(t, c, numbered(30_000, "XADD large #-1 f "+strings.Repeat("x", 20))...)
	all(t, c, numbered(3000, "XADD small #-1 f v")...)
	all(t, c, "XGROUP CREATE large g 0", "XGROUP CREATE small g 0")
	mover, read, afterwards := e.launch(moveArgs("auth", "big")...), 0, 0
	for afterwards < 3 && read < 2900 {
		if !mover.Running() {
			afterwards++
		}
		read++
		for _, key := range []string{"large", "small"} {
			c.Want("XREADGROUP GROUP g ann COUNT 1 STREAMS "+key+" >", fmt.Sprintf(`[[%q [["%d-1" ...`, key, read))
			if read > 2 {
				c.Want(fmt.Sprintf("XACK %s g %d-1", key, read-2), ":1")
			}
		}
		all(t, c, "XADD large * f v", fmt.Sprintf("XTRIM large MINID %d", read-1), fmt.Sprintf("XDEL large %d-1", 5000+read))
	}
	_ = mover.Wait()
	contains(t, mover.Log(), "Moved prod.auth to big")
	for _, key := range []string{"large", "small"} {
		c.Want("XPENDING "+key+" g", fmt.Sprintf(`[:2 "%d-1" "%d-1" [["ann" "2"]]]`, read-1, read))
	}
	c.Want("XLEN large", fmt.Sprint(":", 30_000-(read-2)))
}

func TestClientsAcrossAMove(t *testing.T) {
	e := twoServers(t)
	p := e.serve()
	blocked, watching, queueing, subscribed, tracking := p.as("auth"), p.as("auth"), p.as("auth"), p.as("auth"), p.as("auth")
	bystander := p.as("authority")
	all(t, watching, "WATCH k", "MULTI", "SET k watched")
	all(t, queueing, "MULTI", "INCR n")
	all(t, subscribed, "SUBSCRIBE news")
	all(t, tracking, "HELLO 3", "CLIENT TRACKING ON", "GET k")
	blocked.Send("BLPOP", "queue", "0")
	bystander.Send("BLPOP", "queue", "0")
	redistest.Eventually(t, "the clients to block", func() bool { return strings.Contains(e.main.do("INFO", "clients").Text, "blocked_clients:2") })

	e.move("auth", "big")
	blocked.Expect("nil")
	blocked.Send("BLPOP", "queue", "0")
	watching.Want("EXEC", "nil")
	queueing.Want("EXEC", "[:1]")
	queueing.Want("RPUSH queue job", ":1")
	blocked.Expect(`["queue" "job"]`)
	wantClosed(t, subscribed)
	wantClosed(t, tracking)
	p.as("authority").Want("RPUSH queue theirs", ":1")
	bystander.Expect(`["queue" "theirs"]`)
	equal(t, e.big.do("GET", "prod:auth:n").Text, "1")
}

func TestLimitsShieldAndInvalidationFollowAMove(t *testing.T) {
	e := twoServers(t)
	e.configure(e.config(`apps: {prod.billing: {password: s3cret, shield: [{match: "invoice:*", max_wait: 1m}],
  tenants: {secret: s3cret, limits: {memory: 1mb, eviction: noeviction}, overrides: {acme: {password: s3cret}}},
  invalidation: {rules: [{event: paid, tenant: "{tenant}", keys: ["bill:{id}"]}]}}}`)...)
	p := e.serve()
	app, acme, loader := p.as("billing"), p.as("billing.acme"), p.as("billing.acme")
	acme.Do("SET", "ballast", strings.Repeat("x", 600_000))
	for i, move := range [][2]string{{"billing", "big"}, {"billing.acme", "main"}} {
		invoice := fmt.Sprint("invoice:", i)
		loader.Want("GET "+invoice, "nil")
		all(t, acme, "DEL "+invoice, "SET bill:1 v")
		e.move(move[0], move[1], "--delete-old")

		loader.Want("SET "+invoice+" stale", "+OK")
		acme.Want("EXISTS "+invoice, ":0")
		app.Do("XADD", "events", "*", "type", "paid", "data", `{"tenant": "acme", "id": 1}`)
		redistest.Eventually(t, "the event to be applied", func() bool { return acme.Do("EXISTS", "bill:1").Int() == 0 })
		redistest.Eventually(t, "the usage to be counted", func() bool { return strings.Contains(acme.Do("INFO").Text, "sublet_keys:1\r") })
		redistest.Eventually(t, "the limit to hold", func() bool {
			return strings.HasPrefix(acme.Do("APPEND", "more", strings.Repeat("x", 300_000)).Text, "OOM")
		})
		acme.Do("DEL", "more")
		redistest.Eventually(t, "room again", func() bool { return !acme.Do("SET", "bill:1", "v").IsError() })
	}
}

func TestMoveOnManagedHostsAndSentinels(t *testing.T) {
	t.Parallel()
	acl := strings.Fields("--user default on nopass ~* &* +@all -config -command -object -migrate")
	e := newEstate(t, plain(t, acl...), plain(t, acl...))
	c := e.serve().as("auth")
	furnish(t, c, false)
	want := contents(c)
	e.move("auth", "big")
	sameContents(t, contents(c), want)

	sentinels := redistest.StartSentinels(t, redistest.Default(t), "60000")
	e = newEstate(t, plain(t), &store{url: sentinels.URL(), servers: sentinels.Servers[:1]})
	c = e.serve().as("auth")
	w := startWriter(t, c, "n")
	e.move("auth", "big", "--delete-old")
	e.move("auth", "main", "--delete-old")
	w.check(e.serve().as("auth"))
}

func TestMoveChecksFirst(t *testing.T) {
	t.Parallel()
	main := plain(t)
	e := newEstate(t, main, plain(t, "--maxmemory", "3mb"))
	main.do("SET", "prod:auth:k", strings.Repeat("x", 4<<20))
	e.refuses("backend big has no room", moveArgs("auth", "big")...)
	e.refuses(`no backend "huge"; it has big, main`, moveArgs("auth", "huge")...)
	e.refuses("no app prod.other", moveArgs("other", "big")...)
	e.refuses("prod.auth has no `tenants`", moveArgs("auth.acme", "big")...)
	e.refuses("say where to", "move", "prod.auth")
	e.refuses("no move to roll back", "move", "prod.auth", "--rollback")
	e.refuses("name it with --from", "move", "prod.auth", "--delete-old", "--yes")
	main.do("SET", "prod:authority@30:k", "v")
	e.refuses("backend big gives clients only 16 databases", moveArgs("authority", "big")...)
	main.do("RENAME", "prod:authority@30:k", "prod:authority:k")
	e.big.do("SET", "prod:authority@2:k", "v")
	e.refuses("already has 1 key of prod.authority", moveArgs("authority", "big")...)
	e.refuses("do not both say", "move", "prod.authority", "--delete-old", "--from", "big", "--yes")

	main.servers[0].Do("ACL", "SETUSER", "default", "-client|tracking")
	e.refuses("CLIENT TRACKING", moveArgs("billing", "big")...)
	main.servers[0].Do("ACL", "SETUSER", "default", "+@all", "-client|setname")
	e.refuses("CLIENT LIST does not show", moveArgs("billing", "big")...)
	main.servers[0].Do("ACL", "SETUSER", "default", "+@all")

	e.configure(e.config("apps: {prod.shop: {password: s3cret, needs: {persistence: true}}}")...)
	e.refuses("backend big cannot take prod.shop", moveArgs("shop", "big")...)
	e.big = &store{url: strings.Replace(main.url, "127.0.0.1", "localhost", 1)}
	e.configure(e.config(movingApps)...)
	e.refuses("the same server", moveArgs("billing", "big")...)
	e.configure(oneApp)
	e.refuses("private Redis", moveArgs("auth", "big")...)
	equal(t, len(main.keys("sublet:placement*")), 0)
}
