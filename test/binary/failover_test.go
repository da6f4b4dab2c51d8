//go:build unix

package binary_test

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sublet/sublet/test/harness/redistest"
)

const (
	leading = "leading memory accounting"

	quietKeys = 9500 // 10 MB

	floodValue = 8000
	floodKeys  = 8400 // as much as the whole backend
	floodDepth = 25
)

// A fleet is two gateways on a Redis of 64 MB, which holds a quiet tenant's keys.
type fleet struct {
	t                *testing.T
	direct           *redistest.Client
	leader, follower *process
	sent             int // of the noisy tenant's keys
}

func newFleet(t *testing.T, tenantLimits string) *fleet {
	redis, backends := backend(t, "--maxmemory", "64mb", "--maxmemory-policy", "allkeys-lru")
	serve := func() *process {
		s := newSite(t)
		s.configure(anyPort, anyAdmin, backends, billing(tenantLimits))
		return s.serve()
	}
	f := &fleet{t: t, direct: redistest.Dial(t, redis.Addr), leader: serve()}
	f.leader.await(leading, 1)
	f.follower = serve()
	equal(t, write(t, f.follower.tenant("quiet"), quietKeys, 1000), 0)
	return f
}

// flood has the noisy tenant store as much as the backend holds, through some
// gateways. Halfway, with writes in flight, it calls mishap.
func (f *fleet) flood(mishap func(), gateways ...*process) {
	f.t.Helper()
	clients := make([]*redistest.Client, 8)
	for i := range clients {
		clients[i] = gateways[i%len(gateways)].tenant("noisy")
	}
	value := strings.Repeat("v", floodValue)
	for stored, progress := 0, time.Now(); stored < floodKeys; {
		for _, c := range clients {
			sendSets(c, f.sent, f.sent+floodDepth, value)
			f.sent += floodDepth
		}
		if mishap != nil && stored >= floodKeys/2 {
			mishap()
			mishap = nil
		}
		for _, c := range clients {
			if refused := countRefusals(f.t, c, floodDepth, "OOM", "TRYAGAIN"); refused < floodDepth {
				stored, progress = stored+floodDepth-refused, time.Now()
			}
		}
		if time.Since(progress) > redistest.Patience {
			f.t.Fatalf("writes are still refused, after %d of the flood's", stored)
		}
	}
}

// loseLeader fills the backend, and goes on flooding it while the leader has a mishap.
func (f *fleet) loseLeader(mishap func()) {
	f.t.Helper()
	f.flood(nil, f.leader, f.follower)
	f.flood(mishap, f.follower)
	f.follower.await(leading, 1)
	if f.follower.metric(`sublet_evicted_keys_total{app="prod.billing",cause="fair_share",tenant="noisy"}`) == 0 {
		f.t.Error("the new leader evicted nothing")
	}
	f.wantNoHarm()
}

func (f *fleet) wantNoHarm() {
	f.t.Helper()
	equal(f.t, count(f.follower.tenant("quiet"), quietKeys), quietKeys)
	equal(f.t, info(f.direct, "evicted_keys"), 0)
}

func TestAQuietTenantSurvivesTheLeadersDeath(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "{}")
	f.loseLeader(f.leader.kill)
}

func TestAPausedLeaderIsDeposedAndEvictsNothingWhenItWakes(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "{memory: 60mb, eviction: allkeys-lru}")
	t.Cleanup(func() { f.leader.Signal(syscall.SIGCONT) }) // or it could not stop after a failure
	f.loseLeader(func() { f.leader.Signal(syscall.SIGSTOP) })

	// Every key that the old leader could pick now exists, and there is room for all.
	noisy := f.follower.tenant("noisy")
	noisy.Want("FLUSHALL", "+OK")
	awaitInfo(t, noisy, "sublet_keys", 0)
	equal(t, write(t, noisy, f.sent, 1), 0)

	f.leader.Signal(syscall.SIGCONT)
	awaitInfo(t, f.leader.tenant("noisy"), "sublet_keys", f.sent)
	equal(t, count(noisy, f.sent), f.sent)

	f.flood(nil, f.leader, f.follower)
	f.wantNoHarm()
}
