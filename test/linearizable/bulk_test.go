//go:build !race

package linearizable

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/ops/migrate"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/hashslot"
	"github.com/sublet/sublet/test/harness/gatewaytest"
	"github.com/sublet/sublet/test/harness/proctest"
	"github.com/sublet/sublet/test/harness/redistest"
)

// lasting is for faults that copy keys, which adds the time on the way to their time to live.
func lasting() workload {
	load := mixed()
	load.expiring = 0
	return load
}

func TestBulkAFailoverBehindOneAddress(t *testing.T) {
	each(t, func(t *testing.T, f redistest.Flavor) {
		args := []string{"--repl-diskless-sync-delay", "0", "--replica-serve-stale-data", "no", "--hz", "100"}
		primary, replica := redistest.Start(t, f, args...), redistest.Start(t, f, args...)
		follow(replica, primary.Addr)
		address := redistest.NewAddress(t, primary.Addr)
		w := newWorld(t, address.Addr, primary)
		failOver := func(depose func()) {
			w.stopWrites(primary, replica)
			depose()
			primary, replica = replica, primary
			primary.Do("REPLICAOF", "NO", "ONE")
			w.home.Store(primary)
			address.PointAt(primary.Addr)
		}
		w.playThrough("a dead primary", app(), mixed(), func() {
			failOver(func() { primary.Kill() })
			replica.Restart()
			follow(replica, primary.Addr)
		})
		// The old primary keeps its connections, hears of no further write, and refuses to be read.
		w.playThrough("a demoted primary", tenant(), mixed(), func() {
			failOver(func() {
				follow(primary, proctest.Listen(t).Addr().String())
				primary.Do("CLIENT", "UNPAUSE")
			})
		})
	})
}

func TestBulkAFailoverUnderSentinels(t *testing.T) {
	t.Parallel()
	sentinels := redistest.StartSentinels(t, flavorFor(t), "60000")
	primary, replica := sentinels.Servers[0], sentinels.Servers[1]
	w := newWorld(t, "", primary, gatewaytest.Behind(sentinels))
	w.playThrough("a dead primary", tenant(), mixed(), func() {
		w.stopWrites(primary, replica)
		primary.Kill()
		sentinels.FailOver()
		w.home.Store(replica)
	})
}

func TestBulkAMove(t *testing.T) {
	t.Parallel()
	f := flavorFor(t)
	servers := map[string]*redistest.Server{"main": redistest.Start(t, f), "side": redistest.Start(t, f)}
	w := newWorld(t, servers["main"].Addr, servers["main"], func(s *gatewaytest.Setup) {
		s.Backends["side"] = client.Endpoint{Network: "tcp", Address: servers["side"].Addr}
	})
	// The old copy stays, so nothing on its server says that the keys have changed.
	move := func(login string) {
		defer hold(&w.directWrites)()
		name, err := keyspace.Parse(login)
		proctest.Must(t, err)
		n, err := migrate.Open(t.Context(), migrate.Settings{Directory: w.setup.Directory, Backends: w.setup.Backends, Timeout: redistest.Patience}, name)
		proctest.Must(t, err)
		defer n.Close()
		to := map[string]string{"main": "side", "side": "main"}[n.Home()]
		if n.Last().Number > 0 {
			old, err := n.FindOldCopy(t.Context(), to)
			proctest.Must(t, err)
			_, err = n.Delete(t.Context(), old)
			proctest.Must(t, err)
		}
		plan, err := n.Plan(t.Context(), to)
		proctest.Must(t, err)
		_, err = n.Move(t.Context(), plan, migrate.LongestPause)
		proctest.Must(t, err)
		w.home.Store(servers[to])
	}
	for _, n := range []tenancy{tenant(), app()} {
		w.home.Store(servers["main"])
		w.playThrough("a move and a move back", n, lasting(), func() {
			move(n.login)
			w.awaitStretch()
			move(n.login)
		})
		w.playThrough("a move", n, lasting(), func() { move(n.login) })
	}
}

