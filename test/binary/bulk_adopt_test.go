//go:build unix && !race

package binary_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sublet/sublet/test/harness/redistest"
)

func TestBulkAdoptHalfOfTheSameServer(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) {
		for policy, keys := range map[string]int{"allkeys-lru": 47_500, "volatile-lru": 44_000} {
			t.Run(policy, func(t *testing.T) {
				main := standalone(t, f, "--maxmemory", "32mb", "--maxmemory-policy", policy)
				// Each takes a little over 300 bytes, so that there is just room for a second copy by MEMORY USAGE.
				main.stock(2, "session:", 1, 220, "EX", "5000")
				size := 220
				if main.servers[0].Do("EVAL", "redis.call('select', 2) return redis.call('memory', 'usage', 'session:1')", "0").Int() < 290 {
					size = 250
				}
				main.stock(2, "session:", keys, size, "EX", "5000")
				e := oneServer(t, main, authAlone)
				_, said := e.run(1, "adopt", "prod.auth", "--from", main.url+"/2")
				contains(t, said, "backend main has no room")
				contains(t, said, "pass --take")
				main.holds(t, 0, 0)
				main.holds(t, 2, keys)

				equal(t, e.adopt(0, "auth", main.url+"/2", "--take").Adopted, keys)
				main.holds(t, 2, 0)
				servesAll(t, e, keys)
			})
		}
	})
}

// servesAll starts a gateway, and checks that prod.auth has all its keys once they are accounted for.
func servesAll(t *testing.T, e *estate, keys int) {
	t.Helper()
	c := e.serve().as("auth")
	redistest.Eventually(t, "the keys to be counted", func() bool {
		return strings.Contains(c.Do("INFO").Text, fmt.Sprintf("sublet_keys:%d\r", keys))
	})
	c.Want("SET one more", "+OK")
	equal(t, len(e.main.keys("prod:auth:*")), keys+1)
	equal(t, e.main.info("evicted_keys"), "0")
}

func TestBulkTheLargestAdoptionAllowedIsKeptWhole(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) {
		main := standalone(t, f, "--maxmemory", "16mb", "--maxmemory-policy", "volatile-lru")
		e, keys := oneServer(t, main, authAlone), 24_000
		for ; ; keys -= 1000 {
			main.servers[0].Do("FLUSHALL")
			main.stock(2, "session:", keys, 220, "EX", "5000")
			job := e.launch("adopt", "prod.auth", "--from", main.url+"/2")
			_ = job.Wait()
			if job.State().Success() {
				break
			}
			contains(t, job.Log(), "backend main has no room")
			main.holds(t, 0, 0)
			if t.Failed() {
				return
			}
		}
		if keys == 24_000 || main.used() < 16<<20*3/4 {
			t.Errorf("the first adoption allowed is of %d keys, and fills the server to %d", keys, main.used())
		}
		main.holds(t, 2, keys)
		servesAll(t, e, keys)
	})
}
