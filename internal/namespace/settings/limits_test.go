package settings

import (
	"reflect"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/namespace/keyspace"
)

func TestATenantInheritsWhatItsOverrideLeavesOut(t *testing.T) {
	app := App{
		Limits: Limits{Memory: 100, Eviction: NoEviction, Keep: []string{"a"}}, Streams: []string{"events"},
		Tenants: &Tenants{Limits: Limits{Ops: 5, Connections: 1}, Overrides: map[string]Override{"acme": {Limits: Limits{Ops: 7, Keep: []string{"b"}}}}},
	}
	for tenant, want := range map[string]Limits{
		"":      {Eviction: NoEviction, Keep: []string{"a", "events"}},
		"acme":  {Eviction: NoEviction, Keep: []string{"a", "b"}, Ops: 7, Connections: 1},
		"other": {Eviction: NoEviction, Keep: []string{"a"}, Ops: 5, Connections: 1},
	} {
		if got := app.AllLimits().Of(tenant); !reflect.DeepEqual(got, want) {
			t.Errorf("%q has %+v, want %+v", tenant, got, want)
		}
	}
}

func TestADirectoryRefusesBadLimits(t *testing.T) {
	for want, app := range map[string]App{
		"must be allkeys-lru": {Limits: Limits{Eviction: "lfu"}},
		"must be a version":   {Needs: Needs{Version: "new"}},
		"a pattern":           {Tenants: &Tenants{Limits: Limits{Keep: []string{""}}}},
		"needs `eviction`":    {Tenants: &Tenants{Overrides: map[string]Override{"acme": {Limits: Limits{Memory: 1}}}}},
	} {
		app.Name = keyspace.Name{Env: "prod", App: "billing"}
		if _, err := NewDirectory([]App{app}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
