//go:build chaos && unix

package chaos

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/sublet/sublet/internal/peers/placement"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/hashslot"
	"github.com/sublet/sublet/test/harness/binarytest"
	"github.com/sublet/sublet/test/harness/proctest"
	"github.com/sublet/sublet/test/harness/redistest"
)

// A fault lasts for faultLength at least. A bystander that waited for it would take longer than stall.
const (
	faultLength = 2500 * time.Millisecond
	stall       = 2 * time.Second
)

const streetConfig = `listen: unix:%s
read_cache_min_reads: 1
backends: {main: 'redis://%s', moving: 'redis://%s', steady: 'redis://%s'}
apps:
  prod.billing: {password: secret, tenants: {secret: secret}, limits: {memory: 64mb, eviction: noeviction}}
  prod.shop: {password: secret, backend: moving, limits: {memory: 16mb, eviction: noeviction}}
  prod.auth: {password: secret, backend: steady, limits: {memory: 16mb, eviction: noeviction}}
`

// A street is a Cluster, a server behind an address that can move, one that nothing strikes, and two gateways.
type street struct {
	*testing.T

	flavor    redistest.Flavor
	cluster   *redistest.Cluster
	address   *redistest.Address
	behind    *redistest.Server
	gateways  []*gateway
	residents []*resident
}

// A resident is a namespace's client. Each round it connects anew, writes, reads, blocks and runs a script.
type resident struct {
	endpoint client.Endpoint
	home     func() *redistest.Server

	rounds atomic.Int64
	// strikes is odd while a fault is on its server.
	strikes atomic.Int64
}

func (r *resident) round(ctx context.Context) error {
	c, err := r.endpoint.Open(ctx, redistest.Patience)
	if err != nil {
		return err
	}
	defer c.Close()
	queue := "q" + filepath.Base(r.endpoint.Address)
	for _, command := range [][]string{
		{"SET", "k", strings.Repeat("v", 1000)}, {"GET", "k"}, {"GET", "k"}, {"RPUSH", queue, "job"}, {"BLPOP", queue, "1"},
		{"EVAL", "return redis.call('incr', KEYS[1])", "1", "n"},
	} {
		if _, err := c.Call(command...); err != nil {
			return err
		}
	}
	return nil
}

func (r *resident) run(ctx context.Context, t *testing.T) {
	for ctx.Err() == nil {
		strikes, began := r.strikes.Load(), time.Now()
		err := r.round(ctx)
		took := time.Since(began)
		if untouched := strikes%2 == 0 && strikes == r.strikes.Load(); untouched && ctx.Err() == nil && (err != nil || took > stall) {
			t.Errorf("no fault touched %s, and its round took %v, with the error %v", r.endpoint.Username, took, err)
		}
		if err == nil {
			r.rounds.Add(1)
		}
		time.Sleep(30 * time.Millisecond)
	}
}

func (s *street) awaitRounds(residents []*resident) {
	for _, r := range residents {
		before := r.rounds.Load()
		redistest.Eventually(s, r.endpoint.Username+" to be served", func() bool { return r.rounds.Load() >= before+2 })
	}
}

// strike has a fault befall a server. Those who live there must be served again once it has a successor.
func (s *street) strike(what string, server *redistest.Server, fault, replace func()) {
	victims := slices.DeleteFunc(slices.Clone(s.residents), func(r *resident) bool { return r.home() != server })
	mark := func() {
		for _, r := range victims {
			r.strikes.Add(1)
		}
	}
	mark()
	fault()
	time.Sleep(faultLength)
	replace()
	replaced := time.Now()
	s.awaitRounds(victims)
	s.Logf("%s: its %d clients were served %v after the new primary was there", what, len(victims), time.Since(replaced).Round(time.Millisecond))
	mark()
}

func (s *street) strikeAddress(what string, fault func(old, next *redistest.Server)) {
	old, next := s.behind, redistest.Start(s, s.flavor)
	s.strike(what, old, func() { fault(old, next) }, func() { s.address.PointAt(next.Addr) })
	s.behind = next
}

