package worker_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/sublet/sublet"
	"github.com/sublet/sublet/internal/invalidation/event"
	"github.com/sublet/sublet/internal/invalidation/immediate"
	"github.com/sublet/sublet/internal/invalidation/worker"
	"github.com/sublet/sublet/internal/limits/accounting"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/ops/operator"
	"github.com/sublet/sublet/internal/server/config"
	"github.com/sublet/sublet/internal/telemetry/counter"
	"github.com/sublet/sublet/test/harness/gatewaytest"
	"github.com/sublet/sublet/test/harness/redistest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const settings = `
backends: {main: "redis://127.0.0.1:1"}
apps:
  prod.billing:
    password: x
    deny: [EVAL, UNLINK, SCAN]
    contexts: [invoice, page, list, session]
    limits: {memory: 1mb, eviction: allkeys-lru}
    tenants: {secret: s, shared: ["plans:"]}
    shield: [{match: "page:*", max_wait: 1m}]
    invalidation:
      rules:
        - {event: invoice.updated, tenant: "{tenant}", keys: ["invoice:{id}", "page:{id}"]}
        - {event: invoice.updated, tenant: "{tenant}", db: 3, keys: "invoice:{id}"}
        - {event: customer.updated, tenant: "{tenant}", tags: "customer:{id}"}
        - {event: customer.removed, tenant: "{tenant}", keys: ["list:{id}:*", "page:{id}:*"]}
        - {event: plan.updated, keys: "plans:{id}"}
