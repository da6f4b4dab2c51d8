package sublet_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/sublet/sublet"
	"github.com/sublet/sublet/test/harness/gatewaytest"
	"github.com/sublet/sublet/test/harness/redistest"
)

func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/maypok86/otter/v2.(*cache[...]).periodicCleanUp"))
}

type (
	options = sublet.Options[int, string]
	cache   = sublet.Cache[int, string]
)

// A world is one way to reach one Redis as prod.billing.
type world struct {
	t       *testing.T
	ctx     context.Context // of the tenant acme
	backend *redistest.Server
	direct  *redistest.Client
	gateway *gatewaytest.Gateway
	login   string // empty straight to Redis

	mu     sync.Mutex
	events map[sublet.EventKind]int
}

// eachWorld runs a test straight on Redis, under an app login, and under a tenant's.
func eachWorld(t *testing.T, test func(t *testing.T, w *world)) {
	t.Helper()
	t.Parallel()
	flavors, err := redistest.Flavors()
	if err != nil {
		t.Fatal(err)
	}
	for i, login := range []string{"", "prod.billing", "prod.billing.acme"} {
		flavor := flavors[(i+len(t.Name()))%len(flavors)]
		t.Run(login+"@"+flavor.Name, func(t *testing.T) {
			t.Parallel()
			test(t, newWorld(t, flavor, login))
		})
	}
}

func newWorld(t *testing.T, flavor redistest.Flavor, login string) *world {
	t.Helper()
	w := &world{t: t, ctx: sublet.WithTenant(t.Context(), "acme"), backend: redistest.Start(t, flavor), login: login, events: map[sublet.EventKind]int{}}
	w.direct = redistest.Dial(t, w.backend.Addr)
	if login != "" {
		w.gateway = gatewaytest.Start(t, w.backend.Addr, func(s *gatewaytest.Setup) {
			s.Apps["prod.billing"].Contexts, s.Apps["prod.billing"].Deny = []string{"invoice", "order"}, []string{"EVAL"}
		})
	}
	return w
}

// open opens a client, which stands for a process.
func (w *world) open(changes ...func(*sublet.Config)) *sublet.Client {
	w.t.Helper()
	config := sublet.Config{URL: "redis://" + w.backend.Addr, App: "prod.billing", Timeout: redistest.Patience, Observe: func(e sublet.Event) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.events[e.Kind]++
	}}
	if w.login != "" {
		config.URL, config.App = fmt.Sprintf("redis://%s:%s@%s", w.login, w.gateway.Password(w.login), w.gateway.Addr), ""
	}
	for _, change := range changes {
		change(&config)
	}
	client, err := sublet.Open(w.ctx, config)
	if err != nil {
		w.t.Fatal(err)
	}
	w.t.Cleanup(client.Close)
	return client
}

func (w *world) cache(client *sublet.Client, o options) *cache {
	w.t.Helper()
	if o.TTL == 0 {
		o.TTL = time.Hour
	}
	c, err := sublet.New(client, "invoice", o)
	if err != nil {
		w.t.Fatal(err)
	}
	return c
}

func (w *world) count(kind sublet.EventKind) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.events[kind]
}

func (w *world) await(kind sublet.EventKind, n int) {
	w.t.Helper()
	redistest.Eventually(w.t, fmt.Sprint(n, " of ", kind), func() bool { return w.count(kind) >= n })
}

func (w *world) want(c *cache, key int, want string) {
	w.t.Helper()
	if got, err := c.Get(w.ctx, key); got != want || err != nil {
		w.t.Errorf("Get(%d) = %q, %v; want %q", key, got, err, want)
	}
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

// A source is a database in which every key has the same value.
type source struct {
	version atomic.Int64
	loads   atomic.Int64
	// gate, if set, is received from between reading the value and returning it.
	gate atomic.Pointer[chan struct{}]
}

func (s *source) load(ctx context.Context, _ int) (string, error) {
	value, gate := fmt.Sprint(sublet.Tenant(ctx), " v", s.version.Load()), s.gate.Load()
	s.loads.Add(1)
	if gate != nil {
		select {
		case <-*gate:
		case <-ctx.Done():
		}
	}
	return value, nil
}

// hold makes loads wait until the result is called.
func (s *source) hold() (release func()) {
	gate := make(chan struct{})
	s.gate.Store(&gate)
	return func() {
		s.gate.Store(nil)
		close(gate)
	}
}

func (s *source) awaitLoads(t *testing.T, n int64) {
	t.Helper()
	redistest.Eventually(t, "a load", func() bool { return s.loads.Load() >= n })
}

func tagged(int, string) []string { return []string{"customer:7", "all"} }

// invalidations are the ways to outdate the key 1 with those tags.
func (w *world) invalidations(c *cache) map[string]func() {
	return map[string]func(){
		"key":    func() { w.must(c.Invalidate(w.ctx, 1)) },
		"tag":    func() { w.must(c.InvalidateTags(w.ctx, "other", "customer:7")) },
		"tenant": func() { w.must(c.InvalidateTenant(w.ctx)) },
		"DEL":    func() { w.direct.Do("DEL", "prod:billing:t:acme:invoice:1") },
	}
}
