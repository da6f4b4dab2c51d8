package sublet_test

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sublet/sublet"
	"github.com/sublet/sublet/internal/cacheentry"
	"github.com/sublet/sublet/test/harness/redistest"
)

const acme = "prod:billing:t:acme:"

func TestADamagedRecordCountsAsMissing(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		var db source
		c := w.cache(w.open(), options{Load: db.load, Tags: tagged})
		for _, record := range []string{cacheentry.EpochKey, cacheentry.ClockKey, cacheentry.TagStem + "all"} {
			for _, damage := range [][]string{{"SET", "x"}, {"SET", "longer than a token"}, {"RPUSH", "x"}} {
				spoil := func() {
					w.direct.Do("DEL", acme+record)
					w.direct.Do(damage[0], acme+record, damage[1])
				}
				want := fmt.Sprint("acme v", db.version.Add(1))
				spoil()
				w.must(c.InvalidateTags(w.ctx, "customer:7"))
				spoil()
				w.want(c, 1, want)
				hits := w.count(sublet.Hit)
				w.want(c, 1, want)
				if w.count(sublet.Hit) == hits {
					t.Errorf("nothing is cached after %q of %s", damage, record)
				}
			}
		}
	})
}

func TestALeaseThatNeverEndsIsNotWaitedFor(t *testing.T) {
	eachWorld(t, func(_ *testing.T, w *world) {
		var db source
		c := w.cache(w.open(), options{Load: db.load})
		w.want(c, 1, "acme v0")
		w.direct.Do("SETRANGE", acme+"invoice:1", "4", string(binary.BigEndian.AppendUint64([]byte("lnobody's"), math.Float64bits(1e15))))
		db.version.Add(1)
		w.want(c, 1, "acme v1")
	})
}

func TestACopiedLeaseDoesNotJoinAnotherTenantsLoad(t *testing.T) {
	t.Parallel()
	w := newWorld(t, redistest.Default(t), "prod.billing")
	var db source
	c, release := w.cache(w.open(), options{Load: db.load}), db.hold()
	var readers sync.WaitGroup
	readers.Go(func() { w.want(c, 1, "acme v0") })
	db.awaitLoads(t, 1)
	for _, key := range []string{"invoice:1", cacheentry.EpochKey} {
		w.direct.Want("COPY "+acme+key+" prod:billing:t:zen:"+key, ":1")
	}
	readers.Go(func() {
		if got, err := c.Get(sublet.WithTenant(w.ctx, "zen"), 1); got != "zen v0" {
			t.Errorf("zen got %q, %v", got, err)
		}
	})
	w.await(sublet.Miss, 2)
	release()
	readers.Wait()
}

// These scripts run under deny: [EVAL], and are never held back.
func TestTheScriptsDoBoundedWorkInsideTheRules(t *testing.T) {
	t.Parallel()
	w := newWorld(t, redistest.Default(t), "prod.billing")
	var db source
	w.want(w.cache(w.open(), options{Load: db.load, Tags: func(int, string) []string { return []string{""} }}), 1, "acme v0")
	tenant, pooled, scripts := w.gateway.Login(t, "prod.billing.acme"), w.gateway.Login(t, "prod.billing"), cacheentry.Scripts()
	run := func(c *redistest.Client, script *cacheentry.Script, keys, args []string, want string) {
		t.Helper()
		c.Send(slices.Concat([]string{"EVALSHA", script.Digest, fmt.Sprint(len(keys))}, keys, args)...)
		c.Expect(want)
	}
	keys, many := []string{"invoice:1", cacheentry.EpochKey, cacheentry.ClockKey}, slices.Repeat([]string{"invoice:2"}, 1000)
	run(tenant, scripts.Fill, keys, many, "-ERR these are not...")
	run(tenant, scripts.Outdate, many, []string{"12345678"}, "-ERR these are not...")
	run(tenant, scripts.Read, []string{keys[0], "invoice:" + strings.Repeat("x", 1000), keys[2]}, []string{"0", ""}, "-ERR these are not...")
	run(tenant, scripts.Outdate, []string{keys[1], keys[2], "session:1"}, []string{"12345678"}, "-NOPERM...")
	run(pooled, scripts.Read, []string{"t:zen:invoice:1", "t:acme:" + keys[1], "t:acme:" + keys[2]}, []string{"0", ""}, "-NOPERM...")

	// Each pair of zeros is a tag to look up.
	stored := tenant.Do("GET", "invoice:1").Text
	tenant.Do("SET", "invoice:1", string(binary.BigEndian.AppendUint32([]byte(stored[:73]), 2000))+strings.Repeat("\x00", 2000)+stored[79:])
	run(tenant, scripts.Read, keys, []string{"0", ""}, `["" ""]`)
}
