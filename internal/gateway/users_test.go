package gateway_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sublet/sublet/internal/cacheentry"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/test/harness/redistest"
)

// withUsers gives each app the read-only user support, and dev, who may write.
func withUsers(s *setup) {
	for _, app := range s.Apps {
		app.Users = map[string]settings.User{
			"support": {Passwords: []string{"support-" + app.Name.App}, ReadOnly: true},
			"dev":     {Passwords: []string{"dev-" + app.Name.App}},
		}
	}
}

// unchanged returns a check that no key of the backend has been written since this call, and nothing published.
// It overlooks the markers with which the gateway tests its own change feeds.
func (w *world) unchanged() func(after string) {
	listener := redistest.Dial(w.t, w.backend.Addr)
	pipeline(w.t, listener, "HELLO 3", "%[...", "CLIENT TRACKING ON BCAST", "+OK")
	listener.Do("PSUBSCRIBE", "prod*")
	isNews := func(key string) bool {
		return !strings.HasPrefix(key, "sublet:index:") && !strings.HasPrefix(key, "sublet:readcache:")
	}
	return func(after string) {
		w.t.Helper()
		for push := listener.Do("PING"); push.Text != "PONG"; push = listener.Receive() {
			if keys := push.Elems[1].Texts(); len(keys) == 0 || slices.ContainsFunc(keys, isNews) {
				w.t.Fatalf("after %s the backend reports %s", after, push)
			}
		}
	}
}

func TestAUserIsKnownByName(t *testing.T) {
	t.Parallel()
	w := newWorld(t, redistest.Start(t, redistest.Default(t)), withUsers)
	app, dev := w.login("prod.billing.acme"), w.login("dev~prod.billing.acme")
	pipeline(t, dev, "ACL WHOAMI", `"dev~prod.billing.acme"`, "SET k v", "+OK")
	pipeline(t, w.login("support~prod.billing"), "GET t:acme:k", `"v"`, "GET k", "-NOPERM...")
	w.login("support~prod.billing.other").Want("GET k", "nil")
	if list := app.Do("CLIENT", "LIST").Text; !strings.Contains(list, " user=dev~prod.billing.acme ") || !strings.Contains(list, " user=prod.billing.acme ") {
		t.Fatalf("CLIENT LIST gave %s", list)
	}
	pipeline(t, app, "CLIENT KILL USER support~prod.billing.acme", ":0", "CLIENT KILL USER dev~prod.billing.acme", ":1")
	wantClosed(t, dev)

	w.Reload(func(s *setup) {
		s.Apps["prod.billing"].Tenants = &settings.Tenants{Secret: "billing-secret", Overrides: map[string]settings.Override{"shut": {Disabled: true}}}
	})
	c := redistest.Dial(t, w.Addr)
	for _, login := range []string{
		"prod.billing", "dev~prod.billing", "nobody~prod.billing", "~prod.billing", "support~prod.auth",
		"support~prod.billing.shut", "support~support~prod.billing", "support", "default",
	} {
		c.Want("AUTH "+login+" support-billing", "-WRONGPASS...")
	}
	pipeline(t, c, "AUTH support~prod.auth.acme support-auth", "-WRONGPASS...", "AUTH support~prod.auth auth-password", "-WRONGPASS...",
		"AUTH support~prod.auth:support-auth", "+OK", "SET k v", "-NOPERM...",
		"AUTH prod.auth wrong", "-WRONGPASS...", "SET k v", "-NOPERM...",
		"AUTH prod.auth auth-password", "+OK", "ACL WHOAMI", `"prod.auth"`, "SET k v", "+OK",
		"HELLO 2 AUTH support~prod.auth support-auth", "[...", "DEL k", "-NOPERM...", "RESET", "+RESET", "DEL k", "-NOAUTH...")
}

func TestABarePasswordNamesItsApp(t *testing.T) {
	t.Parallel()
	w := newWorld(t, redistest.Start(t, redistest.Default(t)), func(s *setup) {
		s.Apps["prod.auth"].Passwords = []string{"with:colon", "with:colon", "common"}
		s.Apps["prod.shop"].Passwords = []string{"common"}
	})
	pipeline(t, redistest.Dial(t, w.Addr), "AUTH common", "-WRONGPASS...", "AUTH "+w.Password("prod.billing.acme"), "-WRONGPASS...",
		"AUTH with:colon", "+OK", "ACL WHOAMI", `"prod.auth"`, "AUTH default billing-password", "+OK", "ACL WHOAMI", `"prod.billing"`,
		"AUTH prod.shop:common", "+OK", "ACL WHOAMI", `"prod.shop"`)
	c := redistest.Dial(t, w.Addr)
	c.Send("AUTH", "", "prod.shop:common")
	c.Expect("+OK")
}

