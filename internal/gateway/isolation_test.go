package gateway_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/test/harness/redistest"
)

func TestKeysAreStoredUnderThePrefix(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		w.direct.Want("SET prod:auth:old 1", "+OK")
		w.login("prod.auth").Want("GET old", `"1"`)
		for _, login := range []string{"prod.auth", "prod.billing.acme"} {
			pipeline(t, w.login(login), "SET k "+login, "+OK", "SELECT 3", "+OK", "GET k", "nil", "SET k 3", "+OK", "SELECT 16", "-ERR DB index...")
		}
		w.wantStored("prod:auth:k", "prod:auth:old", "prod:auth@3:k", "prod:billing:t:acme:k", "prod:billing@3:t:acme:k")
		w.login("prod.billing").Want("GET t:acme:k", `"prod.billing.acme"`)
		w.login("prod.billing.acme2").Want("GET k", "nil")
		w.login("prod.shop").Want("GET k", "nil")
	})
}

func TestScopedCommandsSeeOnlyTheNamespace(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		a, b := w.login("prod.auth"), w.login("prod.shop")
		fill(b, "theirs", 5000)
		pipeline(t, a, "DBSIZE", ":0", "RANDOMKEY", "nil", "KEYS *", "[]", "SCAN 0", `["0" []]`)
		fill(a, "k", 2500)
		pipeline(t, a, "DBSIZE", ":2500", "RANDOMKEY", `"k...`, "KEYS k2499*", `["k2499"]`, "SCAN 0 MATCH k7 TYPE string", `["0" ["k7"]]`)
		var scanned []string
		for cursor := "0"; ; {
			page := a.Do("SCAN", cursor)
			scanned = append(scanned, page.Elems[1].Texts()...)
			cursor = page.Elems[0].Text
			if cursor == "0" {
				break
			}
		}
		slices.Sort(scanned)
		if !slices.Equal(slices.Compact(scanned), sorted(a.Do("KEYS", "*"))) {
			t.Fatal("SCAN and KEYS disagree")
		}
		a.Want("DEL "+scanned[0], ":1")
		pipeline(t, a, "FLUSHDB", "+OK", "DBSIZE", ":0")
		b.Want("DBSIZE", ":5000")
		if stats := w.direct.Do("INFO", "commandstats").Text; strings.Contains(stats, "cmdstat_keys") || strings.Contains(stats, "cmdstat_flush") {
			t.Fatalf("a command that blocks the backend was forwarded:\n%s", stats)
		}
	})
}

func TestFlushSparesOtherDatabasesAndLookalikes(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		others := []string{"prod:billing2:t:acme:k", "prod:billing:plans:t:acme:k", "prod:billing:t:acme2:k", "prod:billing:t:b:t:acme:k", "prod:billing@256:t:acme:k"}
		for _, key := range others {
			w.direct.Want("SET "+key+" v", "+OK")
		}
		pipeline(t, w.login("prod.billing.acme"),
			"RPUSH queue job", ":1", "SELECT 1", "+OK", "SET cache v", "+OK", "FLUSHDB ASYNC", "+OK", "GET cache", "nil", "SET cache v", "+OK",
			"SELECT 0", "+OK", "LLEN queue", ":1", "FLUSHALL", "+OK")
		w.wantStored(others...)
	})
}

func TestRepliesAndErrorsHoldBareNames(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		pipeline(t, w.login("prod.auth"),
			"XADD s 1-1 f v", `"1-1"`, "XGROUP CREATE s g 0", "+OK",
			"XREADGROUP GROUP g streams STREAMS s >", `[["s" [["1-1" ["f" "v"]]]]]`,
			"XREADGROUP GROUP none c STREAMS s >", "-NOGROUP No such key 's' or consumer group 'none'...",
			"RPUSH q a", ":1", "LMPOP 2 none q LEFT", `["q" ["a"]]`,
			"MOVE s 2", ":1", "MOVE s 2", ":0", "SELECT 2", "+OK", "COPY s s DB 5", ":1")
		w.wantStored("prod:auth@2:s", "prod:auth@5:s")
	})
}

func TestSortPatternsStayInside(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		w.login("prod.shop").Want("SET w_1 theirs", "+OK")
		w.direct.Want("SET w_1 bare", "+OK")
		a := w.login("prod.auth")
		pipeline(t, a, "RPUSH l 1 2", ":2", "MSET w_2 1 by_1 9 by_2 3", "+OK",
			"SORT l BY by_* GET w_* GET #", `["1" "2" nil "1"]`, "SORT l GET prod:shop:w_*", "[nil nil]")
		a.Send("SORT", "l", "STORE\x00", "out")
		a.Expect(":2")
		w.direct.Want("EXISTS out", ":0")
	})
}

