package sublet_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/sublet/sublet"
	"github.com/sublet/sublet/test/harness/redistest"
)

func (w *world) awaitLocal(c *cache, want string) {
	w.t.Helper()
	redistest.Eventually(w.t, "a local hit on "+want, func() bool {
		before := w.count(sublet.LocalHit)
		got, _ := c.Get(w.ctx, 1)
		return got == want && w.count(sublet.LocalHit) > before
	})
}

func TestTheLocalTierFollowsEveryInvalidation(t *testing.T) {
	eachWorld(t, func(_ *testing.T, w *world) {
		var db source
		o := options{Load: db.load, Tags: tagged}
		other := w.cache(w.open(), o)
		o.Local = true
		c := w.cache(w.open(func(c *sublet.Config) { c.LocalBytes = 1 << 20 }), o)
		w.awaitLocal(c, "acme v0")
		for how, invalidate := range w.invalidations(c) {
			want := fmt.Sprint("acme v", db.version.Add(1))
			invalidate()
			if how != "DEL" {
				w.want(c, 1, want) // Its own are seen at once.
			}
			w.awaitLocal(c, want)
		}
		for _, invalidate := range w.invalidations(other) {
			want := fmt.Sprint("acme v", db.version.Add(1))
			invalidate()
			w.awaitLocal(c, want)
		}

		// What changes while its connection is gone is not missed.
		want := fmt.Sprint("acme v", db.version.Add(1))
		w.direct.Write("MULTI\r\nCLIENT KILL TYPE normal\r\nDEL prod:billing:t:acme:invoice:1\r\nEXEC\r\n")
		w.awaitLocal(c, want)
	})
}

func TestTheLocalTierIsNotTrustedWhileRedisIsSilent(t *testing.T) {
	eachWorld(t, func(_ *testing.T, w *world) {
		var db source
		const lag = 300 * time.Millisecond
		c := w.cache(w.open(func(c *sublet.Config) { c.LocalBytes, c.LocalLag, c.Timeout = 1<<20, lag, time.Second }), options{Load: db.load, Local: true})
		w.awaitLocal(c, "acme v0")
		w.backend.Freeze()
		defer w.backend.Thaw()
		db.version.Add(1)
		time.Sleep(lag + 50*time.Millisecond)
		w.want(c, 1, "acme v1")
	})
}

func TestTagsCountTowardsLocalBytes(t *testing.T) {
	t.Parallel()
	w := newWorld(t, redistest.Default(t), "")
	var db source
	c := w.cache(w.open(func(c *sublet.Config) { c.LocalBytes = 8 << 10 }), options{Load: db.load, Local: true, Tags: func(int, string) (tags []string) {
		for i := range 16 {
			tags = append(tags, fmt.Sprintf("%01000d", i))
		}
		return tags
	}})
	for range 10 {
		w.want(c, 1, "acme v0")
	}
	if w.count(sublet.LocalHit) > 0 {
		t.Error("a copy that is larger than the tier was kept")
	}
}
