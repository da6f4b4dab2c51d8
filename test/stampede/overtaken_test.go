package stampede

import "testing"

// A worker whose fill was dropped may read the key again at once, and load again.
// That load needs the same protection as the first.
func TestLoadsThatAreOvertakenInARowLeaveNothingStale(t *testing.T) {
	eachRoute(t, func(t *testing.T, w *world) {
		db, h := newTable(1), newHistory()
		writer, overtakes := w.actors(db.load)[2], make(chan struct{}, 1)
		reader := w.actors(func(r row) int {
			value := db.load(r)
			select {
			case <-overtakes:
				if err := db.change(h, r, writer.invalidations[0]); err != nil {
					t.Error(err)
				}
			default:
			}
			return value
		})[0]
		for range 2 {
			must(t, db.change(h, db.rows[0], writer.invalidations[0]))
			overtakes <- struct{}{}
			must(t, reader.look(h, db.rows[0]))
			if len(overtakes) > 0 {
				t.Fatal("the read after an invalidation did not load")
			}
		}
		must(t, writer.look(h, db.rows[0]))
		for _, report := range h.stale() {
			t.Error(report)
		}
	})
}
