//go:build unix && !race

package invalidation

import (
	"sync"
	"testing"

	_ "github.com/sublet/sublet/internal/cli" // so that a change to the program voids cached results
	"github.com/sublet/sublet/test/harness/binarytest"
	"github.com/sublet/sublet/test/harness/redistest"
)

const events = 100_000

func TestBulkNoFaultLeavesAStaleKey(t *testing.T) {
	program := binarytest.Build(t)
	// They mostly wait, so all run at once however few cores there are.
	var running sync.WaitGroup
	for name, start := range brokers() {
		running.Go(func() {
			t.Run(name, func(t *testing.T) { survive(newWorld(t, program, start)) })
		})
	}
	running.Wait()
}

// survive gives each fault its share of the events. It strikes in the middle of
// them, while the worker has taken a batch and its deletes have not reached Redis.
func survive(w *world) {
	w.fill(events, staleKey)
	for _, key := range bystanders() {
		w.fill(events/10, key)
	}
	worker, complaints := w.startWorker(), 0
	faults := []struct {
		name   string
		strike func(*trap)
	}{
		{"the worker is killed, and started again", func(held *trap) {
			worker.Kill()
			held.drop()
			worker = w.startWorker()
		}},
		{"the broker restarts", func(held *trap) {
			w.restart()
			held.release()
		}},
		{"Redis pauses until the worker has given up", func(held *trap) {
			w.redis.Freeze()
			held.release()
			redistest.Eventually(w, "the worker to time out", func() bool { return complaintsOf(worker) > complaints })
			w.redis.Thaw()
		}},
		{"the worker is killed beside a second", func(held *trap) {
			second := w.startWorker()
			worker.Kill()
			held.drop()
			worker = second
		}},
	}
	share := events / len(faults)
	for i, fault := range faults {
		w.Log(fault.name)
		from, to := i*share, (i+1)*share
		bait := from + share/2
		held := w.relay.trap(staleKey(bait))
		complaints = complaintsOf(worker)
		w.publish(dataOf(from, to))
		held.await(w)
		if w.count(bait, bait+1, staleKey) != 1 {
			w.Fatal("the delete got past the relay")
		}
		fault.strike(held)
		w.awaitGone(from, to)
	}

	if stale := w.count(0, events, staleKey); stale != 0 {
		w.Errorf("%d stale keys are left", stale)
	}
	for _, key := range bystanders() {
		if left := w.count(0, events/10, key); left != events/10 {
			w.Errorf("%d bystanders like %s were deleted", events/10-left, key(0))
		}
	}
}
