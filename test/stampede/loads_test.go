package stampede

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/sublet/sublet/test/harness/redistest"
)

// A database answers a load with its generation: one more than the last that had
// been answered when it began. So loads that overlap have the same generation.
type database struct {
	url string

	mu       sync.Mutex
	answered int
	loads    map[int]int // by generation
}

// startDatabase starts a database whose loads last as long as query does.
func startDatabase(t *testing.T, query func()) *database {
	d := &database{loads: map[int]int{}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		d.mu.Lock()
		generation := d.answered + 1
		d.loads[generation]++
		d.mu.Unlock()
		query()
		d.mu.Lock()
		d.answered = max(d.answered, generation)
		d.mu.Unlock()
		fmt.Fprintln(w, generation)
	}))
	t.Cleanup(server.Close)
	d.url = server.URL
	return d
}

func (d *database) loadsOf(generation int) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.loads[generation]
}

// Each load is held until every other reader has missed too, which is the worst case.
func TestOneLoadOnAColdStartAndOneForEachExpiry(t *testing.T) {
	eachRoute(t, func(t *testing.T, w *world) {
		const generations = 4
		gate := make(chan struct{}, 1)
		db := startDatabase(t, func() {
			select {
			case <-gate:
			case <-t.Context().Done():
			}
		})
		crowd, direct := w.startCrowd(db.url, 24*time.Hour), redistest.Dial(t, w.backend.Addr)
		missed, perLoad := func() int { return int(crowd.misses.Load()) }, readers
		if w.route == shielded {
			missed, perLoad = w.shieldWaits(), readers-1 // The one that loads does not wait.
		}
		for generation := 1; generation <= generations; generation++ {
			crowd.readUntil(generation)
			redistest.Eventually(t, "every reader to miss", func() bool {
				loads := db.loadsOf(generation)
				return loads > 1 || (loads == 1 && missed() >= generation*perLoad)
			})
			if loads := db.loadsOf(generation); loads != 1 {
				t.Fatalf("generation %d was loaded %d times", generation, loads)
			}
			gate <- struct{}{}
			if reads := crowd.wait(); reads != readers {
				t.Fatalf("%d readers took %d reads to see generation %d", readers, reads, generation)
			}
			if loads := db.loadsOf(generation) + db.loadsOf(generation+1); loads != 1 {
				t.Fatalf("generation %d took %d loads", generation, loads)
			}
			direct.Want("PEXPIRE "+storedKey(tenant, 1)+" 1", ":1")
			redistest.Eventually(t, "the key to expire", func() bool { return direct.Do("EXISTS", storedKey(tenant, 1)).Int() == 0 })
		}
	})
}

// Here the key lives out its own TTL under steady reads, so early refreshes race with expiries.
func TestAHotKeyIsLoadedOnceForEachGeneration(t *testing.T) {
	eachRoute(t, func(t *testing.T, w *world) {
		const generations = 5
		db := startDatabase(t, func() { time.Sleep(50 * time.Millisecond) })
		crowd := w.startCrowd(db.url, 400*time.Millisecond)
		crowd.readUntil(generations)
		crowd.wait()
		for generation := 1; generation <= generations; generation++ {
			if loads := db.loadsOf(generation); loads != 1 {
				t.Errorf("generation %d was loaded %d times", generation, loads)
			}
		}
	})
}
