package routing_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/sublet/sublet/internal/gateway/routing"
	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/redis/cluster"
	"github.com/sublet/sublet/internal/redis/hashslot"
)

func shop() keyspace.Name { return keyspace.Name{Env: "prod", App: "shop"} }

// lone returns a backend of one server, to which nothing connects.
func lone() routing.Backend {
	pools := upstream.NewPoolSet(nil, nil)
	pools.Update(&upstream.Shape{Map: cluster.Single(""), Nodes: []*upstream.Node{{}}}, 0)
	return routing.Backend{Pools: pools}
}

func clustered(layout keyspace.Layout) routing.Backend {
	return routing.Backend{Pools: lone().Pools, Cluster: true, Layout: layout}
}

func stopped() routing.Backend { return routing.Backend{Pools: lone().Pools, Stopped: "ERR stopped"} }

// newTable returns the app's table. It may be given a backend for the tenant "far".
func newTable(home routing.Backend, far ...routing.Backend) *routing.Table {
	table := &routing.Table{Tenanted: home.Layout != keyspace.Pinned}
	var tenants []routing.TenantAt
	for _, b := range far {
		tenants = append(tenants, routing.TenantAt{Tenant: "far", Backend: b})
	}
	table.Update(shop(), home, tenants)
	return table
}

func TestUpdate(t *testing.T) {
	a, b := lone(), lone()
	var table routing.Table
	for _, step := range []struct {
		name      string
		home      routing.Backend
		tenants   map[string]routing.Backend
		moved     bool
		locations int
		away      []string
	}{
		{"at first", a, nil, true, 1, nil},
		{"no change", a, nil, false, 1, nil},
		{"a tenant at home", a, map[string]routing.Backend{"x": a}, false, 1, nil},
		{"two leave for one backend", a, map[string]routing.Backend{"x": b, "y": b}, true, 2, []string{"x", "y"}},
		{"they stay", a, map[string]routing.Backend{"x": b, "y": b}, false, 2, []string{"x", "y"}},
		{"one returns", a, map[string]routing.Backend{"y": b}, true, 2, []string{"y"}},
		{"the app follows the other", b, map[string]routing.Backend{"y": b}, true, 1, nil},
	} {
		var tenants []routing.TenantAt
		for tenant, at := range step.tenants {
			tenants = append(tenants, routing.TenantAt{Tenant: tenant, Backend: at})
		}
		moved := table.Update(shop(), step.home, tenants)
		away := slices.Sorted(slices.Values(table.Away()))
		if moved != step.moved || len(table.All) != step.locations || !slices.Equal(away, step.away) {
			t.Errorf("%s: moved %t, %d locations, %q away", step.name, moved, len(table.All), away)
		}
		if table.Home.Backend != step.home || table.All[0] != table.Home {
			t.Errorf("%s: home is wrong, or not first", step.name)
		}
	}
}

func TestFindIgnoresOldCopies(t *testing.T) {
	table := newTable(lone(), clustered(keyspace.PinnedTenants))
	home, far := table.Home, table.For([]byte("far"))
	spell := func(db int, key []byte, ok bool) string {
		if !ok {
			return ""
		}
		return fmt.Sprintf("%d %s", db, key)
	}
	for _, tc := range []struct{ stored, atHome, atFar string }{
		{"prod:shop:k", "0 k", ""},
		{"prod:shop@3:t:near:k", "3 t:near:k", ""},
		{"prod:shop@2:t:{far}:k", "2 t:{far}:k", "2 t:far:k"}, // In the plain layout it is the app's own.
		{"prod:shop:t:far:k", "", ""},
		{"prod:{shop}:k", "", ""},
		{"prod:shop2:k", "", ""},
		{"prod:shop@256:k", "", ""},
		{"outside", "", ""},
	} {
		stored := []byte(tc.stored)
		if atHome, atFar := spell(table.Find(home, stored)), spell(table.Find(far, stored)); atHome != tc.atHome || atFar != tc.atFar {
			t.Errorf("%+v: got %q and %q", tc, atHome, atFar)
		}
	}
	table = newTable(clustered(keyspace.PinnedTenants), lone())
	for stored, want := range map[string]string{"prod:{shop}:k": "0 k", "prod:shop:t:far:k": "0 t:far:k", "prod:shop:t:{far}:k": ""} {
		if got := spell(table.FindAnywhere([]byte(stored))); got != want {
			t.Errorf("anywhere, %s is %q, want %q", stored, got, want)
		}
	}
}

func TestSpreadKeysHavePinnedChannels(t *testing.T) {
	at := newTable(clustered(keyspace.Plain)).Home
	key, channel := at.Keys.In(0).Join("n"), at.Channels.In(0).Join("n")
	if key != "prod:shop:n" || channel != "prod:{shop}:n" {
		t.Errorf("the key is %q, and the channel %q", key, channel)
	}
	if at.RouteToKey(key, 0).Slot != hashslot.Of(key) || at.Route(0).Slot != hashslot.Of(channel) {
		t.Error("a route does not lead to the slot of its name")
	}
}

func TestServersLeaveOutStoppedBackends(t *testing.T) {
	home, far := clustered(keyspace.Pinned), lone()
	for _, tc := range []struct {
		table *routing.Table
		want  []*upstream.Pool
	}{
		{newTable(home, far), slices.Concat(home.Pools.All(), far.Pools.All())},
		{newTable(home, stopped()), home.Pools.All()},
	} {
		for _, all := range []bool{false, true} {
			if got := routing.Pools(tc.table.Servers(all)); !slices.Equal(got, tc.want) {
				t.Errorf("all %t: got %v, want %v", all, got, tc.want)
			}
		}
	}
}
