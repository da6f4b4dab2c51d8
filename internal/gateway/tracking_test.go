package gateway_test

import (
	"strings"
	"testing"
	"time"

	"github.com/redis/rueidis"

	"github.com/sublet/sublet/test/harness/redistest"
)

func invalidation(keys string) string { return `>["invalidate" ` + keys + `]` }

// wantNoPush relies on the backend, which sends a push before any later reply.
func wantNoPush(c *redistest.Client) {
	c.Want("PING", "+PONG")
	c.Want("PING", "+PONG")
}

func TestTracking(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		a, writer, neighbour := w.login3("prod.billing.a"), w.login("prod.billing.a"), w.login("prod.billing.b")
		pipeline(t, a, "CLIENT TRACKING ON", "+OK", "GET k", "nil", "SELECT 2", "+OK", "GET k2", "nil", "CLIENT GETREDIR", ":0")
		pipeline(t, neighbour, "SET k v", "+OK", "FLUSHALL", "+OK")
		wantNoPush(a)
		pipeline(t, writer, "SET k v", "+OK", "SELECT 2", "+OK", "SET k2 v", "+OK")
		a.Expect(invalidation(`["k"]`))
		a.Expect(invalidation(`["k2"]`))

		a.Want("GET k2", `"v"`)
		writer.Want("FLUSHDB", "+OK")
		a.Expect(invalidation(`["k2"]`))

		eval(a, "return redis.call('get', KEYS[1])", "1 read", "nil")
		w.login("prod.billing.a").Want("SCRIPT FLUSH", "+OK") // A write to a record, which the script's link has read.
		writer.Want("SET read v", "+OK")
		a.Expect(invalidation(`["read"]`))

		pipeline(t, a, "CLIENT TRACKING ON NOLOOP", "+OK", "GET read", `"v"`, "SET read mine", "+OK", "GET read", `"mine"`)
		a.Want("FLUSHDB", invalidation("nil"))
		a.Expect("+OK")
		w.direct.Want("FLUSHALL", "+OK")
		a.Expect(invalidation("nil"))

		pipeline(t, a, "GET k", "nil", "CLIENT TRACKING OFF", "+OK", "CLIENT GETREDIR", ":-1")
		writer.Want("SET k v", "+OK")
		wantNoPush(a)
	})
}

func TestOptInAndOptOut(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		in, out, writer := w.login3("prod.auth"), w.login3("prod.auth"), w.login("prod.auth")
		sha := load(writer, "return redis.call('get', KEYS[1])")
		pipeline(t, in, "CLIENT CACHING YES", "-ERR CLIENT CACHING can be called only...", "CLIENT TRACKING ON OPTIN", "+OK", "CLIENT CACHING NO", "-ERR...",
			"GET a", "nil", "CLIENT CACHING YES", "+OK", "CLIENT TRACKINGINFO", `%["flags" ~["on" "optin" "caching-yes"] "redirect" :0 "prefixes" []]`, "GET b", "nil",
			"CLIENT CACHING YES", "+OK", "SELECT 0", "+OK", "GET c", "nil",
			"CLIENT CACHING YES", "+OK", "MULTI", "+OK", "PTTL d", "+QUEUED", "GET d", "+QUEUED", "EXEC", "[:-2 nil]",
			"CLIENT CACHING YES", "+OK", "EVALSHA_RO "+sha+" 1 e", "nil", "CLIENT TRACKING ON OPTOUT", "-ERR You can't switch...")
		pipeline(t, out, "CLIENT TRACKING ON OPTOUT", "+OK", "CLIENT CACHING NO", "+OK", "GET a", "nil", "GET b", "nil")
		for key := range strings.FieldsSeq("a b c d e") {
			writer.Want("SET "+key+" v", "+OK")
		}
		for key := range strings.FieldsSeq("b d e") {
			in.Expect(invalidation(`["` + key + `"]`))
		}
		out.Expect(invalidation(`["b"]`))
		wantNoPush(in)
		wantNoPush(out)
	})
}

