package readcache

import (
	"time"

	"github.com/sublet/sublet/internal/redis/hashslot"
)

const (
	// entryBytes is about what an entry takes here, and nameBytes what a server keeps for a tracked key, beyond the name.
	entryBytes, nameBytes = 192, 128
	// fillCost is the share of Config.MinReads that a value must be read to have been worth its fill.
	fillCost = 4
	// maxLife is for how long a TTL is trusted.
	maxLife = time.Minute
)

// An entry is a key that is or was hot.
type entry struct {
	frame   []byte        // its value as a reply, or nil
	touched time.Duration // when the server last saw it read
	ttl     int64         // as PTTL gave it
	asked   time.Duration // when that was sent, since Cache.start
	slot    int
	hits    int
	tenant  *tenant

	key     string
	server  *server
	index   int   // in Cache.entries
	size    int64 // set aside for the value
	filling bool
	// tracked means that the server keeps the name. Only a change of the key ends that.
	tracked          bool
	retryAt, backoff time.Duration
}

func (e *entry) filled() bool { return e != nil && e.frame != nil }

// add returns a new entry, or nil if its owner has no room for one.
func (c *Cache) add(s *server, a *app, id, key []byte) *entry {
	t, size := a.tenants[string(id)], int64(entryBytes+len(key))
	if t == nil {
		t = &tenant{app: a, id: string(id)}
	}
	if !c.fits(t, size) {
		return nil
	}
	a.tenants[t.id] = t
	e := &entry{key: string(key), server: s, tenant: t, index: len(c.entries)}
	if s.cluster {
		e.slot = hashslot.Of(key)
	}
	c.charge(t, size)
	c.entries = append(c.entries, e)
	s.entries[e.key] = e
	return e
}

func (c *Cache) remove(e *entry) {
	e.dropValue()
	e.setTracked(false)
	c.charge(e.tenant, -int64(entryBytes+len(e.key)))
	if t := e.tenant; t.bytes == 0 {
		delete(t.app.tenants, t.id)
	}
	last := len(c.entries) - 1
	c.entries[e.index] = c.entries[last]
	c.entries[e.index].index = e.index
	c.entries[last] = nil
	c.entries = c.entries[:last]
	delete(e.server.entries, e.key)
}

// setAside makes the room for its value so many bytes.
func (e *entry) setAside(size int64) {
	e.server.cache.charge(e.tenant, size-e.size)
	e.size = size
}

// mayHaveExpired goes by the TTL, since a server announces an expiry only when it removes the key. A server
// rounds to milliseconds, and its clock may run a little fast, or be set.
func (e *entry) mayHaveExpired(now time.Duration) bool {
	if e.ttl < 0 {
		return false
	}
	life := time.Duration(min(e.ttl-1, maxLife.Milliseconds())) * time.Millisecond
	return now-e.asked >= life-life/1000
}

func (e *entry) ttlAt(now time.Duration) int64 {
	if e.ttl < 0 {
		return e.ttl
	}
	return e.ttl - (now - e.asked).Milliseconds()
}

func (e *entry) setValue(frame []byte, ttl int64, asked time.Duration) {
	e.frame, e.ttl, e.asked = frame, ttl, asked
	e.hits, e.touched = 0, e.server.cache.now
	e.tenant.app.values++
}

// dropValue also makes a key wait for its next fill if this one did not pay, as with one that keeps changing.
func (e *entry) dropValue() {
	if !e.filled() {
		return
	}
	e.frame = nil
	e.tenant.app.values--
	e.setAside(0)
	if e.hits < e.server.cache.config.MinReads/fillCost {
		e.backOff()
		return
	}
	e.backoff, e.retryAt = 0, e.server.cache.now
}

func (e *entry) backOff() {
	c := e.server.cache
	if !c.Eager() {
		e.backoff = min(max(2*e.backoff, firstBackoff), maxBackoff)
	}
	e.retryAt = c.now + e.backoff
}

func (e *entry) nameSize() int64 { return int64(nameBytes + len(e.key)) }

func (e *entry) setTracked(tracked bool) {
	if tracked == e.tracked {
		return
	}
	e.tracked = tracked
	change := e.nameSize()
	if !tracked {
		change = -change
	}
	e.server.names += change
	e.tenant.names += change
	e.tenant.app.names += change
}
