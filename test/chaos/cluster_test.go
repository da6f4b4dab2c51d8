//go:build chaos && unix

package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/sublet/sublet/test/harness/proctest"

	"github.com/sublet/sublet/internal/peers/placement"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/hashslot"
	"github.com/sublet/sublet/test/harness/redistest"
)

// disturbCluster does one thing at a time, and lets the nodes agree in between. Redis
// itself may lose a slot's keys if it fails over in the middle of a migration.
func (w *world) disturbCluster(ctx context.Context) {
	tags := []string{placement.Key, placement.Key, placement.Key, "auth", "auth", "prod:shop:owner"}
	for i := range tenants {
		tags = append(tags, tenantName(i))
	}
	deposed := map[*redistest.Server]time.Time{} // Nodes vote on one primary only once in two timeouts.
	for r := random(-2); rest(ctx, r, 2*time.Second) && !w.Failed(); awaitAgreement(w, w.cluster) {
		tag := tags[r.IntN(len(tags))]
		switch slot, choice := hashslot.Of(tag), r.IntN(3); {
		case choice > 0 && *crashes && time.Since(w.began) > *length*2/3:
			w.note([]string{"primary killed", "primary hung"}[choice-1], tag)
			w.crash(w.cluster.Owner(slot), choice == 2)
		case choice == 1 && time.Since(deposed[w.cluster.Owner(slot)]) > 2*nodeTimeout:
			w.note("failover", tag)
			old, from := w.cluster.Owner(slot), time.Now()
			w.cluster.FailOver(slot)
			deposed[old] = time.Now()
			w.handovers = append(w.handovers, [2]time.Time{from, deposed[old]})
		default:
			w.note("slot moved", tag)
			w.reshard(ctx, r, slot)
		}
	}
}

func (w *world) reshard(ctx context.Context, r *rand.Rand, slot int) {
	owner := w.cluster.Owner(slot)
	others := slices.DeleteFunc(w.cluster.Primaries(), func(s *redistest.Server) bool { return s == owner })
	migration := w.cluster.Open(slot, others[r.IntN(len(others))])
	for range 4 {
		rest(ctx, r, 100*time.Millisecond)
		migration.Step(1)
	}
	migration.Finish()
}

func replication(s *redistest.Server) map[string]string {
	return client.ParseInfo(s.Do("INFO", "replication").Text)
}

func offset(s *redistest.Server) int {
	n, _ := strconv.Atoi(replication(s)["master_repl_offset"])
	return n
}

// crash kills or freezes a primary once its replica has all that was acknowledged before the call.
func (w *world) crash(primary *redistest.Server, hang bool) {
	replica := w.cluster.ReplicaOf(primary)
	from := time.Now()
	written := offset(primary)
	redistest.Eventually(w, "the replica to catch up", func() bool { return offset(replica) >= written })
	if hang {
		primary.Freeze()
	} else {
		primary.Kill()
	}
	until := time.Now()
	replica.Do("CLUSTER", "FAILOVER", "TAKEOVER")
	awaitSameSlots(w, w.cluster, primary)
	if hang { // It takes writes until it hears that it has been replaced.
		time.Sleep(time.Second)
		primary.Thaw()
		redistest.Eventually(w, "the old primary to step down", func() bool { return replication(primary)["role"] == "slave" })
		until = time.Now()
	} else {
		primary.Restart()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.losses = append(w.losses, [2]time.Time{from, until})
}

// slots describes which primary a node takes to have each slot.
func slots(s *redistest.Server) string {
	var runs []string
	for _, run := range s.Do("CLUSTER", "SLOTS").Elems {
		runs = append(runs, fmt.Sprint(run.Elems[0], run.Elems[1], run.Elems[2].Elems[1]))
	}
	slices.Sort(runs)
	return fmt.Sprint(runs)
}

func awaitSameSlots(t proctest.TB, cluster *redistest.Cluster, absent *redistest.Server) {
	running := slices.DeleteFunc(slices.Clone(cluster.Nodes), func(s *redistest.Server) bool { return s == absent })
	redistest.Eventually(t, "the nodes to agree", func() bool {
		first := slots(running[0])
		return !slices.ContainsFunc(running[1:], func(s *redistest.Server) bool { return slots(s) != first })
	})
}

func awaitAgreement(t proctest.TB, cluster *redistest.Cluster) {
	awaitSameSlots(t, cluster, nil)
	redistest.Eventually(t, "the replicas to follow", func() bool {
		following := 0
		for _, node := range cluster.Nodes {
			if replication(node)["master_link_status"] == "up" {
				following++
			}
		}
		return following == len(cluster.Nodes)/2
	})
}
