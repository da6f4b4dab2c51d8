//go:build unix

package binary_test

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/sublet/sublet/internal/ops/migrate"
	"github.com/sublet/sublet/test/harness/proctest"
	"github.com/sublet/sublet/test/harness/redistest"
)

// A follower is a running adopt --follow.
type follower struct {
	*site
	*proctest.Process

	stdout, stderr string // names of files
}

// follow returns once it is in step.
func (s *site) follow(login, from string, more ...string) *follower {
	s.t.Helper()
	create := func() (*os.File, string) {
		f, err := os.CreateTemp(s.dir, "adopt")
		s.must(err)
		return f, strings.TrimPrefix(f.Name(), s.dir)
	}
	stdout, stdoutName := create()
	defer stdout.Close()
	stderr, stderrName := create()
	defer stderr.Close()
	cmd := s.command(s.t.Context(), append([]string{"adopt", "prod." + login, "--from", from, "--follow", "--json"}, more...)...)
	cmd.Stdout, cmd.Stderr = stdout, stderr
	f := &follower{s, proctest.Start(s.t, cmd), stdoutName, stderrName}
	f.inStep(1)
	return f
}

func (f *follower) inStep(times int) {
	f.t.Helper()
	redistest.Eventually(f.t, "adopt to be in step", func() bool { return strings.Count(f.read(f.stderr), "is in step") >= times || !f.Running() })
	if !f.Running() {
		f.t.Fatalf("adopt has ended:\n%s", f.read(f.stderr))
	}
}

func (f *follower) exits(status int) {
	f.t.Helper()
	redistest.Eventually(f.t, "adopt to exit", func() bool { return !f.Running() })
	if f.State().ExitCode() != status {
		f.t.Fatalf("adopt: %s, want status %d\n%s%s", f.State(), status, f.read(f.stdout), f.read(f.stderr))
	}
}

func (f *follower) stop(status int) migrate.AdoptResult {
	f.t.Helper()
	f.Signal(syscall.SIGTERM)
	f.exits(status)
	return decode[migrate.AdoptResult](f.t, f.read(f.stdout))
}

func (f *follower) kill() {
	f.Signal(syscall.SIGKILL)
	_ = f.Wait()
}

func arrives(t *testing.T, c *redistest.Client, key, value string) {
	t.Helper()
	redistest.Eventually(t, key+" to arrive", func() bool { return c.Do("GET", key).Text == value })
}

func conflicts(r migrate.AdoptResult) string {
	return strings.Join(slices.Sorted(slices.Values(r.Conflicts.Keys)), " ")
}

func TestFollowMirrorsEveryChange(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) {
		t.Parallel()
		e := oneServer(t, standalone(t, f), authAlone)
		old := redistest.Dial(t, e.main.servers[0].Addr)
		all(t, old, "SELECT 3")
		furnish(t, old, true)
		all(t, old, "MSET gone v renamed v timed v retyped v", "SET lasting v EX 5000")
		c := e.serve().as("auth")
		following := e.follow("auth", e.main.url+"/3")
		sameContents(t, contents(c), contents(old))

		all(t, old, "DEL gone retyped", "RPUSH retyped a", "RENAME renamed other", "EXPIRE timed 5000", "PERSIST lasting",
			"HSET large:hash 7 new", "XACK jobs g 3-1", "SET brief v PX 200", "HSET fading a 1 b 2")
		old.Do("HPEXPIRE", "fading", "150", "FIELDS", "1", "a") // Where the server can.
		arrives(t, c, "other", "v")
		redistest.Eventually(t, "an expiry", func() bool { return old.Do("EXISTS", "brief").Int() == 0 })
		all(t, old, "XADD jobs * f v", "HSET fading c 3", "SET brief again") // Its expiry in the namespace was not the app's doing.
		following.stop(0)
		sameContents(t, contents(c), contents(old))

		following = e.follow("auth", e.main.url+"/3")
		all(t, old, "FLUSHDB", "SET after v")
		following.stop(0)
		c.Want("KEYS *", `["after"]`)
		contains(t, e.output("adopt", "prod.auth", "--forget"), "Deleted the receipts")
		equal(t, len(e.main.keys("sublet:adopt:*")), 0)
	})
}

