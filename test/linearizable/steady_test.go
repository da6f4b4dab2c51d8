package linearizable

import (
	"testing"
	"time"

	"github.com/sublet/sublet/internal/gateway/eventloop"
	"github.com/sublet/sublet/internal/gateway/readcache"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/test/harness/gatewaytest"
	"github.com/sublet/sublet/test/harness/redistest"
)

func TestReadsAmongWrites(t *testing.T) {
	each(t, func(t *testing.T, f redistest.Flavor) {
		server := redistest.Start(t, f)
		w := newWorld(t, server.Addr, server, func(s *gatewaytest.Setup) {
			s.Apps["prod.billing"].Limits = settings.Limits{Memory: 64 << 20, Eviction: settings.NoEviction}
		})
		w.play("an app", app(), mixed())
		w.play("its second database", secondDatabase(), mixed())
		w.play("a tenant under a memory limit", tenant(), mixed())
	})
}

func TestAReloadUnderThePortableDriver(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, flavorFor(t))
	w := newWorld(t, server.Addr, server, func(s *gatewaytest.Setup) { s.Driver = eventloop.Portable })
	configure := func(config readcache.Config) {
		for _, g := range w.gateways {
			g.Reload(func(s *gatewaytest.Setup) { s.ReadCache = config })
		}
	}
	w.playThrough("a cache that is turned off and on", app(), mixed(), func() {
		configure(readcache.Config{})
		time.Sleep(2 * timeToLive)
		configure(w.setup.ReadCache)
	})
}

// The direct connection is nearer to the server than the gateways are, so it is ahead of all that they hear.
func TestADistantBackend(t *testing.T) {
	each(t, func(t *testing.T, f redistest.Flavor) {
		server := redistest.Start(t, f, "--io-threads", "2", "--io-threads-do-reads", "yes")
		w := newWorld(t, redistest.Distant(t, server.Addr, 2*time.Millisecond), server)
		load := mixed()
		load.writeEvery = 40
		w.play("a distant backend", app(), load)
	})
}

// With no active expiry, and nobody else to read them, the server never says that the keys have expired.
func TestExpiry(t *testing.T) {
	each(t, func(t *testing.T, f redistest.Flavor) {
		server := redistest.Start(t, f, "--enable-debug-command", "yes", "--hz", "500")
		w := newWorld(t, server.Addr, server)
		load := workload{keys: maxKeys, depth: 4, writeEvery: 20, expiring: 0.5, simple: true}
		w.play("active expiry", app(), load)
		redistest.Dial(t, server.Addr).Want("DEBUG SET-ACTIVE-EXPIRE 0", "+OK")
		w.playThrough("no active expiry", app(), load, func() {
			defer hold(&w.directWrites)()
			time.Sleep(10 * timeToLive)
		})
	})
}

func TestFlushes(t *testing.T) {
	each(t, func(t *testing.T, f redistest.Flavor) {
		server := redistest.Start(t, f)
		w := newWorld(t, server.Addr, server)
		load := mixed()
		load.flushes = true
		w.play("FLUSHDB through a gateway", tenant(), load)
		for _, wipes := range []string{"FLUSHALL", "SWAPDB"} {
			load = mixed()
			load.wipes = wipes
			w.play("a direct "+wipes, app(), load)
		}
	})
}
