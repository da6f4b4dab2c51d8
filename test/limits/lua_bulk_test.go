//go:build !race

package limits

import (
	"testing"

	"github.com/sublet/sublet/test/harness/redistest"
)

// A scriptFlood runs scripts, and returns the clients that ran them.
type scriptFlood func(t *testing.T, w *luaWorld) []*client

func evalAll(t *testing.T, clients []*client, n, depth, size int) []*client {
	t.Helper()
	if oom := run(t, clients, n, depth, func(i int) []string { return []string{"EVAL", numbered(i, size), "0"} }); oom > 0 {
		t.Fatalf("%d scripts got OOM", oom)
	}
	return clients
}

func scriptFloods() map[string]scriptFlood {
	return map[string]scriptFlood{
		"one-liners": func(t *testing.T, w *luaWorld) []*client { return evalAll(t, []*client{w.a}, 10_000, 100, 0) },
		"large":      func(t *testing.T, w *luaWorld) []*client { return evalAll(t, []*client{w.a}, 60, 1, 400*kb) },
		"tenants": func(t *testing.T, w *luaWorld) []*client {
			var tenants []*client
			for i := range 100 {
				tenants = append(tenants, w.Login(t, key("prod.billing.t", i)))
			}
			return evalAll(t, tenants, 10, 1, 20*kb)
		},
		"loads": func(t *testing.T, w *luaWorld) []*client {
			for i := range 1500 {
				loadAndRun(t, w.a, i, 4*kb, 1)
			}
			return []*client{w.a}
		},
		"flush and load": func(t *testing.T, w *luaWorld) []*client {
			for i := range 300 {
				loadAndRun(t, w.a, i, 10*kb, 9)
				w.a.Want("SCRIPT FLUSH", "+OK")
			}
			return []*client{w.a}
		},
		"transaction": func(t *testing.T, w *luaWorld) []*client {
			const n = 3000
			w.a.Want("MULTI", "+OK")
			evalAll(t, []*client{w.a}, n, 100, 0)
			if results := w.a.Do("EXEC"); len(results.Elems) != n || results.Elems[n-1].Int() != n-1 {
				t.Fatalf("got %.200s", results)
			}
			return []*client{w.a}
		},
	}
}

func TestBulkAFloodOfScriptsTakesLittleAndGivesItBack(t *testing.T) {
	for name, flood := range scriptFloods() {
		t.Run(name, func(t *testing.T) {
			eachLuaWorld(t, func(t *testing.T, w *luaWorld) {
				neighbour := w.Login(t, "prod.shop.x")
				write(t, neighbour, "k", 2000)
				loadAndRun(t, neighbour, -1, 0, 20)
				used := func() int { return number(w.direct, "used_memory") - number(w.direct, "mem_clients_normal") }
				before, cached := used(), number(w.direct, "used_memory_scripts")

				clients := flood(t, w)
				peak, records := number(w.direct, "used_memory_peak")-before, held(w.direct, "sublet:scripts:*")
				if peak > 10*mb || records > 3*mb {
					t.Errorf("the backend grew by up to %d bytes, and the records take %d", peak, records)
				}
				if kept, oom := count(neighbour, "k", 2000), write(t, neighbour, "k", 100); kept != 2000 || oom > 0 {
					t.Errorf("the neighbour kept %d keys, and had %d writes refused", kept, oom)
				}
				wantNumber(t, neighbour, -1, "EVALSHA", digestOf(numbered(-1, 0)), "0")

				for _, c := range clients {
					c.Want("SCRIPT FLUSH", "+OK")
				}
				cached = number(w.direct, "used_memory_scripts") - cached
				if cached > 300*kb {
					t.Errorf("the backend's script cache has grown by %d bytes", cached)
				}
				redistest.Eventually(t, "the memory to come back", func() bool { return used()-before < mb })
				t.Logf("peak %d KiB, records %d KiB; left %d KiB, cached %d KiB", peak/kb, records/kb, (used()-before)/kb, cached/kb)
			})
		})
	}
}

// A queue library has about 50 scripts, of which a few are large.
func TestBulkScriptsInRealUseGoByDigestUnderASmallLimit(t *testing.T) {
	eachLuaWorld(t, func(t *testing.T, w *luaWorld) {
		var digests []string
		for i := range 50 {
			digests = append(digests, w.a.Do("SCRIPT", "LOAD", numbered(i, 100*kb/(i+1))).Text)
		}
		evalAll(t, []*client{w.a}, 1000, 100, 0)
		rounds := func(n int) (sent int) {
			before := number(w.direct, "total_net_input_bytes")
			run(t, []*client{w.a}, 50*n, 50, func(i int) []string { return []string{"EVALSHA", digests[i%50], "0"} })
			return number(w.direct, "total_net_input_bytes") - before
		}
		rounds(130)
		if sent := rounds(20); sent > 500*kb {
			t.Fatalf("1,000 runs sent the backend %d bytes", sent)
		}
	})
}