func (s *street) strikeShard(what string, slot int, fault, revive func(*redistest.Server)) {
	old := s.cluster.Owner(slot)
	replica := s.cluster.ReplicaOf(old)
	s.strike(what, old, func() { fault(old) }, func() {
		replica.Do("CLUSTER", "FAILOVER", "TAKEOVER")
		awaitSameSlots(s, s.cluster, old)
	})
	revive(old)
	awaitAgreement(s, s.cluster)
}

// reload adds a line to each gateway's config in turn, and waits for the log to say how it went.
func (s *street) reload(line, verdict string) {
	for _, g := range s.gateways {
		text, err := os.ReadFile(g.config)
		proctest.Must(s, err)
		proctest.Must(s, os.WriteFile(g.config, append(text, line+"\n"...), 0o600))
		g.Signal(syscall.SIGHUP)
		g.AwaitLog(verdict)
		s.awaitRounds(s.residents)
	}
}

func newStreet(t *testing.T, steady *redistest.Server, f redistest.Flavor) *street {
	s := &street{T: t, flavor: f, cluster: redistest.StartCluster(t, f, true), behind: redistest.Start(t, f)}
	s.address = redistest.NewAddress(t, s.behind.Addr)
	program := binarytest.Build(t)
	for i := range 2 {
		stem := filepath.Join(t.TempDir(), fmt.Sprint(i))
		g := &gateway{socket: stem + ".sock", config: stem + ".yaml"}
		proctest.Must(t, os.WriteFile(g.config, fmt.Appendf(nil, streetConfig, g.socket, s.cluster.Addr(), s.address.Addr, steady.Addr), 0o600))
		g.Process = proctest.Start(t, exec.Command(program, "serve", "--config", g.config))
		g.MustLast()
		g.AwaitLog("serving")
		s.gateways = append(s.gateways, g)
		add := func(login, password string, home func() *redistest.Server) {
			s.residents = append(s.residents, &resident{endpoint: client.Endpoint{Network: "unix", Address: g.socket, Username: login, Password: password}, home: home})
		}
		add("prod.shop", "secret", func() *redistest.Server { return s.behind })
		add("prod.auth", "secret", func() *redistest.Server { return steady })
		for _, tenant := range []string{"a", "b", "c"} { // One on each shard.
			add("prod.billing."+tenant, tenantPassword("prod.billing."+tenant), func() *redistest.Server { return s.cluster.Owner(hashslot.Of(tenant)) })
		}
	}
	return s
}

func TestAFaultStaysWhereItIs(t *testing.T) {
	flavors, err := redistest.Flavors()
	proctest.Must(t, err)
	f := flavors[*seed%uint64(len(flavors))]
	steady := startPartlyFull(t, f)
	s := newStreet(t, steady, f)
	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	for _, r := range s.residents {
		running.Go(func() { r.run(ctx, t) })
	}
	s.awaitRounds(s.residents)

	s.strikeAddress("a dead primary behind one address", func(old, _ *redistest.Server) { old.Kill() })
	s.strikeAddress("a hung primary behind one address", func(old, _ *redistest.Server) { old.Freeze() })
	s.strikeAddress("a demoted primary behind one address", func(old, next *redistest.Server) {
		old.Do("REPLICAOF", "127.0.0.1", proctest.Port(next.Addr))
	})
	s.reload("  prod.pages: {password: secret, backend: steady}", "configuration reloaded")
	records := hashslot.Of(placement.Key)
	s.strikeShard("the hung shard with the records", records, func(old *redistest.Server) { old.Freeze() }, func(old *redistest.Server) { old.Thaw() })
	s.strikeShard("another, dead shard", (records+hashslot.Count/2)%hashslot.Count, func(old *redistest.Server) { old.Kill() }, (*redistest.Server).Restart)
	s.reload("  prod.broken: {}", "reload failed")
	checkOutsideKeys(t, steady)
}
