package counter

import (
	"strconv"
	"testing"

	"github.com/sublet/sublet/internal/namespace/keyspace"
)

func TestInventedTenantsCannotGrowTheRegistryForever(t *testing.T) {
	var r Registry
	app := r.App(keyspace.Name{Env: "prod", App: "billing", Tenant: "x"})
	first := app.Tenant([]byte("0"))
	for i := range MaxTenants {
		app.Tenant([]byte(strconv.Itoa(i)))
	}
	if got := app.Tenant([]byte("late")).Name.String(); got != "prod.billing.(other)" {
		t.Errorf("a tenant past the cap counts as %s", got)
	}
	if r.App(first.Name.AppName()).Tenant([]byte("0")) != first {
		t.Error("a known tenant lost its counters")
	}
}
