package lua

import (
	"strconv"
	"sync"

	"github.com/sublet/sublet/internal/namespace/keyspace"
)

const (
	// All places together may take 1/placesPart of maxmemory, within these bounds, and one app's half of that.
	placesPart   = 16
	minPlaces    = 4 << 20
	maxPlaces    = 256 << 20
	maxAppPlaces = 16 << 20
	// A place costs firstPrice runs, and twice as many for each tenth of the room that is taken.
	// So a flood takes little of it, and a script in real use still gets in afterwards.
	firstPrice = 8
	// What others have cached, such as this gateway before a restart, counts for at most so many tenths.
	maxForeignTenths = 6
	// maxCandidates bounds the scripts whose runs are counted for one app.
	maxCandidates = 4096
)

// Places decides which scripts one backend may cache. That memory does not come back
// before the backend restarts, so a place is earned by reuse, and outlasts a namespace's
// SCRIPT FLUSH. All who run a script share its place. The zero value is ready, and it is
// safe for concurrent use.
type Places struct {
	mu     sync.Mutex
	placed map[Digest]bool
	bytes  int
	apps   map[keyspace.Name]*appPlaces

	// From the server's INFO.
	runID      string
	cached     int // scripts
	cacheBytes int
	room       int
}

type appPlaces struct {
	bytes int
	runs  map[Digest]int // of the scripts that have no place
}

// Observe takes the fields of the server's INFO. If it has lost its scripts, all places are free again.
func (p *Places) Observe(info map[string]string) {
	number := func(name string) int {
		n, _ := strconv.Atoi(info[name])
		return n
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	cached := number("number_of_cached_scripts")
	if p.placed == nil || info["run_id"] != p.runID || cached < p.cached/2 {
		p.placed, p.apps, p.bytes = map[Digest]bool{}, map[keyspace.Name]*appPlaces{}, 0
	}
	p.runID, p.cached = info["run_id"], cached
	p.cacheBytes = number("used_memory_scripts") - number("used_memory_functions")
	p.room = maxPlaces
	if maxMemory := number("maxmemory"); maxMemory > 0 {
		p.room = min(max(maxMemory/placesPart, minPlaces), maxPlaces)
	}
}

// Has reports whether a form has a place.
func (p *Places) Has(form *Form) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.placed[form.Digest]
}

// Earn counts a run of a form by an app, and reports whether it now has a place. With
// atOnce, it needs only the room. Observe must have been called.
func (p *Places) Earn(app keyspace.Name, form *Form, atOnce bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.placed[form.Digest] {
		return true
	}
	a := p.apps[app]
	if a == nil {
		a = &appPlaces{runs: map[Digest]int{}}
		p.apps[app] = a
	}
	size, appRoom := len(form.Text), min(p.room/2, maxAppPlaces)
	if a.bytes+size > appRoom || p.bytes+size > p.room {
		return false
	}
	tenths := max((a.bytes+size)/(appRoom/10), (p.bytes+size)/(p.room/10), min(p.cacheBytes/(p.room/10), maxForeignTenths))
	if !atOnce && a.count(form.Digest) < firstPrice<<tenths {
		return false
	}
	delete(a.runs, form.Digest)
	p.placed[form.Digest] = true
	a.bytes += size
	p.bytes += size
	return true
}

// count counts a run, and returns how many there have been.
func (a *appPlaces) count(digest Digest) int {
	if a.runs[digest] == 0 && len(a.runs) >= maxCandidates {
		for victim := range a.runs {
			delete(a.runs, victim)
			break
		}
	}
	a.runs[digest]++
	return a.runs[digest]
}
