package linearizable

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sublet/sublet/internal/limits/accounting"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/test/harness/gatewaytest"
	"github.com/sublet/sublet/test/harness/redistest"
)

//nolint:gochecknoglobals // Test flags must exist before the tests start.
var seed = flag.Uint64("seed", 1, "seed of the commands")

const (
	// stretch is how many pipelines each connection is served before a fault, and after it.
	stretch         = 30
	leastHitPercent = 10
)

func TestMain(m *testing.M) {
	runtime.GOMAXPROCS(max(8, runtime.GOMAXPROCS(0))) // A gateway's loops keep their processors while they wait.
	m.Run()
}

// A tenancy is a namespace, and where its keys are stored.
type tenancy struct {
	login  string
	db     int
	stored string
	// pooled has some clients use the app's login, and name the tenant in each key.
	pooled bool
}

func app() tenancy { return tenancy{login: "prod.shop", stored: "prod:shop:"} }

func secondDatabase() tenancy { return tenancy{login: "prod.shop", db: 1, stored: "prod:shop@1:"} }

func tenant() tenancy {
	return tenancy{login: "prod.billing.acme", stored: "prod:billing:t:acme:", pooled: true}
}

// A world is two gateways in front of one backend. The second has two I/O threads.
type world struct {
	*testing.T

	gateways [2]*gatewaytest.Gateway
	setup    gatewaytest.Setup
	// home is the server to which the direct connection goes.
	home atomic.Pointer[redistest.Server]
	// A fault locks these to keep writes away while Redis itself would lose them, or read past them.
	directWrites, gatewayWrites sync.RWMutex

	// locate finds the home of a round's keys, where there are several servers.
	locate func(stored string) *redistest.Server

	played map[tenancy]int

	// These are of the round that is under way.
	history     *history
	stem        string // of its keys
	connections []*connection
}

func newWorld(t *testing.T, address string, home *redistest.Server, changes ...func(*gatewaytest.Setup)) *world {
	w := &world{T: t, played: map[tenancy]int{}}
	w.home.Store(home)
	for i := range w.gateways {
		w.gateways[i] = gatewaytest.Start(t, address, func(s *gatewaytest.Setup) {
			s.Loops, s.Accountant = i+1, accounting.Run
			gatewaytest.AllHot(s)
			for _, change := range changes {
				change(s)
			}
		})
		w.gateways[i].Reload(func(s *gatewaytest.Setup) { w.setup = *s })
	}
	return w
}

// play checks a history in which nothing may fail.
func (w *world) play(what string, n tenancy, load workload) {
	w.Helper()
	w.playThrough(what, n, load, nil)
}

// playThrough checks a history with a fault in the middle.
func (w *world) playThrough(what string, n tenancy, load workload, fault func()) {
	w.Helper()
	h := w.record(n, load, fault)
	began := time.Now()
	if err := h.check(); err != nil {
		w.Fatalf("%s, in %s with -seed %d: %v", what, n.login, *seed, err)
	}
	if fault == nil && len(h.failures) > 0 {
		w.Fatalf("%s: %d commands failed, the first with %s", what, len(h.failures), h.failures[0])
	}
	if w.hitPercent() < leastHitPercent {
		w.Errorf("%s: the read caches answered only %d%% of the reads", what, w.hitPercent())
	}
	w.Logf("%s: %d steps, %d failures, %d%% of reads were hits; checked in %v", what, len(h.operations), len(h.failures), w.hitPercent(), time.Since(began))
}

func (w *world) hits() int { return w.gateways[0].ReadCacheHits() + w.gateways[1].ReadCacheHits() }

// hitPercent is of the latest round's reads.
func (w *world) hitPercent() int {
	h := w.history
	h.mu.Lock()
	defer h.mu.Unlock()
	return 100 * (w.hits() - h.earlierHits) / h.reads
}

// record plays one round on new keys. Other namespaces have had keys of the same names.
func (w *world) record(n tenancy, load workload, fault func()) *history {
	w.played[n]++
	w.history, w.stem = &history{began: time.Now(), earlierHits: w.hits()}, fmt.Sprintf("k{%d}:", w.played[n])
	if w.locate != nil {
		w.home.Store(w.locate(n.stored + w.stem))
	}
	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(w.Context())
	defer stop()
	w.connections = nil
	for i := range directConnection + 1 {
		c := w.newConnection(i, n, load)
		w.connections = append(w.connections, c)
		running.Go(func() { c.run(ctx) })
	}
	w.awaitStretch()
	if fault != nil {
		fault()
	}
	for range 10 { // A fault on a busy machine may have kept the caches out of much of the history.
		w.awaitStretch()
		if w.hitPercent() >= 2*leastHitPercent {
			break
		}
	}
	return w.history
}

// awaitStretch waits until the caches are at work, and then until every connection has been served for a while.
func (w *world) awaitStretch() {
	for i, g := range w.gateways {
		hits := g.ReadCacheHits()
		redistest.Eventually(w, fmt.Sprint("hits in gateway ", i), func() bool { return g.ReadCacheHits() > hits })
	}
	var before []int64
	for _, c := range w.connections {
		before = append(before, c.served.Load())
	}
	for i, c := range w.connections {
		redistest.Eventually(w, fmt.Sprint("connection ", i, " to be served"), func() bool { return c.served.Load() >= before[i]+stretch })
	}
}

func (w *world) newConnection(i int, n tenancy, load workload) *connection {
	random := rand.New(rand.NewPCG(*seed, uint64((len(w.played)*1000+w.played[n])*maxConnections+i)))
	c := &connection{generator: generator{Rand: random, workload: load, connection: i}, world: w, history: w.history}
	if i == directConnection {
		c.route = func() (client.Endpoint, string) {
			return client.Endpoint{Network: "tcp", Address: w.home.Load().Addr}, n.stored + w.stem
		}
		return c
	}
	g, login, stem := w.gateways[min(i/2, 1)], n.login, w.stem
	if n.pooled && i%3 == 0 {
		cut := strings.LastIndex(login, ".")
		login, stem = login[:cut], "t:"+login[cut+1:]+":"+stem
		c.flushes = false
	}
	to := client.Endpoint{Network: "tcp", Address: g.Addr, Username: login, Password: g.Password(login)}
	c.route = func() (client.Endpoint, string) { return to, stem }
	c.setup = [][]string{{"HELLO", strconv.Itoa(2 + i%2)}, {"SELECT", strconv.Itoa(n.db)}}
	return c
}

// flavorFor deals the servers out among the tests. Another seed deals them differently.
func flavorFor(t *testing.T) redistest.Flavor {
	flavors, err := redistest.Flavors()
	if err != nil {
		t.Fatal(err)
	}
	return flavors[(uint64(len(t.Name()))+*seed)%uint64(len(flavors))]
}

func each(t *testing.T, test func(t *testing.T, f redistest.Flavor)) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) {
		t.Parallel()
		test(t, f)
	})
}
