package accounting

import (
	"strconv"
	"testing"

	"github.com/sublet/sublet/test/harness/redistest"
)

func TestOnlyTheLeaderEvictsAndOnlyOnFreshFigures(t *testing.T) {
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) {
		c := redistest.Dial(t, redistest.Start(t, f).Addr)
		c.Want("MSET k v lease leader", "+OK")
		now := c.Do("TIME").Elems[0].Int()
		evict := func(name string, deadline, stamp int, want string) {
			t.Helper()
			c.Send("EVAL", evictScript, "0", "lease", vetoKey(), name, strconv.Itoa(deadline*1e6), "idletime", "k", strconv.Itoa(stamp))
			c.Expect(want)
		}
		later := now + 1000
		c.Want("WATCH "+vetoKey(), "+OK")
		evict("deposed", later, later, "nil")
		c.Want("MULTI", "+OK")
		c.Want("UNLINK k", "+QUEUED")
		c.Want("EXEC", "nil")
		evict("leader", now-1, later, "nil")
		evict("leader", later, -later, "[:2]")
		evict("leader", later, now-100, "[:"+strconv.Itoa(now)[:2]+"...")
		c.Want("EXISTS k", ":1")
		evict("leader", later, later, "[:1]")
		evict("leader", later, later, "[:0]")
	})
}