func TestFollowLeavesWhatTheAppHasWritten(t *testing.T) {
	t.Parallel()
	for name, target := range map[string]func(*testing.T) *store{
		"standalone": func(t *testing.T) *store { return plain(t) },
		"cluster":    func(t *testing.T) *store { return clustered(t, redistest.Default(t)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e, source := oneServer(t, target(t), "{prod.auth: {password: s3cret, placement: spread}}"), plain(t)
			old, c := redistest.Dial(t, source.servers[0].Addr), e.serve().as("auth")
			all(t, old, "MSET p:set 1 p:same 1 p:deleted 1 p:kept 1 p:timed 1 p:both 1 p:set2 1 p:deleted2 1 p:stale 1 p:free 1 other 1",
				"XADD p:jobs 1-1 f v", "XGROUP CREATE p:jobs g 0")
			following := e.follow("auth", source.url, "--prefix", "p:")

			all(t, c, "SET set ours", "SET same 1", "DEL deleted", "DEL both", "SET kept ours", "EXPIRE timed 5000", "SET passing v", "DEL passing",
				"XREADGROUP GROUP g new STREAMS jobs >")
			all(t, old, "MSET p:set 2 p:same 2 p:deleted 2 p:timed 2 p:passing 2", "DEL p:kept p:both", "XADD p:jobs 2-1 f v", "SET p:free 2")
			arrives(t, c, "free", "2")
			all(t, old, "SET p:free 3") // It comes in a later round than the others.
			arrives(t, c, "free", "3")
			following.kill()

			all(t, c, "SET set2 ours", "DEL deleted2")
			all(t, old, "MSET p:set2 2 p:deleted2 2 p:free 4", "DEL p:stale")
			result := e.follow("auth", source.url, "--prefix", "p:").stop(2)
			equal(t, conflicts(result), "deleted deleted2 jobs kept passing same set set2 timed")
			c.Want("MGET set same kept timed set2 free", `["ours" "1" "ours" "1" "ours" "4"]`)
			c.Want("EXISTS deleted deleted2 passing both stale other", ":0")
			c.Want("XLEN jobs", ":1")

			all(t, c, "FLUSHDB")
			e.follow("auth", source.url, "--prefix", "p:").stop(2)
			c.Want("DBSIZE", ":0")
			e.refuses("has been following database 0", "adopt", "prod.auth", "--from", source.url, "--follow")
		})
	}
}

// The app acts after the follower's last look at a key, and before its transaction arrives.
func TestFollowChecksAndWritesAtOnce(t *testing.T) {
	t.Parallel()
	for write, want := range map[string]string{"XADD prod:auth:k 9-1 f v": ":2", "DEL prod:auth:k": ":0", "XREADGROUP GROUP g c STREAMS prod:auth:k >": ":1"} {
		t.Run(strings.Fields(write)[0], func(t *testing.T) {
			t.Parallel()
			main, source := plain(t), plain(t)
			old := redistest.Dial(t, source.servers[0].Addr)
			all(t, old, "XADD k 1-1 f v", "XGROUP CREATE k g 0")
			main.upsetAt(t, "\r\n3\r\n$11\r\nprod:auth:k", 1, func() { main.do(strings.Fields(write)...) })
			following := oneServer(t, main, authAlone).follow("auth", source.url)
			all(t, old, "MULTI", "XADD k 2-1 f v", "XADD k 3-1 f v", "EXEC")
			equal(t, conflicts(following.stop(2)), "k")
			equal(t, main.do("XLEN", "prod:auth:k").String(), want)
		})
	}
}

func TestFollowLosesARaceForAString(t *testing.T) {
	t.Parallel()
	main, source := plain(t), plain(t)
	source.do("SET", "k", "first")
	main.upsetAt(t, "$6\r\nRENAME\r\n", 2, func() { main.do("SET", "prod:auth:k", "ours") })
	following := oneServer(t, main, authAlone).follow("auth", source.url)
	source.do("SET", "k", "second")
	equal(t, conflicts(following.stop(2)), "k")
	equal(t, main.do("GET", "prod:auth:k").Text, "ours")
}

func TestFollowAClusterIntoTenants(t *testing.T) {
	t.Parallel()
	source := clustered(t, redistest.Default(t))
	e := oneServer(t, source, "{prod.billing: {password: s3cret, tenants: {secret: s3cret}}}")
	for _, key := range []string{"app:t:a:k", "app:t:b:k", "app:t:b:left-out", "one:k", "one:gone"} {
		source.do("SET", key, "1")
	}
	app := e.follow("billing", source.url, "--prefix", "app:", "--exclude", "*-out")
	tenant := e.follow("billing.acme", source.url, "--prefix", "one:", "--db", "5")
	gateway := e.serve()
	c, acme := gateway.as("billing"), gateway.as("billing")
	all(t, c, "SET t:a:k ours")
	for _, key := range []string{"app:t:a:k", "app:t:b:k", "app:t:b:left-out", "one:k"} {
		source.do("SET", key, "2")
	}
	source.do("DEL", "one:gone")
	equal(t, conflicts(app.stop(2)), "t:a:k")
	tenant.stop(0)
	c.Want("GET t:a:k", `"ours"`)
	c.Want("MGET t:b:k t:b:left-out", `["2" nil]`)
	acme.Want("SELECT 5", "+OK")
	acme.Want("MGET t:acme:k t:acme:gone", `["2" nil]`)
}