func TestAReadOnlyUserChangesNothingByAnyCommand(t *testing.T) {
	t.Parallel()
	eachWorld(t, func(t *testing.T, w *world) {
		app := w.login("prod.auth")
		pipeline(t, app, "SET string 1 EX 1000", "+OK", "RPUSH list 1 2", ":2", "SADD set 1", ":1", "HSET hash 1 1", ":1", "ZADD zset 1 1", ":1",
			"XADD stream 2-1 1 1", `"2-1"`, "XGROUP CREATE stream 1 0", "+OK", "PFADD counted 1", ":1")
		check := w.unchanged()
		for _, spec := range command.Builtin().All() {
			keys := []string{"1"}
			if spec.Is(command.Harmless) && (spec.Class == command.Data || spec.Class == command.Lease) {
				keys = []string{"string", "list", "set", "hash", "zset", "stream", "counted", "invoice:missing"}
			}
			reader := w.login("support~prod.auth")
			for _, key := range keys {
				tryCommand(t, reader, spec, key)
			}
			reader.Close()
			check(spec.Name)
		}
	}, withUsers, shielding(time.Minute))
}

// tryCommand sends a command with the fewest arguments that it takes: from a script, in a transaction and by itself.
func tryCommand(t *testing.T, reader *redistest.Client, spec *command.Spec, key string) {
	t.Helper()
	args := strings.Split(spec.Name, "|")
	for filler := key; !spec.Bare(len(args)); filler = "1" {
		args = append(args, filler)
	}
	replies := []resp.Value{reader.Do(slices.Concat([]string{"EVAL", "return redis.call(unpack(ARGV))", "0"}, args)...)}
	if !slices.Contains([]string{"quit", "reset", "exec", "discard"}, spec.Name) {
		reader.Do("MULTI")
		replies = append(replies, reader.Do(args...), reader.Do("EXEC"))
	}
	replies = append(replies, reader.Do(args...))
	for _, reply := range replies {
		if !spec.Is(command.Harmless) && !strings.HasPrefix(reply.String(), "-") {
			t.Fatalf("%q gave %s", args, reply)
		}
	}
}

func TestAReadOnlyUserReadsWithWhatCouldWrite(t *testing.T) {
	t.Parallel()
	eachWorld(t, func(t *testing.T, w *world) {
		const set, get = "return redis.call('set', KEYS[1], 'x')", "return redis.call('get', KEYS[1])"
		app, reader := w.login("prod.auth"), w.login("support~prod.auth")
		pipeline(t, app, "SET k v", "+OK", "PFADD counted a b c", ":1", "RPUSH list 2 1", ":2")
		setter, getter := app.Do("SCRIPT", "LOAD", set).Text, app.Do("SCRIPT", "LOAD", get).Text
		app.Send("FUNCTION", "LOAD", "#!lua name=lib\nredis.register_function('set', function(KEYS) "+set+" end)\n"+
			"redis.register_function{function_name='get', flags={'no-writes'}, callback=function(KEYS) "+get+" end}")
		app.Expect(`"lib"`)
		cache(t, app, "entry", "v", "TAGS a")
		check := w.unchanged()
		pipeline(t, reader, "PFCOUNT counted", ":3", "EVALSHA "+getter+" 1 k", `"v"`, "FCALL get 1 k", `"v"`, "SORT_RO list", `["1" "2"]`,
			"EVALSHA "+setter+" 1 k", "-...", "FCALL set 1 k", "-...", "SORT_RO list STORE k", "-...", "KEYS k*", `["k"]`,
			"EVAL return(redis.call('set','k','v')) 0", "-NOPERM this read-only user has no permissions to run the 'set' command...",
			"SORT list", "-NOPERM User support~prod.auth has no permissions to run the 'sort' command: it is read-only; use SORT_RO",
			"CACHE.GET entry", hit("v"), "CACHE.GET missing", `["load" "none"]`,
			"MULTI", "+OK", "PFCOUNT counted", "+QUEUED", "EVALSHA "+getter+" 1 k", "+QUEUED", "EXEC", `[:3 "v"]`)
		for _, line := range []string{
			"PUBLISH c m", "SPUBLISH c m", "GETEX k", "BLPOP list 0", "XREADGROUP GROUP g c STREAMS s >", "SCRIPT LOAD return", "SCRIPT FLUSH",
			"FUNCTION FLUSH", "FUNCTION DELETE lib", "CLIENT KILL TYPE normal", "CLIENT UNBLOCK 1", "CONFIG SET notify-keyspace-events Ex",
			"CONFIG RESETSTAT", "SLOWLOG RESET", "FLUSHALL", "CACHE.DELTAG a", "CACHE.RELEASE entry none",
		} {
			reader.Want(line, "-NOPERM...")
		}
		for _, script := range []string{set, "#!lua\n" + set, "return redis.call('flushdb')", "return redis.call('publish', 'c', 'm')"} {
			reader.Send("EVAL", script, "1", "k")
			reader.Expect("-...")
		}
		reader.Send("EVAL", get+" -- new", "1", "k")
		reader.Expect(`"v"`)
		for _, script := range cacheentry.Scripts().All() {
			reader.Do("EVALSHA", script.Digest, "3", "new", cacheentry.EpochKey, cacheentry.ClockKey, "0", "", "12345678", "5000")
		}
		check("the reads")
	}, withUsers)
}

