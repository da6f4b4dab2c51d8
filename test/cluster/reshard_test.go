package cluster

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sublet/sublet/internal/namespace/shield"
	"github.com/sublet/sublet/internal/redis/hashslot"
	"github.com/sublet/sublet/test/harness/gatewaytest"
	"github.com/sublet/sublet/test/harness/redistest"
)

// count pipelines every kind of write to one counter, and checks each reply, until stop is called.
// progress waits for another round.
func count(t *testing.T, c *redistest.Client, stem string) (progress, stop func()) {
	var rounds atomic.Int64
	var stopping, failed atomic.Bool
	var running sync.WaitGroup
	running.Go(func() {
		defer failed.Store(true)
		for n := 0; !stopping.Load(); n += 4 {
			fresh := fmt.Sprint("{k}", n)
			lines := []string{
				"INCR K{k}", "SET K" + fresh + " v", "MGET K{k} K" + fresh, "INCR K{k}", "EVAL return(redis.call('incr',KEYS[1])) 1 K{k}", "GET K{k}",
				"MULTI", "INCR K{k}", "DEL K" + fresh, "EXEC", "EXISTS K" + fresh,
			}
			for i := range lines {
				lines[i] = strings.ReplaceAll(lines[i], " K", " "+stem)
			}
			want := fmt.Sprintf(`[:%d +OK ["%[1]d" "v"] :%d :%d "%[3]d" +OK +QUEUED +QUEUED [:%d :1] :0]`, n+1, n+2, n+3, n+4)
			if got := fmt.Sprint(pipeline(c, lines...)); got != want {
				t.Errorf("under %s\n got %s\nwant %s", stem, got, want)
				return
			}
			rounds.Add(1)
		}
	})
	stop = func() {
		stopping.Store(true)
		running.Wait()
	}
	t.Cleanup(stop)
	return func() {
		before := rounds.Load()
		redistest.Eventually(t, "another round", func() bool { return rounds.Load() > before+1 || failed.Load() })
	}, stop
}

func TestOrderHoldsWhileSlotsAndPrimariesChange(t *testing.T) {
	each(t, true, func(w *world) {
		var waits []func()
		for stem, c := range map[string]*redistest.Client{"x:": w.login("billing.a"), "t:a:y:": w.resp3("billing"), "t:b:": w.login("billing"), "z:": w.login("auth")} {
			progress, _ := count(w.T, c, stem)
			waits = append(waits, progress)
		}
		progress := func() {
			for _, wait := range waits {
				wait()
			}
		}
		for range 2 {
			for _, tag := range []string{"a", "k"} {
				progress()
				w.Reshard(hashslot.Of(tag))
			}
		}
		progress()
		w.FailOver(hashslot.Of("a"))
		progress()
	})
}

func TestAHalfMigratedNamespaceIsWhole(t *testing.T) {
	each(t, false, func(w *world) {
		acme, pool, slot := w.login("billing.acme"), w.login("billing"), hashslot.Of("acme")
		var lines []string
		for i := range 3000 {
			lines = append(lines, fmt.Sprint("SET k", i, " v"))
		}
		pipeline(acme, lines...)
		m := w.Open(slot, w.other(slot))
		m.Step(1000)
		acme.Want("SET new v", "+OK")
		acme.Want("DBSIZE", ":3001")
		pool.Want("DBSIZE", ":3001")
		w.equal(strings.Count(fmt.Sprint(pipeline(acme, "GET k1", "GET k2", "GET k3", "GET k4", "GET new")), `"v"`), 5)
		w.equal(fmt.Sprint(pipeline(acme, "WATCH new", "MULTI", "APPEND new w", "EXEC")), "[+OK +OK +QUEUED [:2]]")

		scripted := w.login("billing.acme")
		scripted.Send("EVAL", "return #redis.call('keys', '*')", "0")
		w.equal(len(scanAll(acme, "*", func() { m.Step(500) })), 3001)
		m.Finish()
		scripted.Expect(":3001")

		m = w.Open(slot, w.other(slot))
		for m.Step(1000) {
			continue
		}
		acme.Want("FLUSHALL", "+OK")
		m.Finish()
		acme.Want("DBSIZE", ":0")
	})
}

func TestWaitingClientsFollowASlot(t *testing.T) {
	each(t, false, func(w *world) {
		slot := hashslot.Of("shop")
		c, blocked, watcher, listener, sharded := w.login("shop"), w.login("shop"), w.login("shop"), w.login("shop"), w.login("shop")
		c.Want("FUNCTION LIST", "[]")
		w.equal(c.Do("FUNCTION", "LOAD", "#!lua name=lib\nredis.register_function('f', function() return redis.call('get', 'k') end)").Text, "lib")
		digest := c.Do("SCRIPT", "LOAD", "return redis.call('get', 'k')").Text
		c.Want("SET k v", "+OK")
		blocked.Send("BLPOP", "queue", "0")
		watcher.Want("WATCH absent", "+OK")
		listener.Want("SUBSCRIBE news", `["subscribe" "news" :1]`)
		sharded.Want("SSUBSCRIBE news", `["ssubscribe" "news" :1]`)

		fresh := w.StartNode(w.flavor)
		w.Join(fresh)
		w.Open(slot, fresh).Finish()
		w.equal(fmt.Sprint(pipeline(c, "SET absent now", "EVALSHA "+digest+" 0", "FCALL f 0", "RPUSH queue job")), `[+OK "v" "v" :1]`)
		blocked.Expect(`["queue" "job"]`)
		w.equal(pipeline(watcher, "MULTI", "SET k lost", "EXEC")[2], "nil")
		c.Do("PUBLISH", "news", "m")
		listener.Expect(`["message" "news" "m"]`)
		listener.Want("UNSUBSCRIBE news", `["unsubscribe" "news" :0]`)
		w.equal(sharded.Closed(), true)
	})
}

