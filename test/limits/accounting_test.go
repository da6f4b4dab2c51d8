package limits

import (
	"bytes"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sublet/sublet/test/harness/gatewaytest"
	"github.com/sublet/sublet/test/harness/redistest"
)

// holdBack returns an address for a backend at which, until release, any request that has text in it waits, once it is armed.
func holdBack(t *testing.T, backend *redistest.Server, text string) (addr string, armed *atomic.Bool, release func()) {
	armed, released := new(atomic.Bool), make(chan struct{})
	release = sync.OnceFunc(func() { close(released) })
	t.Cleanup(release)
	return redistest.Relay(t, backend.Addr, func(sent []byte) bool {
		if armed.Load() && bytes.Contains(sent, []byte(text)) {
			<-released
		}
		return true
	}), armed, release
}

func TestWritesWithinALimitNeedNoWordFromTheLeader(t *testing.T) {
	t.Parallel()
	backend := smallBackend(t, redistest.Default(t), "allkeys-lru")
	addr, armed, _ := holdBack(t, backend, "keyspace") // Each round begins with INFO.
	apps := limits{"prod.billing": {Limits: lru(32 * mb), Tenants: lru(mb)}, "prod.auth": {Limits: strict(4 * mb)}}
	g := gatewaytest.Start(t, addr, with(apps))
	armed.Store(true)
	oom := run(t, []*client{g.Login(t, "prod.billing")}, 1000, 1, func(i int) []string { return []string{"SET", key("t:", i) + ":k", "v"} })
	oom += write(t, g.Login(t, "prod.auth"), "k", 2000)
	if oom > 0 {
		t.Errorf("%d writes were refused", oom)
	}
}

func TestAFollowerGoesOnWhileItsLeaderIsSilent(t *testing.T) {
	t.Parallel()
	backend := smallBackend(t, redistest.Default(t), "allkeys-lru")
	addr, armed, _ := holdBack(t, backend, "keyspace")
	apps := limits{"prod.auth": {Limits: strict(mb)}}
	gatewaytest.Start(t, addr, with(apps))
	follower := start(t, backend, apps)
	armed.Store(true)
	a := follower.Login(t, "prod.auth")
	for range 10 { // Three times its limit, over the same keys.
		if oom := write(t, a, "k", 300); oom > 0 {
			t.Fatalf("%d writes were refused", oom)
		}
	}
	if oom := run(t, []*client{a}, 500, 50, func(int) []string { return []string{"EVAL", "return redis.call('incr', KEYS[1])", "1", "n"} }); oom > 0 {
		t.Fatalf("%d scripts were refused", oom)
	}
}

func TestAReloadKeepsTheLedger(t *testing.T) {
	t.Parallel()
	backend := redistest.Start(t, redistest.Default(t))
	apps := limits{"prod.auth": {Limits: strict(mb)}, "prod.shop": {Limits: strict(mb)}}
	g := start(t, backend, apps)
	a := g.Login(t, "prod.auth")
	write(t, g.Login(t, "prod.shop.a"), "k", 300)
	write(t, a, "k", 300)
	awaitUsage(t, a, func() int { return 300 * 1100 })
	restore := func(*setup) {}
	g.Reload(func(s *setup) {
		shop := s.Apps["prod.shop"]
		restore = func(s *setup) { s.Apps["prod.shop"] = shop }
		delete(s.Apps, "prod.shop")
	})
	if oom := write(t, a, "more", 1000); oom < 300 || oom > 400 || strings.Count(g.Log(), "memory ledger built") > 1 {
		t.Errorf("%d writes were refused, and the ledger was built %d times", oom, strings.Count(g.Log(), "memory ledger built"))
	}
	g.Reload(restore)
	awaitUsage(t, g.Login(t, "prod.shop.a"), func() int { return 300 * 1100 })
}

func TestAConnectionRecoversFromAWriteThatWaitedInVain(t *testing.T) {
	t.Parallel()
	backend := redistest.Start(t, redistest.Default(t))
	addr, armed, release := holdBack(t, backend, "keyspace")
	app := gatewaytest.Start(t, addr, with(limits{"prod.billing": {Tenants: lru(64 * kb)}})).Login(t, "prod.billing")
	armed.Store(true)
	value := strings.Repeat("v", 40*kb)
	redistest.Eventually(t, "the credit to run out", func() bool { return strings.HasPrefix(app.Do("SET", "t:a:k", value).Text, "TRYAGAIN") })
	release()
	for i := range 100 {
		app.Want("SET "+key("t:", i/4)+":k"+strconv.Itoa(i)+" "+value, "+OK")
	}
}

func TestExpiredKeysMakeRoomBesideManyLongTTLs(t *testing.T) {
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) {
		t.Parallel()
		backend := redistest.Start(t, f, "--enable-debug-command", "yes")
		direct := redistest.Dial(t, backend.Addr)
		direct.Want("DEBUG SET-ACTIVE-EXPIRE 0", "+OK") // As good as never does sampling find them there.
		a := start(t, backend, limits{"prod.auth": {Limits: strict(mb)}}).Login(t, "prod.auth")
		write(t, a, "lasting", 100, "EX", "86400")
		write(t, a, "brief", 2000, "PX", "1500")
		awaitUsage(t, a, func() int { return 100 * 1150 })
		if oom := write(t, a, "later", 700); oom > 0 || count(a, "lasting", 100) < 100 {
			t.Errorf("%d writes were refused, and %d lasting keys are left", oom, count(a, "lasting", 100))
		}
	})
}
