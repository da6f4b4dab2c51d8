//go:build !race

package limits

import (
	"testing"

	"github.com/sublet/sublet/test/harness/gatewaytest"
	"github.com/sublet/sublet/test/harness/redistest"
)

func TestBulkTrackedMissesCostTheNeighboursNothing(t *testing.T) {
	onEachServer(t, func(t *testing.T, g *gatewaytest.Gateway, direct *client) {
		const misses = 420_000
		cache, queue := g.Login(t, "prod.shop.a"), g.Login(t, "prod.billing.a")
		write(t, cache, "k", 5000)
		before := number(direct, "used_memory")
		a := tracker(t, g, "prod.auth", "")
		run(t, []*client{a}, misses, 1000, func(i int) []string { return []string{"GET", key("missing:", i)} })
		wantEmptyTable(t, direct)
		grown := number(direct, "used_memory") - before
		t.Logf("the backend grew by %d KiB", grown/kb)
		if grown > mb {
			t.Error("that is over 1 MiB")
		}
		if left, refused := count(cache, "k", 5000), write(t, queue, "job", 100); left < 5000 || refused > 0 {
			t.Errorf("the cache has %d of 5000 keys, and %d of the queue's writes were refused", left, refused)
		}
		writer := g.Login(t, "prod.auth")
		for _, i := range []int{0, misses / 2, misses - 1} {
			writer.Want("SET "+key("missing:", i)+" v", "+OK")
			a.Expect(`>["invalidate" ["` + key("missing:", i) + `"]]`)
		}
	})
}

func TestBulkAnOrdinaryWorkingSetIsTrackedExactly(t *testing.T) {
	g := start(t, redistest.Start(t, redistest.Default(t), "--maxmemory", "1gb"), nil)
	a, writer := tracker(t, g, "prod.auth", ""), g.Login(t, "prod.auth")
	run(t, []*client{a}, 100_000, 1000, func(i int) []string { return []string{"GET", key("k", i)} })
	writer.Want("MSET a-key-not-read v k0 v", "+OK")
	a.Expect(`>["invalidate" ["k0"]]`)
	a.Want("PING", "+PONG")
}