func TestNoInvalidationIsMissed(t *testing.T) {
	each(t, false, func(w *world) {
		pool, writer, tenant, target, redirecting := w.resp3("billing"), w.login("billing"), w.resp3("billing.a"), w.login("billing"), w.login("billing")
		id := target.Do("CLIENT", "ID").Text
		target.Want("SUBSCRIBE __redis__:invalidate", `["subscribe" ...`)
		redirecting.Want("CLIENT TRACKING ON BCAST PREFIX t:a: PREFIX t:b: PREFIX t:c: REDIRECT "+id, "+OK")
		pool.Want("CLIENT TRACKING ON OPTIN", "+OK")
		for _, name := range apart() {
			key := "t:" + name + ":k"
			w.equal(fmt.Sprint(pipeline(pool, "CLIENT CACHING YES", "GET "+key, "PING")), "[+OK nil +PONG]")
			writer.Want("SET "+key+" v", "+OK")
			pool.Expect(`>["invalidate" ["` + key + `"]]`)
			target.Expect(`["message" "__redis__:invalidate" ["` + key + `"]]`)
		}
		tenant.Want("CLIENT TRACKING ON", "+OK")
		tenant.Want("GET absent", "nil")
		w.Reshard(hashslot.Of("a"))
		pool.Expect(`>["invalidate" nil]`)
		tenant.Expect(`>["invalidate" nil]`)
		w.equal(tenant.Closed(), true)
	})
}

func TestNotificationsComeFromEveryShard(t *testing.T) {
	w := newWorld(t, flavorFor(t), false, []string{"--notify-keyspace-events", "KE$"})
	listener, pool, writer := w.login("billing.a"), w.login("billing"), w.login("billing")
	listener.Want("SUBSCRIBE __keyevent@0__:set", `["subscribe" ...`)
	pool.Want("PSUBSCRIBE __keyspace@0__:t:a:*", `["psubscribe" ...`)
	for range 2 {
		pipeline(writer, "SET t:b:theirs v", "SET t:a:k v")
		listener.Expect(`["message" "__keyevent@0__:set" "k"]`)
		pool.Expect(`["pmessage" "__keyspace@0__:t:a:*" "__keyspace@0__:t:a:k" "set"]`)
		w.Reshard(hashslot.Of("a"))
	}
}

func TestTheShield(t *testing.T) {
	w := start(t, func(s *gatewaytest.Setup) {
		s.Apps["prod.billing"].Shield = []shield.Rule{{Match: "page:*", MaxWait: redistest.Patience}}
	})
	loader, waiter := w.login("billing"), w.login("billing.a")
	loader.Want("GET t:a:page:1", "nil")
	waiter.Send("GET", "page:1")
	w.Reshard(hashslot.Of("a"))
	loader.Want("SET t:a:page:1 v", "+OK")
	waiter.Expect(`"v"`)
	for key, remove := range map[string]string{"page:2": "DEL page:2", "page:3": "FLUSHALL"} {
		loader.Want("GET t:a:"+key, "nil")
		pipeline(waiter, remove)
		loader.Want("SET t:a:"+key+" stale", "+OK")
		waiter.Want("EXISTS "+key, ":0")
	}
}

func TestAPrimaryDies(t *testing.T) {
	w := newWorld(t, flavorFor(t), true, []string{"--cluster-node-timeout", "1500"})
	// The gateway's own records, and the node that its URL names, go down too.
	for _, dying := range []*redistest.Server{w.Nodes[0], w.Owner(hashslot.Of("sublet:placement:1"))} {
		if !dying.Running() {
			continue
		}
		c := w.login("billing")
		for _, name := range apart() {
			c.Want("SET t:"+name+":k v", "+OK")
		}
		dying.Kill()
		redistest.Eventually(t, "the gateway to notice", func() bool { return strings.Contains(w.gateway.Log(), `not ready" backend=main node=`+dying.Addr) })
		for _, name := range apart() {
			w.equal(fmt.Sprint(pipeline(c, "SET t:"+name+":k w", "GET t:"+name+":k")), `[+OK "w"]`)
		}
	}
}

func TestSentinels(t *testing.T) {
	t.Parallel()
	sentinels := redistest.StartSentinels(t, flavorFor(t), "1500")
	gateway := gatewaytest.Start(t, "", gatewaytest.Behind(sentinels))
	c, blocked := gateway.Login(t, "prod.shop"), gateway.Login(t, "prod.shop")
	for round, failOver := range []func(old *redistest.Server){
		func(*redistest.Server) { sentinels.FailOver() },
		func(old *redistest.Server) {
			sentinels.Watchers[0].Kill()
			old.Kill()
			redistest.Eventually(t, "the gateway to notice", func() bool { return strings.Contains(gateway.Log(), `not ready" backend=main node=`+old.Addr) })
		},
	} {
		sentinels.AwaitReplica()
		old := sentinels.Primary()
		redistest.Eventually(t, "a replicated write", func() bool { return pipeline(c, fmt.Sprint("SET k ", round), "WAIT 1 100")[1] == ":1" })
		failOver(old)
		redistest.Eventually(t, "writes to reach the new primary", func() bool {
			reply, now := c.Do("SET", "after", fmt.Sprint(round)), sentinels.Primary()
			return !reply.IsError() && now != old && now.Do("GET", "prod:shop:after").Text == fmt.Sprint(round)
		})
		c.Want("GET k", fmt.Sprintf(`"%d"`, round))
		blocked.Send("BLPOP", "queue", "0")
		c.Want("RPUSH queue job", ":1")
		blocked.Expect(`["queue" "job"]`)
	}
}
