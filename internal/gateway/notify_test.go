package gateway_test

import (
	"strings"
	"testing"

	"github.com/sublet/sublet/test/harness/redistest"
)

func TestKeyEventsReachOnlyTheKeysOwner(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		w.direct.Want("CONFIG SET notify-keyspace-events Ex", "+OK")
		a, b := w.login("prod.auth"), w.login3("prod.billing.b")
		a.Want("SUBSCRIBE __keyevent@0__:expired", `["subscribe" "__keyevent@0__:expired" :1]`)
		b.Want("PSUBSCRIBE __keyevent@*__:expired", `>["psubscribe" "__keyevent@*__:expired" :1]`)
		expire := func(login, db, key string) {
			c := w.login(login)
			pipeline(t, c, "SELECT "+db, "+OK", "SET "+key+" v PX 1", "+OK")
			redistest.Eventually(t, "the key to expire", func() bool { return c.Do("GET", key).Null })
		}
		expire("prod.shop", "0", "theirs")
		expire("prod.billing.a", "0", "theirs")
		expire("prod.auth", "1", "elsewhere")
		w.login("prod.shop").Want("PUBLISH __keyevent@0__:expired prod:auth:forged", ":0")
		expire("prod.auth", "0", "mine")
		expire("prod.billing.b", "7", "mine")
		a.Expect(`["message" "__keyevent@0__:expired" "mine"]`)
		b.Expect(`>["pmessage" "__keyevent@*__:expired" "__keyevent@7__:expired" "mine"]`)

		a.Want("UNSUBSCRIBE", `["unsubscribe" "__keyevent@0__:expired" :0]`)
		b.Close()
		redistest.Eventually(t, "the backend's subscriptions to end", func() bool { return len(w.direct.Do("PUBSUB", "CHANNELS").Elems) == 0 })
	})
}

func TestKeyspaceChannelsAndPatterns(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		w.direct.Want("CONFIG SET notify-keyspace-events KEA", "+OK")
		exact, everything, app := w.login("prod.billing.a"), w.login("prod.billing.a"), w.login("prod.billing")
		exact.Want("SUBSCRIBE __keyspace@2__:k", `["subscribe" "__keyspace@2__:k" :1]`)
		everything.Want("PSUBSCRIBE *", `["psubscribe" "*" :1]`)
		pipeline(t, app, "SUBSCRIBE __keyevent@0__:set", "-NOPERM...", "PSUBSCRIBE __keyspace@0__:*", "-NOPERM...",
			"PSUBSCRIBE __keyspace@*__:t:a:*", `["psubscribe" "__keyspace@*__:t:a:*" :1]`)
		for _, login := range []string{"prod.billing.b", "prod.auth", "prod.billing.a"} {
			pipeline(t, w.login(login), "SELECT 2", "+OK", "SET k v", "+OK")
		}
		exact.Expect(`["message" "__keyspace@2__:k" "set"]`)
		app.Expect(`["pmessage" "__keyspace@*__:t:a:*" "__keyspace@2__:t:a:k" "set"]`)
		everything.Expect(`["pmessage" "*" "__keyspace@2__:k" "set"]`)
		everything.Expect(`["pmessage" "*" "__keyevent@2__:set" "k"]`)
		everything.Want("PING", `["pong" ""]`)

		// A subscriber that could miss events is disconnected.
		w.direct.Do("CLIENT", "KILL", "TYPE", "pubsub")
		wantClosed(t, exact)
	})
}

func TestConfigSetOnlyChecksTheBackendsEvents(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		const set = "CONFIG SET notify-keyspace-events "
		a := w.login("prod.auth")
		w.direct.Want(set+"Kg", "+OK")
		pipeline(t, a, set+"gK", "+OK", set+"Ex", "-ERR the backend does not emit these events; its operator must set notify-keyspace-events to 'gKEx'...",
			set+"E?", "-ERR CONFIG SET failed...", "CONFIG SET maxmemory 1", "-NOPERM...", set+"K maxmemory 1", "-NOPERM...")
		w.direct.Want(set+"AKE", "+OK")
		a.Want(set+"Egx", "+OK")
		w.direct.Want("CONFIG GET notify-keyspace-events", `["notify-keyspace-events" "AKE"]`)
	})
}

func TestCostlyPatternsCostOnlyTheirSubscriber(t *testing.T) {
	w := newWorld(t, redistest.Start(t, redistest.Default(t), "--notify-keyspace-events", "KA"))
	a, app := w.login("prod.auth"), w.login("prod.billing")
	a.Want("PSUBSCRIBE __keyspace@0__:*"+strings.Repeat("a", 4000)+"b", `["psubscribe"...`)
	w.login("prod.auth").Want("SET "+strings.Repeat("a", 200_000)+" v", "+OK")
	wantClosed(t, a)

	app.Want("PSUBSCRIBE __keyspace@*__:t:a:*", `["psubscribe"...`)
	pipeline(t, w.login("prod.billing"), "SET t:b:x__:t:a:y v", "+OK", "SET t:a:k v", "+OK")
	app.Expect(`["pmessage" "__keyspace@*__:t:a:*" "__keyspace@0__:t:a:k" "set"]`)
}