func TestAReadOnlyUserHoldsUpNobody(t *testing.T) {
	t.Parallel()
	w := newWorld(t, redistest.Start(t, redistest.Default(t)), withUsers, shielding(time.Hour))
	reader, app := w.login("support~prod.auth"), w.login("prod.auth")
	pipeline(t, reader, "GET invoice:1", "nil", "MGET invoice:2", "[nil]", "CACHE.GET entry", `["load" "none"]`)
	w.wantStored()
	app.Want("GET invoice:1", "nil")
	lease(t, app, "entry")
	reader.Want("GET invoice:1", "nil")

	// Its scripts doom no load either.
	reader.Send("EVAL", "return 1", "1", "invoice:1")
	reader.Expect(":1")
	pipeline(t, app, "SET invoice:1 v", "+OK", "GET invoice:1", `"v"`)
}

func TestAReloadBindsAUsersOpenConnections(t *testing.T) {
	t.Parallel()
	w := newWorld(t, redistest.Start(t, redistest.Default(t)), withUsers, shielding(time.Hour))
	loader, queuing, blocked := w.login("dev~prod.auth"), w.login("dev~prod.auth"), w.login("dev~prod.auth")
	removed, raised, app := w.login("support~prod.auth"), w.login("support~prod.shop"), w.login("prod.auth")
	loader.Want("GET invoice:1", "nil")
	pipeline(t, queuing, "MULTI", "+OK", "SET k v", "+QUEUED")
	blocked.Send("BLPOP", "queue", "0")
	w.awaitBlocked(1)
	w.Reload(func(s *setup) {
		s.Apps["prod.auth"].Users = map[string]settings.User{"dev": {Passwords: []string{"dev-auth"}, ReadOnly: true}}
		s.Apps["prod.shop"].Users = map[string]settings.User{"support": {Passwords: []string{"support-shop"}}}
	})
	wantClosed(t, removed)
	wantClosed(t, blocked)
	w.awaitBlocked(0)
	queuing.Want("EXEC", "-EXECABORT...")
	pipeline(t, loader, "SET k v", "-NOPERM...", "GET k", "nil")
	raised.Want("SET k v", "+OK")
	pipeline(t, app, "GET invoice:1", "nil", "RPUSH queue job", ":1", "LLEN queue", ":1")
}

func TestAReadOnlyUsersRunawayScriptHoldsBackOnlyItsKind(t *testing.T) {
	t.Parallel()
	w := newWorld(t, redistest.Start(t, redistest.Default(t), "--busy-reply-threshold", "100"), withUsers)
	reader := w.login("support~prod.auth")
	reader.Send("EVAL", "while true do end", "0")
	reader.Expect("-...")
	redistest.Eventually(t, "the ban", func() bool { return strings.Contains(w.Log(), "script overran") })
	reader.Want("EVAL return 0", "-BUSY a script of prod.auth overran...")
	w.login("prod.auth").Want("EVAL return 0", "nil")
}
