package gateway_test

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/telemetry/audit"
	"github.com/sublet/sublet/test/harness/redistest"
)

// auditedWorld returns a world, and a check of all the audit lines that it has written, in any order.
func auditedWorld(t *testing.T, f redistest.Flavor) (w *world, want func(lines ...string)) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "audit.log")
	log := audit.New(file, slog.New(slog.DiscardHandler))
	t.Cleanup(log.Close)
	w = newWorld(t, redistest.Start(t, f), func(s *setup) { s.Audit = log })
	return w, func(lines ...string) {
		t.Helper()
		var text []byte
		redistest.Eventually(t, "the audit lines", func() bool {
			text, _ = os.ReadFile(file)
			return strings.Count(string(text), "\n") >= len(lines)
		})
		var got []string
		for line := range strings.Lines(string(text)) {
			var e map[string]any
			if err := json.Unmarshal([]byte(line), &e); err != nil || e["from"] == nil {
				t.Fatalf("%s: %v", line, err)
			}
			got = append(got, fmt.Sprintf("%v %v, %v: %v %v", e["login"], e["action"], e["detail"], e["keys"], e["result"]))
		}
		slices.Sort(got)
		slices.Sort(lines)
		if !slices.Equal(got, lines) {
			t.Fatalf("the lines are\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(lines, "\n"))
		}
	}
}

func TestEveryKindOfFlushHasAnAuditLine(t *testing.T) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) {
		t.Parallel()
		w, want := auditedWorld(t, f)
		c := w.login("prod.billing.acme")
		eval := func(script, reply string) {
			c.Send("EVAL", script, "0")
			c.Expect(reply)
		}
		pipeline(t, c, "MSET a 1 b 2", "+OK", "SELECT 2", "+OK", "SET c 3", "+OK", "FLUSHDB", "+OK", "FLUSHALL", "+OK")
		pipeline(t, c, "MULTI", "+OK", "MSET a 1 b 2 c 3", "+QUEUED", "FLUSHDB", "+QUEUED", "SCRIPT FLUSH", "+QUEUED", "EXEC", "[+OK +OK +OK]")
		pipeline(t, c, "MULTI", "+OK", "FLUSHALL", "+QUEUED", "DISCARD", "+OK")
		pipeline(t, c, "WATCH a", "+OK", "SET a 1", "+OK", "MULTI", "+OK", "FLUSHALL", "+QUEUED", "EXEC", "nil...")
		eval("if redis.call('dbsize') > 9 then redis.call('flushall') end return 1", ":1")
		eval("redis.call('dbsize') return redis.call('flush' .. 'all')", "-NOPERM...")
		w.direct.Want("CONFIG SET maxmemory 1", "+OK")
		eval("redis.call('flushall') error('then it fails')", "-ERR...")
		w.direct.Want("CONFIG SET maxmemory 0", "+OK")
		pipeline(t, c, "SCRIPT FLUSH", "+OK", "FUNCTION FLUSH", "+OK")
		w.login("prod.billing").Want("FLUSHALL", "-NOPERM...")
		want(
			"prod.billing.acme flushdb, db 2: 1 ok",
			"prod.billing.acme flushall, <nil>: 2 ok",
			"prod.billing.acme flushdb, db 2: 3 ok",
			"prod.billing.acme script flush, <nil>: <nil> ok",
			"prod.billing.acme flushall, <nil>: 0 failed",
			"prod.billing.acme flushall, in a script: 1 ok",
			"prod.billing.acme script flush, <nil>: <nil> ok",
			"prod.billing.acme function flush, <nil>: <nil> ok",
			"prod.billing flushall, <nil>: 0 failed",
		)
	})
}

func TestAFlushWhoseClientIsKilledHasAnAuditLine(t *testing.T) {
	t.Parallel()
	w, want := auditedWorld(t, redistest.Default(t))
	c, other := w.login("prod.auth"), w.login("prod.auth")
	c.Want("SET k v", "+OK")
	w.direct.Want("CLIENT PAUSE 60000 WRITE", "+OK")
	c.Send("FLUSHALL")
	redistest.Eventually(t, "the flush", func() bool { return strings.Contains(other.Do("CLIENT", "LIST").Text, "cmd=flushall") })
	other.Want("CLIENT KILL TYPE normal", ":1")
	w.direct.Want("CLIENT UNPAUSE", "+OK")
	want("prod.auth flushall, the client left before it ended: 0 failed")
}
