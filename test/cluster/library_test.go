package cluster

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sublet/sublet"
	"github.com/sublet/sublet/internal/invalidation/immediate"
	"github.com/sublet/sublet/internal/invalidation/rule"
	"github.com/sublet/sublet/internal/invalidation/source"
	"github.com/sublet/sublet/internal/invalidation/source/stream"
	"github.com/sublet/sublet/internal/invalidation/worker"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/ops/operator"
	"github.com/sublet/sublet/internal/redis/hashslot"
	"github.com/sublet/sublet/internal/telemetry/counter"
	"github.com/sublet/sublet/test/harness/gatewaytest"
	"github.com/sublet/sublet/test/harness/redistest"
)

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) url(login string) string {
	return "redis://" + login + ":" + w.gateway.Password(login) + "@" + w.gateway.Addr
}

// cache returns one whose values are what version was when they were loaded.
func (w *world) cache(config sublet.Config, version *atomic.Int64) (*sublet.Client, *sublet.Cache[int, int64]) {
	config.Timeout = redistest.Patience
	client, err := sublet.Open(w.Context(), config)
	w.must(err)
	w.Cleanup(client.Close)
	cache, err := sublet.New(client, "invoice", sublet.Options[int, int64]{
		TTL: time.Hour, Local: config.LocalBytes > 0,
		Load: func(context.Context, int) (int64, error) { return version.Load(), nil },
		Tags: func(int, int64) []string { return []string{"all"} },
	})
	w.must(err)
	return client, cache
}

func TestTheLibrarySharesItsKeysWithTheGateway(t *testing.T) {
	each(t, false, func(w *world) {
		var version atomic.Int64
		straight := sublet.Config{URL: "redis://" + w.Addr(), App: "prod.billing"}
		_, direct := w.cache(straight, &version)
		_, through := w.cache(sublet.Config{URL: w.url("prod.billing")}, &version)
		straight.LocalBytes = 1 << 20
		_, directLocal := w.cache(straight, &version)
		_, throughLocal := w.cache(sublet.Config{URL: w.url("prod.billing"), LocalBytes: 1 << 20}, &version)
		for _, name := range []string{"a", "b", "c", "reshard", "a"} {
			if name == "reshard" {
				w.Reshard(hashslot.Of("a"))
				continue
			}
			ctx := sublet.WithTenant(w.Context(), name)
			for _, invalidate := range []func() error{
				func() error { return direct.Invalidate(ctx, 1, 2) }, func() error { return through.Invalidate(ctx, 1, 2) },
				func() error { return direct.InvalidateTags(ctx, "all") }, func() error { return through.InvalidateTags(ctx, "all") },
				func() error { return through.InvalidateTenant(ctx) },
			} {
				want := version.Add(1)
				w.must(invalidate())
				for _, cache := range []*sublet.Cache[int, int64]{direct, through} {
					values, err := cache.GetMany(ctx, []int{1, 2})
					w.equal(fmt.Sprint(values, err), fmt.Sprint(map[int]int64{1: want, 2: want}, nil))
				}
				for _, cache := range []*sublet.Cache[int, int64]{directLocal, throughLocal} {
					redistest.Eventually(w.T, "the local tier to follow", func() bool { value, _ := cache.Get(ctx, 1); return value == want })
				}
			}
			w.equal(w.stored("EXISTS prod:billing:t:{"+name+"}:invoice:1"), ":1")
		}
		if _, err := sublet.Open(w.Context(), sublet.Config{URL: w.url("prod.auth")}); !strings.Contains(fmt.Sprint(err), "placement: spread") {
			w.Errorf("a spread app: %v", err)
		}
	})
}

