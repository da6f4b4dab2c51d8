package sublet_test

import (
	"context"
	"errors"
	"math"
	"testing"
	"time"

	"github.com/sublet/sublet"
	"github.com/sublet/sublet/test/harness/redistest"
)

func TestALoaderMayReadAnotherKeyWhileRedisIsDown(t *testing.T) {
	eachWorld(t, func(_ *testing.T, w *world) {
		var c *cache
		c = w.cache(w.open(func(c *sublet.Config) { c.MaxFallbacks = 1 }), options{LoadTimeout: redistest.Patience / 2, Load: func(ctx context.Context, key int) (string, error) {
			if key == 0 {
				return "innermost", nil
			}
			return c.Get(ctx, key-1)
		}})
		w.backend.Kill()
		w.want(c, 2, "innermost")
	})
}

func TestASilentRedisIsNoticedByCallersWithShortDeadlines(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		var db source
		c := w.cache(w.open(func(c *sublet.Config) { c.Timeout = time.Second }), options{Load: db.load})
		w.backend.Freeze()
		streak := 0
		redistest.Eventually(t, "reads to go to the loader", func() bool {
			ctx, cancel := context.WithTimeout(w.ctx, 200*time.Millisecond)
			defer cancel()
			streak++
			if _, err := c.Get(ctx, 1); err != nil {
				streak = 0
			}
			return streak == 20
		})
		w.backend.Thaw()
		redistest.Eventually(t, "hits to return", func() bool { w.want(c, 1, "acme v0"); return w.count(sublet.Hit) > 0 })
	})
}

// A brittleCodec panics on what is not its own.
type brittleCodec struct{}

func (brittleCodec) Encode(value string) ([]byte, error) {
	return []byte("a long header " + value), nil
}
func (brittleCodec) Decode(encoded string) (string, error) {
	return encoded[len("a long header "):], nil
}

func TestAPanicInDecodeIsAMissAndOneInEqualADifference(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		var db source
		client := w.open()
		w.want(w.cache(client, options{Load: db.load}), 1, "acme v0")
		db.version.Add(1)
		c := w.cache(client, options{Load: db.load, Codec: brittleCodec{}, Verify: 1, Equal: func(_, _ string) bool { panic("boom") }})
		w.want(c, 1, "acme v1")
		db.version.Add(1)
		redistest.Eventually(t, "a stale hit to be found", func() bool {
			w.want(c, 1, "acme v1")
			return w.count(sublet.VerifiedStale) > 0
		})
	})
}

func TestTheLongestDurationsMeanForEver(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		var db source
		client := w.open(func(c *sublet.Config) { c.LocalBytes = 1 << 20 })
		c := w.cache(client, options{Load: db.load, TTL: math.MaxInt64, StaleIfError: math.MaxInt64, Jitter: -1, Local: true})
		w.awaitLocal(c, "acme v0")
		if db.loads.Load() != 1 {
			t.Errorf("%d loads", db.loads.Load())
		}
	})
}

func TestEveryCallOfAClosedClientSaysSo(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		var db source
		client := w.open()
		c := w.cache(client, options{Load: db.load})
		client.Close()
		_, get := c.Get(w.ctx, 1)
		for _, err := range []error{get, c.Invalidate(w.ctx, 1), c.InvalidateTags(w.ctx, "t"), c.InvalidateTenant(w.ctx)} {
			if !errors.Is(err, sublet.ErrClosed) {
				t.Errorf("got %v", err)
			}
		}
	})
}