func TestBroadcast(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		all, some, app := w.login3("prod.billing.a"), w.login3("prod.billing.a"), w.login3("prod.billing")
		pipeline(t, all, "CLIENT TRACKING ON BCAST", "+OK", "CLIENT TRACKING ON BCAST", "+OK")
		pipeline(t, some, "CLIENT TRACKING ON PREFIX x", "-ERR PREFIX option requires BCAST...", "CLIENT TRACKING ON BCAST PREFIX user:", "+OK",
			"CLIENT TRACKING ON BCAST PREFIX u", "-ERR Prefix 'u' overlaps with an existing prefix 'user:'...", "CLIENT TRACKING ON BCAST PREFIX z", "+OK",
			"CLIENT TRACKINGINFO", `%["flags" ~["on" "bcast"] "redirect" :0 "prefixes" ["user:" "z"]]`)
		pipeline(t, app, "CLIENT TRACKING ON BCAST", "-NOPERM...", "CLIENT TRACKING ON BCAST PREFIX t:a:user:", "+OK")
		for _, login := range []string{"prod.billing.b", "prod.auth"} {
			pipeline(t, w.login(login), "SET user:1 v", "+OK", "SELECT 3", "+OK", "SET user:1 v", "+OK")
		}
		writer := w.login("prod.billing.a")
		for _, db := range []string{"0", "3"} {
			writer.Want("SELECT "+db, "+OK")
			for _, key := range []string{"other", "user:" + db} {
				writer.Want("SET "+key+" v", "+OK")
				all.Expect(invalidation(`["` + key + `"]`))
			}
			some.Expect(invalidation(`["user:` + db + `"]`))
			app.Expect(invalidation(`["t:a:user:` + db + `"]`))
		}
	})
}

func TestRedirect(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		target, reader, writer := w.login("prod.billing"), w.login("prod.billing"), w.login("prod.billing.a")
		id := target.Do("CLIENT", "ID").Text
		writer.Want("CLIENT TRACKING ON REDIRECT "+id, "-ERR The client ID you want redirect to does not exist")
		pipeline(t, reader, "CLIENT TRACKING ON REDIRECT "+id, "+OK", "CLIENT GETREDIR", ":"+id, "GET t:a:k", "nil")
		target.Want("SUBSCRIBE __redis__:invalidate", `["subscribe" "__redis__:invalidate" :1]`)
		writer.Want("SET k v", "+OK")
		target.Expect(`["message" "__redis__:invalidate" ["t:a:k"]]`)

		pipeline(t, reader, "HELLO 3", "%[...", "GET t:a:k", `"v"`)
		target.Want("QUIT", "+OK")
		writer.Want("DEL k", ":1")
		reader.Expect(`>["tracking-redir-broken" :` + id + `]`)
	})
}

func TestLosingALinkMissesNoInvalidation(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		direct, target, redirected := w.login3("prod.auth"), w.login3("prod.auth"), w.login("prod.auth")
		direct.Want("CLIENT TRACKING ON", "+OK")
		redirected.Want("CLIENT TRACKING ON REDIRECT "+target.Do("CLIENT", "ID").Text, "+OK")
		w.direct.Do("CLIENT", "KILL", "TYPE", "normal")
		wantClosed(t, direct)
		wantClosed(t, redirected)
		target.Expect(invalidation("nil"))
	})
}

func TestRueidisCachesOnTheClient(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		client, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{w.Addr}, Username: "prod.auth", Password: "auth-password"})
		if err != nil {
			t.Fatal(err)
		}
		defer client.Close()
		writer := w.login("prod.auth")
		for _, value := range []string{"one", "two"} {
			writer.Want("SET k "+value, "+OK")
			redistest.Eventually(t, "a local hit on the new value", func() bool {
				result := client.DoCache(t.Context(), client.B().Get().Key("k").Cache(), time.Hour)
				got, _ := result.ToString()
				return got == value && result.IsCacheHit()
			})
		}
	})
}

// Whichever link is cut while a redirect is set up, the client gets an answer or is disconnected.
func TestCutLinksLeaveNoRedirectHanging(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		target := w.login3("prod.auth")
		id := target.Do("CLIENT", "ID").Text
		for round := range 60 {
			c := w.login("prod.auth")
			c.Write(commands("WATCH k", "CLIENT TRACKING ON REDIRECT "+id, "QUIT"))
			for range round % 6 {
				w.direct.Want("PING", "+PONG")
			}
			w.direct.Do("CLIENT", "KILL", "TYPE", "normal")
			wantClosed(t, c)
		}
	})
}