func TestBulkACluster(t *testing.T) {
	each(t, func(t *testing.T, f redistest.Flavor) {
		cluster := redistest.StartCluster(t, f, true)
		w := newWorld(t, cluster.Addr(), nil, func(s *gatewaytest.Setup) { s.Apps["prod.auth"].Spread = true })
		w.locate = func(key string) *redistest.Server { return cluster.Owner(hashslot.Of(key)) }
		pinned := tenancy{login: "prod.billing.acme", stored: "prod:billing:t:{acme}:", pooled: true}
		spread := tenancy{login: "prod.auth", stored: "prod:auth:"}
		w.play("a pinned tenant", pinned, mixed())
		w.playThrough("killed connections", spread, mixed(), w.killConnections)

		reshard := func(n tenancy) func() {
			return func() {
				others := slices.DeleteFunc(cluster.Primaries(), func(s *redistest.Server) bool { return s == w.home.Load() })
				migration := cluster.Open(hashslot.Of(n.stored+w.stem), others[0])
				for range maxKeys {
					time.Sleep(10 * time.Millisecond)
					migration.Step(1)
				}
				migration.Finish()
				w.home.Store(others[0])
			}
		}
		// As a slot starts to move, a pipeline's commands on different keys can change places, also with no cache.
		oneKey, noPipelines := lasting(), lasting()
		oneKey.keys, noPipelines.depth = 1, 1
		w.playThrough("a slot's move under pipelines", pinned, oneKey, reshard(pinned))
		w.playThrough("a slot's move under several keys", spread, noPipelines, reshard(spread))

		slot := hashslot.Of(pinned.stored)
		// Until the old primary hears of the new one, it answers reads from what it has.
		w.playThrough("a planned failover", pinned, mixed(), func() {
			defer hold(&w.directWrites)()
			defer hold(&w.gatewayWrites)()
			cluster.FailOver(slot)
			w.home.Store(cluster.Owner(slot))
		})
		w.playThrough("a dead primary", pinned, mixed(), func() {
			primary := w.home.Load()
			replica := cluster.ReplicaOf(primary)
			w.stopWrites(primary, replica)
			primary.Kill()
			replica.Do("CLUSTER", "FAILOVER", "TAKEOVER")
			w.home.Store(replica)
		})
	})
}

// Newer servers hand a slot over whole. Nobody reads through the gateway while it is away.
func TestBulkASlotThatLeavesAndReturns(t *testing.T) {
	each(t, func(t *testing.T, f redistest.Flavor) {
		cluster := redistest.StartCluster(t, f, false)
		g := gatewaytest.Start(t, cluster.Addr(), gatewaytest.AllHot)
		const stored = "prod:{shop}:"
		slot := strconv.Itoa(hashslot.Of(stored))
		handOver := func(from, to *redistest.Server) {
			valkey := from.Do("CLUSTER", "MIGRATESLOTS", "SLOTSRANGE", slot, slot, "NODE", to.Do("CLUSTER", "MYID").Text)
			if valkey.IsError() && to.Do("CLUSTER", "MIGRATION", "IMPORT", slot, slot).IsError() {
				cluster.Open(hashslot.Of(stored), to).Finish()
			}
			redistest.Eventually(t, "the slot to move", func() bool {
				return strings.HasPrefix(from.Do("EXISTS", stored).Text, "MOVED") && !to.Do("EXISTS", stored).IsError()
			})
		}
		home := cluster.Owner(hashslot.Of(stored))
		away := cluster.Nodes[(slices.Index(cluster.Nodes, home)+1)%3]
		c := g.Login(t, app().login)
		c.Want("MSET changed 1 deleted 1", "+OK")
		warm(t, g, c, "MGET changed deleted", `["1" "1"]`)
		handOver(home, away)
		away.Do("SET", stored+"changed", "2")
		away.Do("DEL", stored+"deleted")
		handOver(away, home)
		c.Want("GET deleted", "nil")
		c.Want("GET changed", `"2"`)

		warm(t, g, c, "GET changed", `"2"`)
		if !home.Do("CLUSTER", "FLUSHSLOT", slot).IsError() { // Only Valkey has it.
			c.Want("GET changed", "nil")
		}
	})
}
