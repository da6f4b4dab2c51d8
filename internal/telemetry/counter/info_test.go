package counter

import (
	"strconv"
	"testing"

	"github.com/sublet/sublet/internal/namespace/keyspace"
)

func TestTalliesAreBounded(t *testing.T) {
	t.Parallel()
	app := new(Registry).App(keyspace.Name{Env: "prod", App: "billing"})
	first, second, own := app.Tenant([]byte("a")), app.Tenant([]byte("b")), app.Tenant(nil)
	for i := range 2 * maxErrorCodes {
		first.CountError("E" + strconv.Itoa(i))
	}
	if first.errors.len() != maxErrorCodes || first.Errors.Load() != 2*maxErrorCodes {
		t.Fatalf("%d codes for %d errors", first.errors.len(), first.Errors.Load())
	}
	app.tallies.Add(MaxTallies - maxErrorCodes)
	if second.Command(1, "get").ID != -1 || own.Command(1, "get").ID != 1 {
		t.Fatal("the bound must hold for a tenant, and not for its app")
	}
	first.TakeUse()
	if !app.Forget(first) || second.Command(1, "get").ID != 1 {
		t.Fatal("a forgotten tenant has left no room")
	}
}

func TestAnAppsWholeTotalsIncludeItsTenants(t *testing.T) {
	t.Parallel()
	app := new(Registry).App(keyspace.Name{Env: "prod", App: "billing"})
	app.Tenant(nil).Hits.Add(1)
	app.SetTenantsTotals(Totals{Hits: 5})
	if own, tenants := NewTable().Whole(app.Tenant(nil)), NewTable().Whole(app.Tenant([]byte("a"))); own[Hits] != 6 || tenants[Hits] != 0 {
		t.Fatalf("the app has %d hits, and a tenant %d", own[Hits], tenants[Hits])
	}
}
