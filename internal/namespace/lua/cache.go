package lua

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/shrink"
)

const (
	// maxCached bounds the memory of all namespaces' scripts together.
	maxCached = 256 << 20
	// syncEvery is how long a SCRIPT FLUSH through another gateway can go unseen.
	syncEvery = time.Second
)

// A Tier is one of a namespace's two sets of scripts. Each has its own bounds,
// so that a flood of one-off EVALs never pushes out a loaded script.
type Tier uint8

// The tiers.
const (
	Evaluated Tier = iota // came by EVAL
	Loaded                // came by SCRIPT LOAD
)

func (t Tier) bounds() (count, bytes int) {
	if t == Loaded {
		return 4096, 16 << 20
	}
	return 512, 8 << 20
}

// A Cache holds the scripts that each namespace has given. It is a copy of the
// namespaces' records in the backend, and can refill those. The zero value is
// ready, and it is safe for concurrent use.
type Cache struct {
	mu         sync.Mutex
	namespaces map[keyspace.Name]*namespaceScripts
	shared     map[Digest]*shared // an app's tenants all run the same scripts
	last       *namespaceScripts  // to be asked for
	size       int
	peak       shrink.Peak // of namespaces
}

type shared struct {
	script *Script
	users  int
}

type namespaceScripts struct {
	name   keyspace.Name
	tiers  [2]map[Digest]*entry
	bytes  [2]int
	stamp  Stamp
	synced time.Time
	failed bool // for some entry
}

type entry struct {
	script *Script
	saved  bool
	failed bool // its save has, since the last Sync
}

// entrySize is about what an entry or a namespace costs by itself.
const entrySize = 256

// A Use is a script that a client is about to run or load.
type Use struct {
	*Script

	Tier Tier
	// Unsaved means that the namespace's record may lack the script. Only one
	// use reports it.
	Unsaved bool
	// New means that this use gave the namespace the script.
	New bool
}

func (c *Cache) scriptsOf(name keyspace.Name) *namespaceScripts {
	if c.last != nil && c.last.name == name {
		return c.last
	}
	s := c.namespaces[name]
	if s == nil {
		if c.namespaces == nil {
			c.namespaces, c.shared = map[keyspace.Name]*namespaceScripts{}, map[Digest]*shared{}
		}
		c.trim(name)
		s = &namespaceScripts{name: name, tiers: [2]map[Digest]*entry{{}, {}}}
		c.namespaces[name] = s
		c.size += entrySize
	}
	c.last = s
	return s
}

func (s *namespaceScripts) find(digest Digest) (*entry, Tier) {
	if e := s.tiers[Loaded][digest]; e != nil {
		return e, Loaded
	}
	return s.tiers[Evaluated][digest], Evaluated
}

// Has reports whether the namespace has a script here.
func (c *Cache) Has(name keyspace.Name, digest Digest) bool {
	_, ok := c.Body(name, digest)
	return ok
}

// Body returns the text of one of the namespace's scripts.
func (c *Cache) Body(name keyspace.Name, digest Digest) (string, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e, _ := c.scriptsOf(name).find(digest); e != nil {
		return e.script.Body, true
	}
	return "", false
}

// Lists returns what ListsOf does for one of the namespace's scripts, or 0 if it has none such.
func (c *Cache) Lists(name keyspace.Name, digest Digest) Lists {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e, _ := c.scriptsOf(name).find(digest); e != nil {
		return e.script.lists
	}
	return 0
}

// Get returns one of the namespace's scripts, wrapped for a server with the given globals.
func (c *Cache) Get(name keyspace.Name, digest Digest, globals string) (Use, bool) {
	c.mu.Lock()
	e, tier := c.scriptsOf(name).find(digest)
	if e == nil {
		c.mu.Unlock()
		return Use{}, false
	}
	use := Use{Script: e.script, Tier: tier, Unsaved: !e.saved}
	e.saved = true
	c.mu.Unlock()
	if use.Globals != globals {
		use, err := c.Put(name, []byte(use.Body), tier, globals, false)
		use.New = false
		return use, err == nil
	}
	return use, true
}