`

// A world is prod.billing behind a gateway, with a worker.
type world struct {
	*testing.T

	app          keyspace.Name
	cfg          *config.Config
	redis        *redistest.Server
	gateway      *gatewaytest.Gateway
	worker       *worker.Worker
	direct, pool *redistest.Client
	acme, globex *redistest.Client
	published    int
}

func load(t *testing.T, text string) *config.Config {
	t.Helper()
	cfg, err := config.Parse("sublet.yaml", []byte(text), nil)
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func newWorld(t *testing.T, f redistest.Flavor) *world {
	t.Parallel()
	w := &world{T: t, cfg: load(t, settings), redis: redistest.Start(t, f)}
	w.app = w.cfg.Apps[0].Name
	w.gateway = gatewaytest.Start(t, w.redis.Addr, func(s *gatewaytest.Setup) { s.Apps["prod.billing"], s.Accountant = &w.cfg.Apps[0].App, accounting.Run })
	w.direct, w.pool = redistest.Dial(t, w.redis.Addr), w.gateway.Login(t, "prod.billing")
	w.acme, w.globex = w.gateway.Login(t, "prod.billing.acme"), w.gateway.Login(t, "prod.billing.globex")
	w.worker = worker.New(worker.Options{Redis: w.gateway.Operate, Meters: new(counter.Registry), Logger: slog.New(slog.DiscardHandler)})
	w.worker.Apply(w.cfg.Invalidation())
	t.Cleanup(func() { w.worker.Apply(nil) })
	return w
}

func each(t *testing.T, test func(w *world)) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) { test(newWorld(t, f)) })
}

// publish returns once the worker has finished with the event.
func (w *world) publish(eventType, data string) {
	w.Helper()
	if reply := w.pool.Do("XADD", "events", "*", "type", eventType, "data", data); reply.IsError() {
		w.Fatal(reply)
	}
	w.await(1)
}

func (w *world) await(more int) {
	w.Helper()
	w.published += more
	redistest.Eventually(w.T, "the worker", func() bool {
		s := w.worker.Status()[0]
		return int(s.Applied+s.Ignored+s.Dead) >= w.published
	})
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) letters() (all []worker.DeadLetter) {
	conn, err := w.gateway.Operate(w.Context(), w.app)
	w.must(err)
	defer conn.Close()
	w.must(worker.DeadLetters(conn, func(letters []worker.DeadLetter) error {
		all = append(all, letters...)
		return nil
	}))
	return all
}

// A library is a cache whose every load gives a new value. Key n has the tag customer:n/10.
type library struct {
	*sublet.Cache[int, int64]

	client *sublet.Client
	loads  atomic.Int64
	during func() // runs in the next load
}

func (w *world) library() *library {
	l := new(library)
	var err error
	l.client, err = sublet.Open(w.Context(), sublet.Config{URL: "redis://prod.billing:x@" + w.gateway.Addr, Timeout: redistest.Patience})
	w.must(err)
	w.Cleanup(l.client.Close)
	l.Cache, err = sublet.New(l.client, "invoice", sublet.Options[int, int64]{
		TTL: time.Hour,
		Load: func(context.Context, int) (int64, error) {
			if during := l.during; during != nil {
				l.during = nil
				during()
			}
			return l.loads.Add(1), nil
		},
		Tags: func(key int, _ int64) []string {
			return []string{strings.Repeat("long", 200), fmt.Sprint("customer:", key/10)}
		},
	})
	w.must(err)
	return l
}

func (w *world) get(l *library, tenant string, key int) int64 {
	w.Helper()
	value, err := l.Get(sublet.WithTenant(w.Context(), tenant), key)
	w.must(err)
	return value
}

func TestDeletesOnlyTheTenantsKeys(t *testing.T) {
	each(t, func(w *world) {
		for _, c := range []*redistest.Client{w.acme, w.globex} {
			c.Want("MSET invoice:1 v invoice:2 v list:7:a v list:7:b v list:70:a v list:*:a v", "+OK")
			c.Want("COPY invoice:1 invoice:1 DB 3", ":1")
			c.Want("COPY invoice:1 invoice:1 DB 4", ":1")
		}
		w.pool.Want("MSET plans:1 v plans:2 v", "+OK")
		w.publish("invoice.updated", `{"tenant": "acme", "id": 1}`)
		w.publish("customer.removed", `{"tenant": "acme", "id": 7}`)
		w.publish("customer.removed", `{"tenant": "globex", "id": "*"}`)
		w.publish("plan.updated", `{"id": 2}`)
		w.publish("order.placed", `not for this worker`)
		w.acme.Want("MGET invoice:1 invoice:2 list:7:a list:7:b list:70:a list:*:a", `[nil "v" nil nil "v" "v"]`)
		w.globex.Want("MGET invoice:1 invoice:2 list:7:a list:7:b list:70:a list:*:a", `["v" "v" "v" "v" "v" nil]`)
		w.pool.Want("MGET plans:1 plans:2", `["v" nil]`)
		w.direct.Want("MGET prod:billing@3:t:acme:invoice:1 prod:billing@4:t:acme:invoice:1 prod:billing@3:t:globex:invoice:1", `[nil "v" "v"]`)
		if s := w.worker.Status()[0]; s.Applied != 4 || s.Ignored != 1 || s.Dead != 0 || s.LagSum <= 0 {
			w.Errorf("%+v", s)
		}
	})
}

func TestOnlyTheStreamItselfIsExempt(t *testing.T) {
	w := newWorld(t, redistest.Default(t))
	w.gateway.Reload(func(s *gatewaytest.Setup) { s.Apps["prod.billing"].Deny = nil })
	for _, line := range []string{"SET events2 v", "SET event v", "KEYS events*", "PUBLISH events v", "SORT t:a:list:1 BY events*", "SUBLET SCAN 0 *"} {
		if !w.pool.Do(strings.Fields(line)...).IsError() {
			t.Errorf("%s was allowed", line)
		}
	}
	w.acme.Want("XADD events * a b", "-NOPERM...")
	const script = `redis.call('set', KEYS[1], 'v') redis.call('xadd', ARGV[1], '*', 'type', 'invoice.updated', 'data', '{"tenant":"acme","id":1}')`
	if reply := w.pool.Do("EVAL", script, "1", "t:acme:invoice:2", "events2"); !strings.Contains(reply.Text, "NOPERM") {
		t.Errorf("a script wrote beside the stream: %s", reply)
	}
	if reply := w.pool.Do("EVAL", script, "1", "t:acme:invoice:1", "events"); reply.IsError() {
		t.Fatal(reply)
	}
	w.await(1)
	w.acme.Want("GET invoice:1", "nil")
}

func TestCancelsTheShieldsLoads(t *testing.T) {
	each(t, func(w *world) {
		for key, eventType := range map[string]string{"page:1": "invoice.updated", "page:1:a": "customer.removed"} {
			w.acme.Want("GET "+key, "nil")
			w.globex.Want("GET "+key, "nil")
			w.publish(eventType, `{"tenant": "acme", "id": 1}`)
			w.acme.Want("SET "+key+" stale", "+OK")
			w.globex.Want("SET "+key+" fresh", "+OK")
			w.direct.Want("MGET prod:billing:t:acme:"+key+" prod:billing:t:globex:"+key, `[nil "fresh"]`)
		}
	})
}

func TestOutdatesTheLibrarysEntriesAndLoads(t *testing.T) {
	each(t, func(w *world) {
		l := w.library()
		ctx := sublet.WithTenant(w.Context(), "acme")
		direct := func(tags []string, keys ...int) func() {
			return func() {
				invalidation, err := l.Invalidation(ctx, keys...)
				w.must(err)
				w.must(l.client.Publish(ctx, sublet.InvalidationEvent, invalidation.WithTags(tags...)))
				w.await(1)
			}
		}
		for way, invalidate := range map[string]func(){
			"key":        func() { w.publish("invoice.updated", `{"tenant": "acme", "id": 11}`) },
			"tag":        func() { w.publish("customer.updated", `{"tenant": "acme", "id": 1}`) },
			"direct key": direct(nil, 11),
			"direct tag": direct([]string{"customer:1"}),
		} {
			before, other, neighbours := w.get(l, "acme", 11), w.get(l, "acme", 21), w.get(l, "globex", 11)
			invalidate()
			l.during = invalidate
			overtaken := w.get(l, "acme", 11)
			if overtaken == before || w.get(l, "acme", 11) == overtaken || w.get(l, "acme", 21) != other || w.get(l, "globex", 11) != neighbours {
				w.Errorf("by %s: the wrong entries were outdated", way)
			}
		}
	})
}

func TestDeadLettersBlockNothingAndReplay(t *testing.T) {
	each(t, func(w *world) {
		w.acme.Want("MSET invoice:1 v invoice:2 v", "+OK")
		w.publish("invoice.updated", `{"tenant": "acme", "number": 1}`)
		w.publish("invoice.updated", "{\xff")
		w.publish("invoice.updated", `{"tenant": "acme", "id": 2}`)
		w.direct.Do("XADD", "prod:billing:events", "*", "type", "plan.updated", "data", strings.Repeat("x", event.MaxData+1))
		w.await(1)
		w.acme.Want("MGET invoice:1 invoice:2", `["v" nil]`)
		letters := w.letters()
		if len(letters) != 3 || !strings.Contains(letters[0].Reason, "id is missing") || letters[1].Data != "{\xff" || !letters[2].Unreadable {
			w.Fatalf("%.500v", letters)
		}
		mended := load(w.T, strings.ReplaceAll(settings, "{id}", "{number}")).Apps[0].Invalidation
		applied, failed, err := worker.Replay(w.Context(), w.gateway.Operate, w.app, &mended, nil)
		w.must(err)
		if applied != 1 || len(failed) != 2 || len(w.letters()) != 2 {
			w.Fatalf("applied %d, and %d failed", applied, len(failed))
		}
		w.acme.Want("GET invoice:1", "nil")
	})
}

func TestDeadLettersAreBounded(t *testing.T) {
	w := newWorld(t, redistest.Default(t))
	flood := func(n, size int) {
		w.direct.Do("EVAL", `for i = 1, ARGV[1] + 0 do redis.call('xadd', KEYS[1], '*', 'type', 'plan.updated', 'data', string.rep('x', ARGV[2])) end`,
			"1", "prod:billing:events", fmt.Sprint(n), fmt.Sprint(size))
		w.await(n)
	}
	flood(10_050, 1)
	if n, dropped := len(w.letters()), w.worker.Status()[0].Dropped; n != 10_000 || dropped != 50 {
		t.Fatalf("%d letters are kept, and %d were dropped", n, dropped)
	}
	flood(20, event.MaxData)
	if n := len(w.letters()); n != 15 {
		t.Fatalf("%d letters of 1 MiB are kept", n)
	}
}

func TestWaitingEventsAreNeverEvictedAndAge(t *testing.T) {
	w := newWorld(t, redistest.Default(t))
	w.worker.Apply(nil)
	watcher := worker.New(worker.Options{Redis: w.gateway.Operate, Meters: new(counter.Registry), Logger: slog.New(slog.DiscardHandler), OnlyWatch: true})
	watcher.Apply(w.cfg.Invalidation())
	defer watcher.Apply(nil)
	w.pool.Do("XADD", "events", "*", "type", "invoice.updated", "data", `{"tenant": "acme", "id": 1}`)
	for i := range 300 {
		w.pool.Want(fmt.Sprint("SET plans:", i, " ", strings.Repeat("x", 10_000)), "+OK")
	}
	w.pool.Want("EXISTS plans:0", ":0")
	w.pool.Want("XLEN events", ":1")
	redistest.Eventually(t, "the backlog", func() bool { return watcher.Status()[0].Backlog == 1 })
	w.redis.Kill()
	redistest.Eventually(t, "the outage to show", func() bool { return watcher.Status()[0].Error != "" })
	age := watcher.Status()[0].Oldest
	redistest.Eventually(t, "the age to go on rising", func() bool { return watcher.Status()[0].Oldest > age+0.2 })
}

func TestErase(t *testing.T) {
	each(t, func(w *world) {
		l := w.library()
		for _, key := range []int{11, 12, 21, 31} {
			w.get(l, "acme", key)
			w.get(l, "globex", key)
		}
		w.acme.Want("MSET session:1 v invoice:plain v page:1 v", "+OK")
		w.acme.Want("RPUSH list:jobs a", ":1")
		w.acme.Want("COPY page:1 page:1 DB 5", ":1")
		removes := func(r immediate.Request, want ...string) {
			w.Helper()
			r.App, r.Tenant = "prod.billing", "acme"
			result, err := immediate.Run(w.Context(), w.gateway.Operate, noCopies, w.cfg.Directory, r)
			w.must(err)
			for _, key := range result.Keys {
				w.direct.Want("EXISTS "+keyspace.Name{Env: "prod", App: "billing", Tenant: "acme"}.Prefix(key.DB).Join(key.Name), ":0")
			}
			for _, key := range want {
				if result.Removed != len(want) || !strings.Contains(fmt.Sprint(result.Keys), "{"+key+"}") {
					w.Fatalf("%+v removed %+v, want %v", r, result, want)
				}
			}
		}
		removes(immediate.Request{Keys: []string{"invoice:31", "invoice:99", "*"}}, "0 invoice:31")
		removes(immediate.Request{Tags: []string{"customer:1", "customer:*"}}, "0 invoice:11", "0 invoice:12")
		w.acme.Want("GET page:2", "nil")
		removes(immediate.Request{All: true}, "0 invoice:21", "0 page:1", "5 page:1")
		w.acme.Want("SET page:2 stale", "+OK")
		w.acme.Want("EXISTS page:2 _sublet:tag:customer:2", ":0")
		w.acme.Want("EXISTS session:1 invoice:plain list:jobs", ":3")
		w.globex.Want("EXISTS invoice:11 invoice:12 invoice:21 invoice:31", ":4")

		result, err := immediate.Run(w.Context(), w.gateway.Operate, noCopies, w.cfg.Directory, immediate.Request{App: "prod.billing", All: true})
		w.must(err)
		if result.Removed != 0 {
			w.Errorf("the app's own cache is empty, but %v was removed", result.Keys)
		}
		for _, r := range []immediate.Request{{}, {Keys: []string{"invoice:1"}}, {Tenant: "a:b", All: true}, {DB: 256, All: true}} {
			r.App = "prod.billing"
			if _, err := immediate.Run(w.Context(), w.gateway.Operate, noCopies, w.cfg.Directory, r); err == nil {
				w.Errorf("%+v was accepted", r)
			}
		}
	})
}

func noCopies(context.Context, keyspace.Name, func(operator.Copy) error) error { return nil }
