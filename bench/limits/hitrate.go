package limits

import (
	"container/list"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sublet/sublet/bench/internal/rig"
	"github.com/sublet/sublet/bench/internal/stat"
)

const (
	cacheSize    = 32 * mb
	cacheKeys    = 300_000 // of 1 KB: ten times what fits
	zipfExponent = 0.99
	cacheBatch   = 20 // reads in one pipeline
	warmBatches  = 10_000
	// batchEvery paces the measured reads. Redis tells recency in whole seconds, so a cache that turned over
	// faster would make it look worse than it is.
	batchEvery = time.Millisecond
)

// A cache reads a batch of keys, stores those that it lacks, and counts the others.
type cache func(batch []int) (hits int)

// HitRate plays one trace to a tenant, to a private Redis, and to an exact LRU of as many keys as that Redis holds.
func HitRate(r *rig.Rig) {
	trace := zipfTrace(warmBatches + int(5*r.Time/batchEvery))
	var rates [2]float64
	var keys [2]int
	private := r.Dial(r.StartRedis("--maxmemory-policy", "allkeys-lru"))
	private.Info() // The first INFO allocates.
	private.Do("CONFIG", "SET", "maxmemory", key("", int(private.Info()["used_memory"])+cacheSize))
	g := startGateway(r, r.StartRedis(), fmt.Sprintf("{memory: %dmb, eviction: allkeys-lru}", cacheSize/mb))
	g.awaitLedger()
	var playing sync.WaitGroup
	for i, c := range []*rig.Conn{private, r.Dial(g.tenant("prod.billing.acme"))} {
		playing.Go(func() {
			rates[i] = play(trace, cacheAside(c), time.Sleep)
			keys[i] = c.Do("DBSIZE").Int()
			if c.Info()["evicted_keys"] == 0 {
				r.Fatal("a cache never reached its limit")
			}
		})
	}
	playing.Wait()
	r.Must(r.Context().Err())
	r.Table.Heading("A cache of %d MB, read aside: Zipf %.2f over %d keys of 1 KB", cacheSize/mb, zipfExponent, cacheKeys)
	r.Table.Row("Cache\tKeys held\tHit rate\tAgainst Redis\tTarget within 3 points")
	r.Table.Row("Private Redis\t%d\t%.1f%%\t\t", keys[0], rates[0])
	r.Table.Row("Tenant at its limit\t%d\t%.1f%%\t%+.1f\t%s", keys[1], rates[1], rates[1]-rates[0], stat.Verdict(rates[1] >= rates[0]-3))
	exact := play(trace, exactLRU(keys[0]), func(time.Duration) {})
	r.Table.Row("Exact LRU, computed\t%d\t%.1f%%\t%+.1f\t", keys[0], exact, exact-rates[0])
}

func zipfTrace(batches int) [][]int {
	cumulative, total := make([]float64, cacheKeys), 0.0
	for rank := range cumulative {
		total += math.Pow(float64(rank+1), -zipfExponent)
		cumulative[rank] = total
	}
	random, reads := rand.New(rand.NewPCG(1, 2)), make([]int, batches*cacheBatch)
	for i := range reads {
		reads[i], _ = slices.BinarySearch(cumulative, total*random.Float64())
	}
	return slices.Collect(slices.Chunk(reads, cacheBatch))
}

// play returns the percentage of hits after the warm-up.
func play(trace [][]int, read cache, sleep func(time.Duration)) float64 {
	for _, batch := range trace[:warmBatches] {
		read(batch)
	}
	measured, hits, start := trace[warmBatches:], 0, time.Now()
	for i, batch := range measured {
		sleep(time.Duration(i)*batchEvery - time.Since(start))
		hits += read(batch)
	}
	return 100 * float64(hits) / float64(len(measured)*cacheBatch)
}

func cacheAside(c *rig.Conn) cache {
	value := strings.Repeat("v", 1000)
	return func(batch []int) int {
		for _, k := range batch {
			c.Queue("GET", key("k", k))
		}
		var missed []int
		rest := batch
		c.Exchange(func(frame []byte) {
			c.Accept(frame)
			if string(frame) == "$-1\r\n" {
				missed = append(missed, rest[0])
			}
			rest = rest[1:]
		})
		c.Load(len(missed), func(i int) []string { return []string{"SET", key("k", missed[i]), value} })
		return len(batch) - len(missed)
	}
}

func exactLRU(capacity int) cache {
	order, held := list.New(), map[int]*list.Element{}
	return func(batch []int) (hits int) {
		for _, k := range batch {
			if held[k] != nil {
				hits++
			}
		}
		for _, k := range batch {
			if held[k] == nil {
				held[k] = order.PushFront(k)
			}
			order.MoveToFront(held[k])
		}
		for order.Len() > capacity {
			delete(held, order.Remove(order.Back()).(int))
		}
		return hits
	}
}
