//go:build chaos && unix

package chaos

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	_ "github.com/sublet/sublet/internal/cli" // so that a change to the program voids cached results
	"github.com/sublet/sublet/test/harness/binarytest"
	"github.com/sublet/sublet/test/harness/redistest"
)

//nolint:gochecknoglobals // The test binary parses them.
var (
	seed    = flag.Uint64("seed", 1, "picks the servers, the faults and the writes")
	length  = flag.Duration("length", 30*time.Second, "how long faults go on")
	crashes = flag.Bool("crashes", true, "also kill and freeze primaries, in the last third of the run")
)

const (
	tenants     = 16
	nodeTimeout = 3 * time.Second
)

// A world is a Cluster, a standalone server, and the gateways in front of both.
type world struct {
	*testing.T

	program, dir string
	cluster      *redistest.Cluster
	side         *redistest.Server
	gateways     []*gateway
	began        time.Time
	hits         int // of the read caches; see addHits

	mu     sync.Mutex
	events map[string]int
	// losses are the spans in which Redis itself may have lost what it acknowledged.
	losses [][2]time.Time
	// handovers are the spans of planned failovers.
	handovers [][2]time.Time
}

func random(actor int) *rand.Rand { return rand.New(rand.NewPCG(*seed, uint64(actor))) }

// note logs an event, and counts it by its kind.
func (w *world) note(kind string, details ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.events[kind]++
	w.Log(append([]any{fmt.Sprintf("%6.2fs", time.Since(w.began).Seconds()), kind}, details...)...)
}

// rest waits for up to most, and reports whether the run goes on.
func rest(ctx context.Context, r *rand.Rand, most time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(time.Duration(r.Int64N(int64(most)))):
	}
	return ctx.Err() == nil
}

func newWorld(t *testing.T) *world {
	w := &world{T: t, program: binarytest.Build(t), dir: t.TempDir(), events: map[string]int{}}
	flavors, err := redistest.Flavors()
	if err != nil {
		t.Fatal(err)
	}
	n := uint64(len(flavors))
	clustered, alone := flavors[*seed%n], flavors[(*seed+*seed/n+1)%n]
	t.Logf("seed %d: a Cluster of %s, and a standalone %s", *seed, clustered.Name, alone.Name)
	w.cluster = redistest.StartCluster(t, clustered, true,
		"--cluster-node-timeout", fmt.Sprint(nodeTimeout.Milliseconds()), "--cluster-replica-no-failover", "yes")
	w.side = startPartlyFull(t, alone)
	for i := range 3 {
		w.gateways = append(w.gateways, w.newGateway(i))
	}
	return w
}

const outsideKeys = 30_000

// startPartlyFull starts a server that evicts, and of which keys that belong to no app take half.
func startPartlyFull(t *testing.T, f redistest.Flavor) *redistest.Server {
	s := redistest.Start(t, f, "--maxmemory", "80mb", "--maxmemory-policy", "allkeys-lru")
	s.Do("EVAL", "for i = 1, ARGV[1] do redis.call('set', 'outside:' .. i, string.rep('x', 1200)) end", "0", fmt.Sprint(outsideKeys))
	return s
}

func checkOutsideKeys(t *testing.T, s *redistest.Server) {
	if left := len(s.Do("KEYS", "outside:*").Elems); left != outsideKeys {
		t.Errorf("%d of %d outside keys are left", left, outsideKeys)
	}
}

func TestChaos(t *testing.T) {
	w := newWorld(t)
	writers := w.newWriters()
	w.began = time.Now()
	faults, calm := context.WithTimeout(t.Context(), *length)
	writes, enough := context.WithCancel(t.Context())
	var disturbing, writing sync.WaitGroup
	defer func() { // A failure may end the test while they run.
		calm()
		enough()
		disturbing.Wait()
		writing.Wait()
	}()
	for i, writer := range writers {
		writing.Go(func() { writer.run(writes) })
		writing.Go(func() { writer.read(writes, random(len(writers)+i)) })
	}
	disturbing.Go(func() { w.disturbGateways(faults) })
	disturbing.Go(func() { w.moveNamespaces(faults) })
	w.disturbCluster(faults)
	disturbing.Wait()
	for _, writer := range writers {
		before := writer.acknowledged.Load()
		redistest.Eventually(t, writer.name+" to write again", func() bool { return writer.acknowledged.Load() > before+3 || t.Failed() })
	}
	enough()
	writing.Wait()

	var total tally
	for _, writer := range writers {
		writer.check(&total)
		writer.checkReads(&total)
	}
	for _, g := range w.gateways {
		w.addHits(g)
	}
	if w.hits < total.reads/5 {
		t.Errorf("the read caches answered only %d of %d reads", w.hits, total.reads)
	}
	checkOutsideKeys(t, w.side)
	t.Logf("%v", w.events)
	t.Logf("%d writes acknowledged, of which crashes of Redis lost %d; %d not acknowledged, of which %d were applied",
		total.acknowledged, total.lostByRedis, total.doubtful, total.appliedAnyway)
	t.Logf("%d reads of counters, of which failovers of Redis made %d stale; %d hits in the read caches", total.reads, total.staleByRedis, w.hits)
}
