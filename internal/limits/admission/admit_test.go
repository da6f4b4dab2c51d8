package admission

import (
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/telemetry/counter"
)

func tenantOf(app string, n int) keyspace.Name {
	return keyspace.Name{Env: "prod", App: app, Tenant: strconv.Itoa(n)}
}

func bookOf(tenants settings.Limits, backend BackendGrant) *Controller {
	ctl, app := NewController(new(counter.Registry)), App{AppLimits: settings.AppLimits{Tenanted: true, Tenants: tenants}}
	ctl.Configure(map[keyspace.Name]App{tenantOf("a", 0).AppName(): app, tenantOf("b", 0).AppName(): app})
	ctl.Expect(backend)
	return ctl
}

// spend writes until the account must wait, and returns how much went.
func spend(acct *Account, size int64) (total int64) {
	for {
		charge, verdict := acct.Admit(Cost{Bytes: size, Least: size}, patient{})
		if verdict != Allow {
			return total
		}
		charge.Settle()
		total += size
	}
}

func TestFloodsStayWithinTheCreditAndLeaveSomeForOthers(t *testing.T) {
	for seed := range 200 {
		random := rand.New(rand.NewPCG(uint64(seed), 2))
		grant := BackendGrant{Bounded: true, Room: random.Int64N(8 << 20), Reserve: 1<<20 + random.Int64N(1<<20)}
		ctl, flooders := bookOf(settings.Limits{}, grant), 1+random.IntN(1<<random.IntN(10))
		var total int64
		for n := range flooders {
			total += spend(ctl.Account(tenantOf("a", n)), 500+random.Int64N(20_000))
		}
		if total > grant.Room+grant.Reserve/2+21_000 || total < grant.Room-21_000 {
			t.Fatalf("seed %d: %d bytes were admitted on %+v", seed, total, grant)
		}
		if other := spend(ctl.Account(tenantOf("b", 0)), 1000); other < grant.Reserve/20 {
			t.Fatalf("seed %d: beside %d flooders, another app could write %d bytes", seed, flooders, other)
		}
		if flooders == 1 && spend(ctl.Account(tenantOf("a", 1)), 1000) < grant.Reserve/20 {
			t.Fatalf("seed %d: the flooder's fellow tenant had no credit", seed)
		}
	}
}

func TestANamespaceGoesOnFromItsLastKnownUsage(t *testing.T) {
	ctl := bookOf(settings.Limits{Memory: 1000, Eviction: settings.NoEviction}, BackendGrant{})
	if first := spend(ctl.Account(tenantOf("a", 0)), 10); first != 1000 {
		t.Errorf("a new tenant could write %d bytes of 1000", first)
	}
	ctl.Report()
	ctl.Apply(&Grant{Accounts: []AccountGrant{{Login: "prod.a.0", Bytes: 1000, Keys: 1, Limit: 1000, Stuck: true}}}, ctl.Version(), true)
	admit(t, ctl.Account(tenantOf("a", 0)), Cost{Bytes: 10}, Deny)
	ctl.Configure(map[keyspace.Name]App{tenantOf("a", 0).AppName(): {AppLimits: settings.AppLimits{Tenanted: true, Tenants: settings.Limits{Memory: 1500, Eviction: settings.NoEviction}}}})
	if more := spend(ctl.Account(tenantOf("a", 0)), 10); more != 500 {
		t.Errorf("with 500 bytes more of a limit, it could write %d", more)
	}
}

func TestWithoutALeaderOnlyTheBackendsGrowthUsesUpCredit(t *testing.T) {
	const used = 50_000
	ctl := bookOf(settings.Limits{Memory: 1000, Eviction: settings.NoEviction}, BackendGrant{Bounded: true, Room: 5000, Used: used})
	acct := ctl.Account(tenantOf("a", 0))
	for _, step := range []struct{ want, growth int64 }{{1000, 300}, {700, 300}, {700, 1000}, {0, 4500}} {
		if got := spend(acct, 10); got != step.want {
			t.Fatalf("it could write %d bytes, want %d", got, step.want)
		}
		ctl.Report()
		ctl.Coast(used + step.growth)
	}
	if other := spend(ctl.Account(tenantOf("b", 0)), 10); other != 500 {
		t.Errorf("with 500 bytes of room left, another could write %d", other)
	}
}

func TestAllocated(t *testing.T) {
	for length, want := range map[int64]int64{0: 0, 5: 16, 1000: 1024, 1020: 1280, 100 << 20: 112 << 20} {
		if got := Allocated(length); got != want {
			t.Errorf("%d bytes take %d, want %d", length, got, want)
		}
	}
}
