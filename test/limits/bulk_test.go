//go:build !race

package limits

import (
	"slices"
	"strings"
	"testing"

	"github.com/sublet/sublet/test/harness/gatewaytest"
	"github.com/sublet/sublet/test/harness/redistest"
)

func TestBulkAQuietTenantSurvivesEveryFlood(t *testing.T) {
	flavors, err := redistest.Flavors()
	if err != nil {
		t.Fatal(err)
	}
	for name, f := range floods() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			backend := smallBackend(t, flavors[len(name)%len(flavors)], "allkeys-lru")
			survives(t, backend, []*gatewaytest.Gateway{start(t, backend, nil)}, f, func(int) string { return "prod.billing.noisy" })
		})
	}
}

// Each of these makes much memory out of little input, in a way that a price could miss.
func TestBulkASmallTenantCannotTrickItsWayToANeighboursMemory(t *testing.T) {
	value, long := strings.Repeat("v", mb), strings.Repeat("n", 90*kb)
	times := func(n int, commands ...func(i int) []string) (all [][]string) {
		for i := range n {
			for _, command := range commands {
				all = append(all, command(i))
			}
		}
		return all
	}
	for name, commands := range map[string][][]string{
		"copies in a transaction": slices.Concat([][]string{{"MULTI"}, {"SET", "k", value}}, times(60, func(i int) []string { return []string{"COPY", "k", key("c", i)} }), [][]string{{"EXEC"}}),
		"offsets and renames":     times(60, func(int) []string { return []string{"SETRANGE", "k", "1000000", "x"} }, func(i int) []string { return []string{"RENAME", "k", key("r", i)} }),
		"moves to long names":     slices.Concat(times(560, func(int) []string { return []string{"RPUSH", "q", "x"} }), times(560, func(i int) []string { return []string{"LMOVE", "q", key(long, i), "LEFT", "LEFT"} })),
		"watched names":           times(560, func(i int) []string { return []string{"WATCH", key(long, i)} }),
		"one huge offset":         {{"RPUSH", "l", "x"}, {"SETRANGE", "l", "40000000", "x"}, {"SETRANGE", "k", "20000000", "x"}},
		"scripts on a large hash": slices.Concat(times(15_000, func(i int) []string { return []string{"HSET", "h", key("", i), "v"} }), times(110, func(i int) []string {
			return []string{"EVAL", "return redis.call('hset', KEYS[1], ARGV[1], string.rep('x', 450000))", "1", "h", key("f", i)}
		})),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			backend := smallBackend(t, redistest.Default(t), "noeviction")
			g := start(t, backend, limits{"prod.auth": {Limits: lru(0)}, "prod.billing": {Tenants: strict(2 * mb)}})
			quiet, a := g.Login(t, "prod.auth"), g.Login(t, "prod.billing.a")
			write(t, quiet, "k", 3000)
			run(t, []*client{a}, len(commands), 50, func(i int) []string { return commands[i] }, "ERR", "EXECABORT", "WRONGTYPE")
			if peak := number(redistest.Dial(t, backend.Addr), "used_memory_peak"); peak > 24*mb || count(quiet, "k", 3000) < 3000 {
				t.Errorf("the backend held %d MB, and %d quiet keys are left", peak/mb, count(quiet, "k", 3000))
			}
		})
	}
}