func TestInvalidation(t *testing.T) {
	var billing *settings.App
	w := start(t, withSide(redistest.Start(t, flavorFor(t))), func(s *gatewaytest.Setup) {
		billing = s.Apps["prod.billing"]
		billing.Streams = []string{"events"}
	})
	template := func(text string) rule.Template {
		parsed, err := rule.Parse(text)
		w.must(err)
		return parsed
	}
	running := worker.New(worker.Options{Redis: w.gateway.Operate, Meters: new(counter.Registry), Logger: w.gateway.Logger()})
	running.Apply(map[keyspace.Name]worker.Settings{billing.Name: {Sources: []source.Spec{stream.Spec{Key: "events"}}, Rules: rule.Set{Tenanted: true, Rules: []rule.Rule{{
		Events: []string{"changed"}, Tenant: new(template("{tenant}")), Keys: []rule.Template{template("k"), template("list:*")}, Tags: []rule.Template{template("all")},
	}}}}})
	defer running.Apply(nil)

	var version atomic.Int64
	client, cache := w.cache(sublet.Config{URL: "redis://" + w.Addr(), App: "prod.billing"}, &version)
	pool := w.login("billing")
	for _, name := range apart() {
		pool.Want(fmt.Sprintf("MSET t:%s:k v t:%[1]s:list:1 v t:%[1]s:other v", name), "+OK")
		_, err := cache.Get(sublet.WithTenant(t.Context(), name), 1)
		w.must(err)
	}
	version.Add(1)
	pool.Want("MSET t:far:k v t:far:list:1 v t:far:other v", "+OK")
	pipeline(pool, "XADD events * type changed data {}", `XADD events * type changed data {"tenant":"far"}`, `XADD events * type changed data {"tenant":"a"}`, `XADD events * type changed data {"tenant":"b"}`)
	w.must(client.Publish(t.Context(), "changed", map[string]string{"tenant": "c"}))
	redistest.Eventually(t, "the events", func() bool { s := running.Status()[0]; return s.Applied == 4 && s.Dead == 1 })
	pool.Want("KEYS t:far:[klo]*", `["t:far:other"]`)
	directory, err := settings.NewDirectory([]settings.App{*billing})
	w.must(err)
	for _, name := range apart() {
		pool.Want(fmt.Sprintf("MGET t:%s:k t:%[1]s:list:1 t:%[1]s:other", name), `[nil nil "v"]`)
		value, _ := cache.Get(sublet.WithTenant(t.Context(), name), 1)
		w.equal(value, int64(1))
		result, err := immediate.Run(t.Context(), w.gateway.Operate, noCopies, directory, immediate.Request{App: "prod.billing", Tenant: name, All: true})
		w.equal(fmt.Sprint(result, err), "{1 [{0 invoice:1}] []} <nil>")
	}
}

func TestInvalidationOfSpreadKeys(t *testing.T) {
	var auth *settings.App
	w := start(t, func(s *gatewaytest.Setup) { auth = s.Apps["prod.auth"] })
	pattern, err := rule.Parse("list:{id}:*")
	w.must(err)
	running := worker.New(worker.Options{Redis: w.gateway.Operate, Meters: new(counter.Registry), Logger: w.gateway.Logger()})
	running.Apply(map[keyspace.Name]worker.Settings{auth.Name: {Sources: []source.Spec{stream.Spec{Key: "events"}}, Rules: rule.Set{Rules: []rule.Rule{{
		Events: []string{"changed"}, Keys: []rule.Template{pattern},
	}}}}})
	defer running.Apply(nil)

	c := w.login("auth")
	c.Want("MSET a v b v c v list:*:a v list:*:b v list:*:c v list:1:a v", "+OK")
	pipeline(c, "XADD events * type changed data {}", `XADD events * type changed data {"id":"*"}`,
		`XADD events * type sublet.invalidate data {"keys":["a","b"],"tags":["x","y"]}`)
	redistest.Eventually(t, "the events", func() bool { s := running.Status()[0]; return s.Applied == 2 && s.Dead == 1 })
	c.Want("KEYS list:*", `["list:1:a"]`)
	directory, err := settings.NewDirectory([]settings.App{*auth})
	w.must(err)
	result, err := immediate.Run(t.Context(), w.gateway.Operate, noCopies, directory, immediate.Request{App: "prod.auth", Keys: []string{"a", "b", "c"}, Tags: []string{"x"}, All: true})
	w.equal(fmt.Sprint(result, err), "{1 [{0 c}] []} <nil>")
}

func noCopies(context.Context, keyspace.Name, func(operator.Copy) error) error { return nil }
