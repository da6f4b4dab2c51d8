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

// nameLimit returns 0 for a server without maxmemory, whose own tracking-table-max-keys is bound enough.
func (s *server) nameLimit() int64 {
	if info := s.pool.Node().Info(); info != s.info {
		s.info, s.maxMemory = info, client.Info(info.Fields).Int("maxmemory")
	}
	return s.maxMemory / namePart / s.cache.threads
}

// mayTrack reports whether the server may be made to keep an entry's name.
func (s *server) mayTrack(e *entry) bool {
	limit, size, t := s.nameLimit(), e.nameSize(), e.tenant
	return e.tracked || limit == 0 || withinShare(min(limit, s.cache.config.Bytes/s.cache.threads/4)-s.names-size, t.app.names+size, t.names+size)
}
