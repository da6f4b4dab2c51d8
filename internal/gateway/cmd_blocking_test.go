package gateway_test

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sublet/sublet/test/harness/redistest"
)

func TestAQueueWithABacklogGivesTheSameRepliesWithoutBlocking(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		private := redistest.Dial(t, redistest.Start(t, w.flavor).Addr)
		same := func(c *redistest.Client, lines ...string) {
			for _, line := range lines {
				c.Want(line, private.Do(strings.Fields(line)...).String())
			}
		}
		var c *redistest.Client
		for _, login := range []func(string) *redistest.Client{w.login, w.login3} {
			c = login("prod.auth")
			same(c, "RPUSH l 1 2 3 4 5 6", "ZADD z 1.5 a 2 b inf c 4 d", "BLPOP none l 0", "BRPOP l 0.5", "BLMOVE l m LEFT RIGHT 1", "BRPOPLPUSH l m 0",
				"BLMPOP 0 2 none l RIGHT COUNT 5", "BZPOPMIN none z 0", "BZPOPMAX z 1", "BZMPOP 1 1 z MIN COUNT 2", "LRANGE m 0 -1",
				"XADD s 1-1 f v", "XGROUP CREATE s block 0", "XREAD COUNT 1 BLOCK 0 STREAMS s 0", "XREADGROUP GROUP block block NOACK BLOCK 5 STREAMS s >", "DEL s")
			private.Do("HELLO", "3")
		}
		if stats := w.direct.Do("INFO", "commandstats").Text; strings.Contains(stats, "cmdstat_b") {
			t.Errorf("a blocking command was sent:\n%s", stats)
		}
		same(c, "BLPOP m -1", "BLPOP m x", "BLPOP m 1e99", "SET text x", "BLPOP text 0", "BLMOVE m o UP DOWN 0", "BLMPOP 0 1 m LEFT COUNT 0",
			"XREADGROUP GROUP g c BLOCK 0 STREAMS gone >", "BLPOP empty 0.01", "BLMOVE empty m LEFT LEFT 0.01", "LLEN m")
	})
}

func TestAnEmptyQueueIsRarelyTriedAndServesItsWorkersInOrder(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		first, second, producer := w.login("prod.auth"), w.login("prod.auth"), w.login("prod.auth")
		const rounds = 15
		for i := range rounds {
			job := strconv.Itoa(i)
			first.Write(commands("BLPOP q 0", "ECHO after"))
			w.awaitBlocked(1)
			second.Send("BLPOP", "q", "0")
			w.awaitBlocked(2)
			producer.Want("RPUSH q "+job+" last", ":2")
			first.Expect(`["q" "` + job + `"]`)
			first.Expect(`"after"`)
			second.Expect(`["q" "last"]`)
		}
		if tries := field(w.direct, "cmdstat_lmpop"); !strings.HasPrefix(tries, "calls=2,") {
			t.Errorf("of %d commands, LMPOP went first for: %s", 2*rounds, tries)
		}
	})
}

func TestAPopFromABacklogOutlastsASlowBackend(t *testing.T) {
	t.Parallel()
	w := newWorld(t, redistest.Start(t, redistest.Default(t)), func(s *setup) { s.BackendTimeout = time.Second })
	c, worker := w.login("prod.auth"), w.login("prod.auth")
	pipeline(t, worker, "RPUSH q a b", ":2", "BLPOP q 0", `["q" "a"]`)
	w.backend.Freeze()
	worker.Send("BLPOP", "q", "0")
	c.Want("PING", "-ERR the backend did not answer in time...")
	w.backend.Thaw()
	worker.Expect(`["q" "b"]`)
}
