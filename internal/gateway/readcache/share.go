package readcache

import (
	"sync/atomic"
	"time"

	"github.com/sublet/sublet/internal/redis/client"
)

const (
	// An app may hold up to shareFactor times the room that is free, and a tenant likewise of what its app
	// may still take. So room is always left for a newcomer, and as it takes that the larger holders give way.
	shareFactor = 2
	// namePart is the part of a server's maxmemory that the names which it tracks for a gateway may take.
	namePart = 100
)

// A usage is what is held of the cache's bytes, and of the servers' for tracked names.
type usage struct{ bytes, names int64 }

type app struct {
	usage

	hits    *atomic.Uint64
	tenants map[string]*tenant // those that have entries
	values  int
	reads   sketch
	noted   time.Duration
}

// A tenant is one of an app's, or the app's own keys.
type tenant struct {
	usage

	app *app
	id  string
}

func withinShare(free, ofApp, ofTenant int64) bool {
	return ofTenant <= shareFactor*(shareFactor*free-ofApp)
}

// fits reports whether a tenant may hold so many more bytes.
func (c *Cache) fits(t *tenant, size int64) bool {
	return withinShare(c.config.Bytes/c.threads-c.bytes-size, t.app.bytes+size, t.bytes+size)
}

func (c *Cache) charge(t *tenant, size int64) {
	c.bytes += size
	t.app.bytes += size
	t.bytes += size
}

// observe takes in what the server last said of its memory.
func (s *server) observe() {
	info := s.pool.Node().Info()
	if info == s.info {
		return
	}
	fields := client.Info(info.Fields)
	maxMemory := fields.Int("maxmemory")
	s.info, s.nameLimit, s.touchEvery = info, maxMemory/namePart/s.cache.threads, touchEvery
	if maxMemory > 0 && fields.Int("used_memory") > maxMemory/2 && fields["maxmemory_policy"] != "noeviction" {
		s.touchEvery = touchNearlyFull
	}
}

// mayTrack reports whether the server may be made to keep an entry's name.
func (s *server) mayTrack(e *entry) bool {
	limit, size, t := s.nameLimit, e.nameSize(), e.tenant
	if e.tracked || limit == 0 || withinShare(min(limit, s.cache.config.Bytes/s.cache.threads/4)-s.names-size, t.app.names+size, t.names+size) {
		return true
	}
	s.cache.explain(s.pool, "the keys that were cached before, and have not changed since, take a namespace's share of 1% of the backend's maxmemory")
	return false
}