// Whatever the arguments, no refused command reaches the backend.
func TestRefusedCommandsAreNeverForwarded(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		a := w.login("prod.auth")
		var names []string
		for _, spec := range command.Builtin().All() {
			if spec.Class != command.Refused {
				continue
			}
			names = append(names, spec.Name)
			for args := strings.Split(spec.Name, "|"); len(args) < 9; args = append(args, "0") {
				if reply := a.Do(args...); !reply.IsError() {
					t.Fatalf("%q got %s", args, reply)
				}
			}
		}
		a.Want("SWAPDB 0 1", "-NOPERM SWAPDB is refused: it would swap every namespace's databases")
		a.Want("NEWER k", "-ERR unknown command 'NEWER', with args beginning with: 'k' ")
		stats := w.direct.Do("INFO", "commandstats", "errorstats").Text
		for _, name := range append(names, "errorstat_") {
			if strings.Contains(stats, "cmdstat_"+name+":") || strings.Contains(stats, "errorstat_") {
				t.Fatalf("%s reached the backend:\n%s", name, stats)
			}
		}
	})
}

func TestACommandThatOnlyTheBackendKnowsIsRefused(t *testing.T) {
	w := newWorld(t, redistest.Start(t, redistest.Default(t), "--rename-command", "getdel", "take"))
	w.direct.Want("SET k bare", "+OK")
	w.login("prod.auth").Want("TAKE k", "-ERR unknown command 'TAKE'...")
	w.wantStored("k")
}

func TestTenantRule(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		const refused = "-NOPERM..."
		app := w.login("prod.billing")
		pipeline(t, app,
			"MSET t:a:k 1 plans:gold 2", "+OK", "SET t:b:k 1", "+OK", "MGET t:a:k plans:gold", `["1" "2"]`,
			"GET k", refused, "GET t:a", refused, "GET t::k", refused, "MGET t:a:k t:b:k", refused, "RENAME t:a:k t:b:k", refused,
			"KEYS *", refused, "KEYS t:*", refused, "KEYS t:[ab]:*", refused, "KEYS t:a:*", `["t:a:k"]`, "KEYS plans:*", `["plans:gold"]`,
			"SCAN 0", refused, "SCAN 0 MATCH t:a:* MATCH *", refused, "SCAN 0 MATCH t:b:*", `["0" ["t:b:k"]]`,
			"SORT t:a:l GET t:*:k", refused, "SORT t:a:l GET t:b:*", refused, "SORT t:a:l GET t:a:*", "[]",
			"FLUSHDB", refused, "FLUSHALL", refused, "RANDOMKEY", refused,
			"PUBLISH c m", refused, "PUBLISH t:a:c m", ":0", "PSUBSCRIBE t:*", refused, "PUBSUB CHANNELS", refused, "WATCH k", refused)
		if got := number(w.login("prod.billing.a"), "keyspace_hits"); got != 2 {
			t.Errorf("the app's reads counted %d hits against the tenant, want 2", got)
		}
		w.login("prod.auth").Want("MSET t:a:k 1 t:b:k 1 k 1", "+OK")
	})
}

func TestContextsAndDeny(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		pipeline(t, w.login("prod.auth"),
			"SET session:1 v", "+OK", "SET sessions:1 v", "-NOPERM a key's first segment...", "RENAME session:1 other:1", "-NOPERM...",
			"keys *", "-NOPERM...", "CLIENT LIST", "-NOPERM...", "CLIENT GETNAME", "nil",
			"MULTI", "+OK", "SET session:2 v", "+QUEUED", "SET other:2 v", "-NOPERM...", "EXEC", "-EXECABORT...")
		pipeline(t, w.login("prod.billing.acme"), "SET invoice:1 v", "+OK", "SET other:1 v", "-NOPERM...")
		pipeline(t, w.login("prod.billing"), "GET t:acme:invoice:1", `"v"`, "GET t:acme:other:1", "-NOPERM...")
		w.wantStored("prod:auth:session:1", "prod:billing:t:acme:invoice:1")
	}, func(s *setup) {
		s.Apps["prod.auth"].Contexts, s.Apps["prod.auth"].Deny = []string{"session"}, []string{"KEYS", "client|list"}
		s.Apps["prod.billing"].Contexts = []string{"invoice"}
	})
}
