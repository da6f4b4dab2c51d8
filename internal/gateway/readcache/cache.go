package readcache

import (
	"hash/maphash"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sublet/sublet/internal/gateway/eventloop"
	"github.com/sublet/sublet/internal/gateway/upstream"
)

const (
	maxKey, maxValue = 1 << 10, 256 << 10
	// hotSamples is how many sampled reads within hotWindow make a key hot.
	hotSamples, hotWindow = 4, 5 * time.Second
	// touchEvery is how often a read of each entry is forwarded, so that the server sees it in use.
	// One that may soon evict must see it as used within the present second of its clock, or a flood could push it out.
	touchEvery, touchNearlyFull = time.Second, 100 * time.Millisecond
	// explainEvery is how often the log says why keys are not cached, for each reason.
	explainEvery = time.Hour
	// idleAfter is how long a value is kept that nobody reads.
	idleAfter = 10 * time.Second
	// A key whose value was not worth its fill waits for the next, twice as long each time.
	firstBackoff, maxBackoff = time.Second, time.Minute
	// reopenAfter is how long a server is left alone that has refused or lost the connection.
	reopenAfter = 2 * time.Second
	// sweepStep is how many entries are looked at in one tick.
	sweepStep = 4096
)

// A Cache holds one thread's hot keys.
type Cache struct {
	loop   *eventloop.Loop
	logger *slog.Logger
	absent func(key []byte) bool
	config Config
	// threads is how many share the config's bytes, and the servers' memory.
	threads int64

	start     time.Time
	now       time.Duration // counts ticks
	seed      maphash.Seed
	skip      int                      // reads before the next sample
	lastHit   *server                  // see TookHit
	explained map[string]time.Duration // when each reason may next be logged
	payoff    payoff

	servers map[*upstream.Pool]*server
	apps    map[*atomic.Uint64]*app
	entries []*entry
	swept   int
	bytes   int64
}

// An Owner is whose a key is.
type Owner struct {
	// Hits counts the hits of an app, and tells it from the others.
	Hits   *atomic.Uint64
	Tenant []byte
}

// New returns an empty cache for one of so many threads. absent reports whether the last key of an MGET is one that never exists.
func New(loop *eventloop.Loop, threads int, logger *slog.Logger, absent func(key []byte) bool) *Cache {
	return &Cache{
		loop: loop, logger: logger, explained: map[string]time.Duration{}, absent: absent, threads: int64(threads), start: time.Now(), seed: maphash.MakeSeed(),
		servers: map[*upstream.Pool]*server{}, apps: map[*atomic.Uint64]*app{},
	}
}

// Configure puts a config in force.
func (c *Cache) Configure(config Config) { c.config = config }

// On reports whether the cache may hold anything.
func (c *Cache) On() bool { return c.config.Bytes > 0 }

// Eager reports whether every key is hot. The cache is then used wherever it may be, also where that does not pay.
func (c *Cache) Eager() bool { return c.config.MinReads <= 1 }

// Empty reports whether it holds nothing, so that no key need be looked up.
func (c *Cache) Empty() bool { return len(c.entries) == 0 }

// Has reports whether a stored key has a value here.
func (c *Cache) Has(pool *upstream.Pool, key []byte) bool {
	s := c.servers[pool]
	return s != nil && s.entries[string(key)].filled()
}

// Serves reports whether an app has any value here.
func (c *Cache) Serves(hits *atomic.Uint64) bool {
	a := c.apps[hits]
	return a != nil && a.values > 0
}

// TookHit returns the last read that was given to a front, if the server has nothing to do for it. Each is returned once.
func (c *Cache) TookHit() (hit Hit, ok bool) {
	hit.server, c.lastHit = c.lastHit, nil
	return hit, hit.server != nil
}

// Sampled reports whether this read's keys are to be given to Note.
func (c *Cache) Sampled() bool {
	if c.skip > 0 {
		c.skip--
		return false
	}
	c.skip = rand.IntN(2*max(c.config.MinReads/hotSamples, 1) - 1)
	return true
}

// Note counts a sampled read of a stored key, and fetches its value if it is hot.
func (c *Cache) Note(pool *upstream.Pool, owner Owner, key []byte) {
	s := c.servers[pool]
	var e *entry
	if s != nil {
		e = s.entries[string(key)]
	}
	if len(key) > maxKey || (e != nil && (e.filled() || e.filling || c.now < e.retryAt)) {
		return
	}
	a := c.apps[owner.Hits]
	if a == nil {
		a = &app{hits: owner.Hits, tenants: map[string]*tenant{}}
		c.apps[owner.Hits] = a
	}
	a.noted = c.now
	if !a.reads.count(maphash.Bytes(c.seed, key), min(c.config.MinReads, hotSamples)) {
		return
	}
	if (s == nil || s.rested()) && c.mayCache(pool) {
		s = openServer(c, pool)
		c.servers[pool] = s
	}
	if s == nil || !s.mayFill() {
		return
	}
	if e == nil {
		e = c.add(s, a, owner.Tenant, key)
	}
	if e != nil {
		s.fill(e)
	}
}

// mayCache is false for a server that announces each miss: the cache's own reads would show.
func (c *Cache) mayCache(pool *upstream.Pool) bool {
	if strings.Contains(pool.Node().Info().Settings["notify-keyspace-events"], "m") {
		c.explain(pool, "the backend's notify-keyspace-events has m")
		return false
	}
	return !pool.Retired()
}

func (c *Cache) explain(pool *upstream.Pool, reason string) {
	if c.now >= c.explained[reason] {
		c.explained[reason] = c.now + explainEvery
		c.logger.Info("hot keys are not cached", pool.Node().LogAttrs("reason", reason)...)
	}
}

// Tick tells the cache that time has passed.
func (c *Cache) Tick(elapsed time.Duration) {
	c.now += elapsed
	c.judgePayoff()
	for _, s := range c.servers {
		s.observe()
	}
	for range min(len(c.entries), sweepStep) {
		c.swept = (c.swept + 1) % len(c.entries)
		c.sweep(c.entries[c.swept])
	}
	if c.now%time.Second != 0 {
		return
	}
	for pool, s := range c.servers {
		switch {
		case s.rested():
			delete(c.servers, pool)
		case s.conn != nil && s.queue.Len() == 0 && (!c.On() || !c.mayCache(pool)):
			s.close(0)
		}
	}
	for hits, a := range c.apps {
		if c.now%hotWindow == 0 {
			a.reads.clear()
		}
		if len(a.tenants) == 0 && c.now-a.noted > idleAfter {
			delete(c.apps, hits)
		}
	}
}

// sweep drops a value that is idle or past its owner's share, and then an entry that says nothing any more.
func (c *Cache) sweep(e *entry) {
	if e.filled() && (c.now-e.touched > idleAfter || !c.fits(e.tenant, 0)) {
		e.dropValue()
	}
	if e.filled() || e.filling || (c.now < e.retryAt+idleAfter && c.fits(e.tenant, 0)) {
		return
	}
	if !e.tracked || e.server.nameLimit == 0 {
		c.remove(e)
	}
}
