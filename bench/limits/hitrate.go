package main

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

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

// hitRate plays one trace to a tenant, to a private Redis, and to an exact LRU of as many keys as that Redis holds.
func hitRate(ctx context.Context, o options, table io.Writer) error {
	trace := zipfTrace(warmBatches + int(5*o.duration/batchEvery))
	var rates [2]float64
	var keys [2]int
	err := withRig(ctx, o, func(r *rig) {
		private := r.dial(r.startRedis("--maxmemory-policy", "allkeys-lru"))
		private.info() // The first INFO allocates.
		private.do("CONFIG", "SET", "maxmemory", key("", int(private.info()["used_memory"])+cacheSize))
		g := r.startGateway(r.startRedis(), fmt.Sprintf("{memory: %dmb, eviction: allkeys-lru}", cacheSize/mb))
		g.awaitLedger()
		var playing sync.WaitGroup
		for i, c := range []*client{private, r.dial(g.tenant("prod.billing.acme"))} {
			playing.Go(func() {
				rates[i], keys[i] = play(trace, cacheAside(c), r.sleep), c.do("DBSIZE").Int()
				if c.info()["evicted_keys"] == 0 {
					r.cancel(errors.New("a cache never reached its limit"))
				}
			})
		}
		playing.Wait()
	})
	if err != nil {
		return err
	}
	fmt.Fprintf(table, "A cache of %d MB, read aside: Zipf %.2f over %d keys of 1 KB\n", cacheSize/mb, zipfExponent, cacheKeys)
	fmt.Fprintln(table, "Cache\tKeys held\tHit rate\tAgainst Redis\tTarget within 3 points")
	fmt.Fprintf(table, "Private Redis\t%d\t%.1f%%\t\t\n", keys[0], rates[0])
	fmt.Fprintf(table, "Tenant at its limit\t%d\t%.1f%%\t%+.1f\t%s\n", keys[1], rates[1], rates[1]-rates[0], stat.Verdict(rates[1] >= rates[0]-3))
	exact := play(trace, exactLRU(keys[0]), func(time.Duration) {})
	fmt.Fprintf(table, "Exact LRU, computed\t%d\t%.1f%%\t%+.1f\t\n", keys[0], exact, exact-rates[0])
	return nil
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

func cacheAside(c *client) cache {
	value := strings.Repeat("v", 1000)
	return func(batch []int) int {
		for _, k := range batch {
			c.queue("GET", key("k", k))
		}
		var missed []int
		rest := batch
		c.exchange(func(frame []byte) {
			c.accept(frame)
			if string(frame) == "$-1\r\n" {
				missed = append(missed, rest[0])
			}
			rest = rest[1:]
		})
		c.load(len(missed), func(i int) []string { return []string{"SET", key("k", missed[i]), value} })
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
