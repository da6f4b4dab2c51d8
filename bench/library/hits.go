package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strconv"
	"sync/atomic"
	"time"
)

const (
	hitKeys    = 1000
	hitReaders = 64
	// warmPasses loads each key, brings it into any local tier, and finds it there.
	warmPasses = 3
)

// measureHits returns how many cached keys one client reads in a second.
func measureHits(ctx context.Context, addr string, c contender, length time.Duration) (float64, error) {
	var loads, hits atomic.Int64
	cl, err := c.open(ctx, setup{addr, time.Hour, func(_ context.Context, key string) (string, error) {
		loads.Add(1)
		return valueOf(key), nil
	}})
	if err != nil {
		return 0, err
	}
	defer cl.close()
	var keys, values [hitKeys]string
	for k := range keys {
		keys[k] = "key" + strconv.Itoa(k)
		values[k] = valueOf(keys[k])
	}
	for range warmPasses {
		err := together(hitReaders, func(i int) (err error) {
			for k := i; k < hitKeys && err == nil; k += hitReaders {
				err = cl.read(keys[k], values[k])
			}
			return err
		})
		if err != nil {
			return 0, err
		}
	}
	loads.Store(0)
	runtime.GC()

	var over atomic.Bool
	start := time.Now()
	time.AfterFunc(length, func() { over.Store(true) })
	err = together(hitReaders, func(i int) (err error) {
		random, n := rand.New(rand.NewPCG(1, uint64(i))), int64(0)
		for ; err == nil && !over.Load(); n++ {
			k := random.IntN(hitKeys)
			err = cl.read(keys[k], values[k])
		}
		hits.Add(n)
		return err
	})
	if n := loads.Load(); err == nil && n > 0 {
		err = fmt.Errorf("%d reads that should have hit were loaded", n)
	}
	return float64(hits.Load()) / time.Since(start).Seconds(), err
}
