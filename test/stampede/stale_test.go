package stampede

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// A table is the database of a history.
type table struct {
	rows   []row
	values map[row]*atomic.Int64

	loads, overtaken atomic.Int64
}

func newTable(ids ...int) *table {
	db := &table{values: map[row]*atomic.Int64{}}
	for _, id := range ids {
		for _, r := range []row{{"acme", id}, {"globex", id}} {
			db.rows, db.values[r] = append(db.rows, r), new(atomic.Int64)
		}
	}
	return db
}

// load dawdles after it has read, so that writes overtake it.
func (db *table) load(r row) int {
	value := db.values[r].Load()
	time.Sleep(time.Duration(db.loads.Add(1)%5) * time.Millisecond)
	if db.values[r].Load() != value {
		db.overtaken.Add(1)
	}
	return int(value)
}

// change writes to a row, and then invalidates it.
func (db *table) change(h *history, r row, how invalidation) error {
	if err := h.record(write, func() (int, error) { return int(db.values[r].Add(1)), nil }, r); err != nil {
		return err
	}
	covered := slices.DeleteFunc(slices.Clone(db.rows), func(other row) bool { return !how.covers(r, other) })
	return h.record(invalidate, func() (int, error) { return 0, how.run(r) }, covered...)
}

func (a actor) look(h *history, r row) error {
	return h.record(read, func() (int, error) { return a.read(r) }, r)
}

// play makes the moves that a seed gives, and returns how many were reads.
func (a actor) play(t *testing.T, h *history, db *table, random *rand.Rand) (reads int64) {
	for range 120 {
		var err error
		if r := db.rows[random.IntN(len(db.rows))]; random.IntN(6) == 0 {
			err = db.change(h, r, a.invalidations[random.IntN(len(a.invalidations))])
		} else {
			err = a.look(h, r)
			reads++
		}
		if err != nil {
			t.Error(err)
			break
		}
	}
	return reads
}

func TestNoReadIsStale(t *testing.T) {
	eachRoute(t, func(t *testing.T, w *world) {
		var hits, overtaken int64
		for seed := range 3 {
			db, h := newTable(3*seed, 3*seed+1, 3*seed+2), newHistory()
			var reads atomic.Int64
			var playing sync.WaitGroup
			for n, a := range w.actors(db.load) {
				playing.Go(func() { reads.Add(a.play(t, h, db, rand.New(rand.NewPCG(uint64(seed), uint64(n))))) })
			}
			playing.Wait()
			for _, report := range h.stale() {
				t.Errorf("seed %d: %s", seed, report)
			}
			hits, overtaken = hits+reads.Load()-db.loads.Load(), overtaken+db.overtaken.Load()
		}
		summary := fmt.Sprintf("%d reads were spared a load, and %d loads were overtaken", hits, overtaken)
		t.Log(summary)
		if hits <= 0 || overtaken == 0 {
			t.Error("the histories prove nothing: " + summary)
		}
	})
}

// This is the control: the same code with no shield, and the same check.
func TestAnOvertakenLoadIsStaleWithoutTheShield(t *testing.T) {
	w, db, h := newWorld(t, libraryOnRedis), newTable(1), newHistory()
	writer := w.plainActor(0, storedKey, db.load)
	reader := w.plainActor(0, storedKey, func(r row) int {
		value := db.load(r)
		must(t, db.change(h, r, writer.invalidations[0]))
		return value
	})
	must(t, reader.look(h, db.rows[0]))
	if reports := h.stale(); len(reports) > 0 {
		t.Fatalf("a read that began before the invalidation may be old, but got %s", reports)
	}
	must(t, reader.look(h, db.rows[0]))
	if len(h.stale()) != 1 {
		t.Fatal("the stale read was not found")
	}
}