// Old and new instances write the same keys at once, while the follower loses its connections.
func TestFollowUnderWritesOnBothSides(t *testing.T) {
	t.Parallel()
	e, source := oneServer(t, plain(t), authAlone), plain(t)
	old, c := redistest.Dial(t, source.servers[0].Addr), e.serve().as("auth")
	const keys = 300
	source.stock(0, "k", keys, 8)
	following := e.follow("auth", source.url)
	counter := startWriter(t, redistest.Dial(t, source.servers[0].Addr), "count")
	want := map[string]string{}
	for i := 1; i <= keys; i++ {
		for j := max(i-5, 1); j <= min(i+5, keys); j++ {
			old.Do("SET", "k"+strconv.Itoa(j), "old"+strconv.Itoa(i))
		}
		switch key := "k" + strconv.Itoa(i); i % 3 {
		case 0:
			c.Want("SET "+key+" new", "+OK")
			want[key] = "new"
		case 1:
			c.Want("DEL "+key, ":1")
			want[key] = ""
		default:
			want[key] = "old" + strconv.Itoa(min(i+5, keys))
		}
		if i%100 == 50 {
			old.Do("CLIENT", "KILL", "TYPE", "pubsub")
			following.inStep(2 + i/100)
		}
	}
	counter.stop()
	following.stop(2)
	for _, key := range slices.Sorted(maps.Keys(want)) {
		equal(t, key+"="+c.Do("GET", key).Text, key+"="+want[key])
	}
	c.Want("LLEN count:log", fmt.Sprint(":", counter.written.Load()))
}

func TestFollowStopsBeforeItDoesHarm(t *testing.T) {
	t.Parallel()
	e, source := oneServer(t, plain(t), authAlone), plain(t)
	source.stock(0, "k", 100, 100)
	e.refuses("cannot --follow", "adopt", "prod.auth", "--from", source.url, "--follow", "--take")
	first := e.follow("auth", source.url)
	e.refuses("still running", "adopt", "prod.auth", "--forget")
	second := e.follow("auth", source.url)
	first.exits(1)
	contains(t, first.read(first.stderr), "taken over")

	e.main.bound(e.main.used()+2<<20, "allkeys-lru")
	source.stock(0, "large", 400, 10_000)
	second.exits(1)
	contains(t, second.read(second.stderr), "room")
	equal(t, e.main.info("evicted_keys"), "0")
	equal(t, len(e.main.keys("sublet:adopt:*draft*")), 0)

	e.main.bound(0, "noeviction")
	source.servers[0].Restart()
	e.refuses("restarted and is empty", "adopt", "prod.auth", "--from", source.url, "--follow")
	equal(t, len(e.main.keys("prod:auth:k*")), 100)
}

func TestAdoptShowsWhatItTakesAndLeaves(t *testing.T) {
	t.Parallel()
	e := oneServer(t, plain(t), "{prod.auth: {password: s3cret}, prod.shop: {password: s3cret}, test.shop: {password: s3cret}}")
	direct := redistest.Dial(t, e.main.servers[0].Addr)
	all(t, direct, "MSET user:1 v blog_db_a v blog_db_b v prod:shop:k v prod:shop@1:k v", "SELECT 2", "SET k v")

	said := e.output("adopt", "prod.auth", "--from", e.main.url, "--dry-run")
	contains(t, strings.Join(strings.Fields(said), " "), "--exclude 'PREFIX*': blog_* 2 keys user:* 1 key Left out, on the source: database 2 (1 key).")
	result := e.adopt(0, "auth", e.main.url, "--exclude", "blog_*")
	equal(t, fmt.Sprint(result.Excluded, e.main.keys("prod:auth:*")), "2 [prod:auth:user:1]")
	contains(t, e.output("adopt", "test.shop", "--from", e.main.url, "--prefix", "prod:shop:"), "of the namespace with that prefix: database 1 (1 key)")

	const rule = "ACL SETUSER default -flushall -flushdb"
	contains(t, said, rule)
	audit, _ := e.run(2, "doctor")
	contains(t, audit, "FLUSHDB there")
	contains(t, audit, rule)
	direct.Want(rule, "+OK")
	direct.Want("FLUSHDB", "-NOPERM...")
	lacks(t, e.output("adopt", "prod.auth", "--from", e.main.url, "--dry-run"), "ACL")
	e.serve().as("auth").Want("FLUSHDB", "+OK")
}

func TestFollowRefusesToBeginWithNothing(t *testing.T) {
	t.Parallel()
	e := oneServer(t, plain(t), authAlone)
	e.main.stock(0, "shop_", 3, 1)
	e.main.stock(2, "session:", 2, 1)
	e.refuses(`the prefix "shop_" (3 keys), database 2 (2 keys)`, "adopt", "prod.auth", "--from", e.main.url, "--prefix", "shopp_", "--follow")
	e.refuses("database 0 (3 keys), database 2 (2 keys)", "adopt", "prod.auth", "--from", e.main.url+"/3", "--follow")
	e.follow("auth", e.main.url, "--prefix", "shop_").stop(0)
}
