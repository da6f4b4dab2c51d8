package sublet_test

import (
	"strings"
	"testing"

	"github.com/sublet/sublet"
	"github.com/sublet/sublet/test/harness/redistest"
)

func TestAMissOnRedisItselfGoesStraightForTheLease(t *testing.T) {
	t.Parallel()
	w, db := newWorld(t, redistest.Default(t), ""), new(source)
	c := w.cache(w.open(), options{Load: db.load})
	w.want(c, 0, "acme v0")
	key := 0
	// A fast read needs a recent hit, so on a slow machine this may take several tries.
	redistest.Eventually(t, "a miss with no script that only reads", func() bool {
		key++
		w.want(c, 0, "acme v0")
		w.direct.Want("CONFIG RESETSTAT", "+OK")
		w.want(c, key, "acme v0")
		return !strings.Contains(w.direct.Do("INFO", "commandstats").Text, "_ro:")
	})
	w.want(c, key, "acme v0")
	if loads, misses := db.loads.Load(), w.count(sublet.Miss); loads != int64(key+1) || misses != key+1 {
		t.Errorf("%d keys took %d loads and %d misses", key+1, loads, misses)
	}
}
