//go:build unix && !race

package invalidation

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sublet/sublet/test/harness/binarytest"
	"github.com/sublet/sublet/test/harness/redistest"
)

const (
	tenants = 500
	// The ids are past 2^53, where a float would turn one into its neighbour.
	firstID = 1 << 60
	step    = 1000 // keys in one command
)

const configuration = `backends: {main: 'redis://%s'}
timeouts: {backend: 2s}
apps:
  prod.shop: {password: shop}
  prod.billing:
    password: billing
    tenants: {secret: tenants}
    invalidation:
      sources: [%s]
      rules: [{event: invoice.updated, tenant: "{tenantId}", keys: ["invoice:{invoiceId}"]}]
`

func dataOf(from, to int) (data []string) {
	for n := from; n < to; n++ {
		data = append(data, fmt.Sprintf(`{"tenantId": "tenant%d", "invoiceId": %d}`, n%tenants, firstID+n))
	}
	return data
}

func keyOf(app string, tenant, n int) string {
	return fmt.Sprintf("prod:%s:t:tenant%d:invoice:%d", app, tenant%tenants, firstID+n)
}

// staleKey is what event n outdates.
func staleKey(n int) string { return keyOf("billing", n, n) }

// bystanders differ from every tenth stale key in one way each.
func bystanders() []func(int) string {
	return []func(int) string{
		func(n int) string { return keyOf("billing", 10*n+1, 10*n) },
		func(n int) string { return keyOf("shop", 10*n, 10*n) },
		func(n int) string { return keyOf("billing@1", 10*n, 10*n) },
		func(n int) string { return staleKey(10*n) + ":lines" },
	}
}

// A world is one Redis, one source and their workers.
type world struct {
	*testing.T
	broker

	program string
	redis   *redistest.Server
	relay   *relay
}

func newWorld(t *testing.T, program string, start startBroker) *world {
	// Under everysec, a busy disk makes Redis put off even its writes to the file, and a kill would lose them.
	redis := redistest.Start(t, redistest.Default(t), "--appendonly", "yes", "--appendfsync", "no")
	return &world{T: t, broker: start(t, redis), program: program, redis: redis, relay: startRelay(t, redis.Addr)}
}

func (w *world) fill(keys int, key func(int) string) {
	c := redistest.Dial(w, w.redis.Addr)
	for from := 0; from < keys; from += step {
		command := []string{"MSET"}
		for n := from; n < min(from+step, keys); n++ {
			command = append(command, key(n), "v")
		}
		c.Send(command...)
		c.Expect("+OK")
	}
}

// count returns how many keys of a range exist.
func (w *world) count(from, to int, key func(int) string) (found int) {
	w.Helper()
	c := redistest.Dial(w, w.redis.Addr)
	defer c.Close()
	for ; from < to; from += step {
		command := []string{"EXISTS"}
		for n := from; n < min(from+step, to); n++ {
			command = append(command, key(n))
		}
		reply := c.Do(command...)
		if reply.IsError() {
			w.Fatal(reply)
		}
		found += reply.Int()
	}
	return found
}

func (w *world) awaitGone(from, to int) {
	w.Helper()
	for ; from < to; from += step {
		for deadline := time.Now().Add(redistest.Patience); w.count(from, min(from+step, to), staleKey) > 0; time.Sleep(50 * time.Millisecond) {
			if time.Now().After(deadline) {
				w.Fatalf("%d keys stay stale, from about event %d on", w.count(from, to, staleKey), from)
			}
		}
	}
}

func (w *world) startWorker() *binarytest.Daemon {
	worker := binarytest.Start(w, w.program, "worker", fmt.Sprintf(configuration, w.relay.addr, w.source))
	worker.MustLast()
	w.Cleanup(func() {
		if strings.Contains(worker.Log(), "could not be applied") {
			w.Error("an event became a dead letter")
		}
	})
	return worker
}

func complaintsOf(worker *binarytest.Daemon) int {
	return strings.Count(worker.Log(), "invalidation is held up")
}