// Put adds a script to the namespace, unless it is there. saved says that it
// came from the namespace's record.
func (c *Cache) Put(name keyspace.Name, body []byte, tier Tier, globals string, saved bool) (Use, error) {
	if len(body) > MaxSize {
		return Use{}, errTooLarge
	}
	digest := Sum(body)
	// Two bodies can have one SHA1, so a script is shared only if they are equal.
	fits := func(s *Script) bool { return s.Globals == globals && s.Body == string(body) }
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.scriptsOf(name)
	e, had := s.find(digest)
	if e != nil && had >= tier && fits(e.script) {
		use := Use{Script: e.script, Tier: had, Unsaved: !e.saved}
		e.saved = true
		return use, nil
	}
	common := c.shared[digest]
	if common == nil || !fits(common.script) {
		c.mu.Unlock() // Wrapping takes a while, and other loops need the cache.
		script, err := New(string(body), globals)
		c.mu.Lock()
		if err != nil {
			return Use{}, err
		}
		s, common = c.scriptsOf(name), &shared{script: script}
	}
	c.remove(s, digest)
	tier = max(tier, had)
	maxCount, maxBytes := tier.bounds()
	for victim := range s.tiers[tier] {
		if len(s.tiers[tier]) < maxCount && s.bytes[tier]+len(body) <= maxBytes {
			break
		}
		c.remove(s, victim)
	}
	if c.shared[digest] == nil {
		c.shared[digest] = common
	}
	common.users++
	if common.users == 1 {
		c.size += common.script.Size()
	}
	s.tiers[tier][digest] = &entry{script: common.script, saved: true}
	s.bytes[tier] += len(body)
	c.size += entrySize
	c.trim(name)
	return Use{Script: common.script, Tier: tier, Unsaved: !saved, New: e == nil}, nil
}

func (c *Cache) remove(s *namespaceScripts, digest Digest) {
	e, tier := s.find(digest)
	if e == nil {
		return
	}
	delete(s.tiers[tier], digest)
	s.bytes[tier] -= len(e.script.Body)
	c.size -= entrySize
	if common := c.shared[digest]; common != nil && common.script == e.script {
		common.users--
		if common.users > 0 {
			return
		}
		delete(c.shared, digest)
	}
	c.size -= e.script.Size()
}

func (c *Cache) empty(s *namespaceScripts) {
	for _, tier := range s.tiers {
		for digest := range tier {
			c.remove(s, digest)
		}
	}
}

// trim forgets other namespaces, which then read their records again.
func (c *Cache) trim(keep keyspace.Name) {
	for name, s := range c.namespaces {
		if c.size <= maxCached {
			return
		}
		if name != keep {
			c.forget(name, s)
		}
	}
}

func (c *Cache) forget(name keyspace.Name, s *namespaceScripts) {
	c.empty(s)
	delete(c.namespaces, name)
	c.last = nil
	c.size -= entrySize
}

// Forget drops the namespaces that are idle, unless one has a loaded script that its record
// may lack. It asks about each without the lock, which every script's run needs.
func (c *Cache) Forget(idle func(keyspace.Name) bool) {
	c.mu.Lock()
	c.namespaces = shrink.Map(c.namespaces, &c.peak)
	names := slices.Collect(maps.Keys(c.namespaces))
	c.mu.Unlock()
	for _, name := range names {
		if idle(name) {
			c.forgetSaved(name)
		}
	}
}

func (c *Cache) forgetSaved(name keyspace.Name) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.namespaces[name]
	if s == nil {
		return
	}
	for _, e := range s.tiers[Loaded] {
		if e.failed || !e.saved {
			return
		}
	}
	c.forget(name, s)
}

// Drop removes a script that the server would not take.
func (c *Cache) Drop(name keyspace.Name, digest Digest) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.remove(c.scriptsOf(name), digest)
}

// NotSaved notes that the namespace's record did not take a script. The first use
// after the next Sync tries again.
func (c *Cache) NotSaved(name keyspace.Name, digest Digest) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.scriptsOf(name)
	if e, _ := s.find(digest); e != nil {
		e.failed, s.failed = true, true
	}
}

// Due reports whether the namespace's record should be read again. Only one
// caller is told so in each period.
func (c *Cache) Due(name keyspace.Name, now time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.scriptsOf(name)
	if now.Sub(s.synced) < syncEvery {
		return false
	}
	s.synced = now
	return true
}

// Sync brings the namespace in line with its record's stamp.
func (c *Cache) Sync(name keyspace.Name, stamp Stamp) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.scriptsOf(name)
	lost := stamp.Born == "" || stamp.Born != s.stamp.Born
	switch {
	case stamp.Flushed != "" && stamp.Flushed != s.stamp.Flushed:
		c.empty(s)
	case lost || s.failed: // The record is filled again.
		for _, tier := range s.tiers {
			for _, e := range tier {
				e.saved = e.saved && !e.failed && !lost
				e.failed = false
			}
		}
	}
	s.stamp, s.failed = stamp, false
}
