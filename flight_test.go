package sublet_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sublet/sublet"
	"github.com/sublet/sublet/test/harness/redistest"
)

func TestFourHundredReadersCauseOneLoad(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		var db source
		release := db.hold()
		first, cancel := context.WithCancel(w.ctx)
		var readers sync.WaitGroup
		for process := range 4 {
			c := w.cache(w.open(), options{Load: db.load})
			if process == 0 { // Whoever started the load leaves.
				readers.Go(func() {
					if _, err := c.Get(first, 1); !errors.Is(err, context.Canceled) {
						t.Errorf("got %v", err)
					}
				})
				db.awaitLoads(t, 1)
			}
			for range 100 {
				readers.Go(func() { w.want(c, 1, "acme v0") })
			}
		}
		w.await(sublet.Miss, 401)
		cancel()
		release()
		readers.Wait()
		if db.loads.Load() != 1 {
			t.Fatalf("%d loads", db.loads.Load())
		}
		w.await(sublet.Recovery, 1)
	})
}

func TestALoadThatWasOvertakenIsNeitherStoredNorShared(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		var db source
		c, other := w.cache(w.open(), options{Load: db.load, Tags: tagged}), w.cache(w.open(), options{Load: db.load, Tags: tagged})
		for _, invalidate := range w.invalidations(other) {
			w.must(c.Invalidate(w.ctx, 1))
			release, loads, misses := db.hold(), db.loads.Load(), w.count(sublet.Miss)
			var readers sync.WaitGroup
			readers.Go(func() { _, _ = c.Get(w.ctx, 1) })
			db.awaitLoads(t, loads+1)
			want := fmt.Sprint("acme v", db.version.Add(1))
			invalidate()
			readers.Go(func() { w.want(c, 1, want) })
			readers.Go(func() { w.want(other, 1, want) })
			w.await(sublet.Miss, misses+3)
			release()
			readers.Wait()
			w.want(c, 1, want)
		}
	})
}

func TestOtherTagsBeingInvalidatedDoNotKeepAKeyUncached(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		client, loads := w.open(), 0
		c := w.cache(client, options{Tags: tagged, Load: func(ctx context.Context, _ int) (string, error) {
			loads++
			return "v", client.InvalidateTags(ctx, "unrelated")
		}})
		for range 5 {
			w.want(c, 1, "v")
		}
		if loads != 2 {
			t.Fatalf("%d loads", loads)
		}
	})
}

func TestAHotKeyIsRefreshedInTheBackground(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		var db source
		eager := options{Load: db.load, Beta: 900_000} // A load of 1 ms then counts as a quarter of the TTL.
		one, two := w.cache(w.open(), eager), w.cache(w.open(), eager)
		w.want(one, 1, "acme v0")
		db.version.Add(1)
		release := db.hold()
		for reads := 0; reads < 300 || db.loads.Load() < 2; reads++ {
			w.want(one, 1, "acme v0")
			w.want(two, 1, "acme v0")
		}
		if db.loads.Load() != 2 || w.count(sublet.EarlyRefresh) != 1 || w.count(sublet.Miss) != 1 {
			t.Errorf("%d loads, and the events %v", db.loads.Load(), w.events)
		}
		release()
		redistest.Eventually(t, "the new value", func() bool { got, _ := two.Get(w.ctx, 1); return got == "acme v1" })
	})
}

func TestALoaderThatFailsBadlyStrandsNobody(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		stuck := make(chan struct{})
		defer close(stuck)
		client := w.open()
		for name, fail := range map[string]func(){"panic": func() { panic("boom") }, "exit": runtime.Goexit, "hang": func() { <-stuck }} {
			c := w.cache(client, options{LoadTimeout: 200 * time.Millisecond, Load: func(context.Context, int) (string, error) { fail(); return "", nil }})
			if _, err := c.Get(w.ctx, 1); err == nil {
				t.Errorf("%s: no error", name)
			}
			w.direct.Want("EXISTS prod:billing:t:acme:invoice:1", ":0")
		}
	})
}

func TestALeaseOutlivesASlowLoadButNotItsHolder(t *testing.T) {
	t.Parallel()
	const key = "prod:billing:t:acme:invoice:1"
	w := newWorld(t, redistest.Default(t), "")
	var db source
	slow, other := w.cache(w.open(), options{Load: db.load}), w.cache(w.open(), options{Load: db.load})
	release := db.hold()
	var readers sync.WaitGroup
	readers.Go(func() { w.want(slow, 1, "acme v0") })
	db.awaitLoads(t, 1)
	lease := w.direct.Do("GET", key).Text
	redistest.Eventually(t, "the lease to be renewed", func() bool { return w.direct.Do("GET", key).Text != lease })
	release()
	readers.Wait()

	// The lease is put back, as one whose holder has died.
	w.direct.Do("SET", key, lease)
	db.version.Add(1)
	w.want(other, 1, "acme v1")
}

func TestWithRedisDownOrFullReadsGoToTheLoaderUnderACap(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		var running, most atomic.Int64
		c := w.cache(w.open(func(c *sublet.Config) { c.MaxFallbacks = 3 }), options{Tags: tagged, Load: func(context.Context, int) (string, error) {
			if now := running.Add(1); now > 3 {
				most.Store(now)
			}
			time.Sleep(2 * time.Millisecond)
			running.Add(-1)
			return "v", nil
		}})
		flood := func() {
			var readers sync.WaitGroup
			for i := range 60 {
				readers.Go(func() { w.want(c, 100+i%30, "v") })
			}
			readers.Wait()
			if most.Load() > 0 {
				t.Fatalf("%d loads ran at once", most.Load())
			}
		}
		w.want(c, 1, "v")
		w.direct.Want("CONFIG SET maxmemory 1", "+OK")
		flood()
		w.want(c, 1, "v")
		w.must(c.InvalidateTags(w.ctx, "all"))
		w.want(c, 1, "v")
		if w.count(sublet.Hit) != 1 || w.count(sublet.Fallback) != 61 {
			t.Errorf("the events are %v", w.events)
		}

		w.backend.Kill()
		flood()
		if c.Invalidate(w.ctx, 1) == nil || c.InvalidateTags(w.ctx, "all") == nil || c.InvalidateTenant(w.ctx) == nil {
			t.Error("an invalidation claimed to have worked")
		}
		w.backend.Restart()
		redistest.Eventually(t, "hits to return", func() bool { w.want(c, 1, "v"); return w.count(sublet.Hit) > 1 })
	})
}
