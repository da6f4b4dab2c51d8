package gateway

import (
	"math"

	"github.com/sublet/sublet/internal/cacheentry"
	"github.com/sublet/sublet/internal/gateway/readcache"
	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/redis/resp"
)

// This file decides which reads go by way of the read cache. That is another connection, and a session
// changes connection only when it is owed nothing. So the cache is for runs of reads with nothing else among them.

const (
	// hopefulReads is how many of each 256 reads without a hit go to the cache whatever their key. Hits may
	// be behind them, and it costs less to keep to one connection.
	hopefulReads = 16
	// mixingPause times the reads that make a key hot is how many it takes for a session to seem to send only reads.
	mixingPause = 8
	// hitsPerLoad is how many hits weigh as much as one command, since they take only the thread's time.
	hitsPerLoad = 8
	// These bound a run of GETs that share one pending entry.
	maxRun, maxRunBytes = 64, 32 << 10
)

// A cacheUse is how a session has fared with the read cache.
type cacheUse struct {
	// mixing counts down the reads after one that had another command behind it, which the cache would have delayed.
	mixing uint8
	misses uint8 // reads since its last hit; it wraps
}

func isFastReadKey(key []byte) bool {
	_, ok := cacheentry.ParseFastRead(key)
	return ok
}

// useCache picks the read cache as the command's connection, if that is allowed and likely to pay.
func (c *call) useCache() bool {
	c.cached = c.suitsCache() && c.s.backend.useFront()
	if !c.cached {
		c.s.thread.cache.NoteBypass()
	}
	return c.cached
}

func (c *call) suitsCache() bool {
	s, cache := c.s, c.s.thread.cache
	owed := s.out.pending.Len() > 0
	switch {
	case !cache.On():
		return false
	case !c.handler.cached || c.Split || len(c.args) >= manyArguments || c.size > largeRequest:
		if last := s.client.lastCommand; owed && s.thread.gateway.handlers.of(last).cached {
			s.cacheUse.mixing = uint8(min(mixingPause*(s.thread.snapshot.readCache.MinReads-1), math.MaxUint8))
		}
		return false
	case s.backend.dedicated != nil || s.isOperator:
		return false
	case s.cacheUse.mixing > 0:
		s.cacheUse.mixing--
		return false
	}
	if cache.Sampled() {
		c.noteRead()
	}
	if cache.Empty() || cache.Resting() {
		return false
	}
	s.cacheUse.misses++
	return owed || c.mayStartRun()
}

// mayStartRun reports whether this read, and those behind it, should go to the cache.
func (c *call) mayStartRun() bool {
	s, cache := c.s, c.s.thread.cache
	if !cache.Serves(&s.ns.appCounters.ReadCacheHits) {
		return false
	}
	if s.cacheUse.misses > hopefulReads && !cache.Has(c.pool(), c.storedKey(c.args[1])) {
		return false
	}
	return cache.Eager() || s.backend.current.Fronted() || c.onlyReadsBehind() // One that has sent only reads is trusted to go on so.
}

func (c *call) onlyReadsBehind() bool {
	var parser resp.Parser
	var space [4][]byte
	args := space[:]
	for rest := c.behind; len(rest) > 0; {
		var size int
		args, size, _ = parser.Next(rest, resp.LoggedIn(), args)
		if size == 0 {
			break
		}
		if len(args) == 0 || (!resp.IsKeyword(args[0], "get") && !resp.IsKeyword(args[0], "mget")) {
			return false
		}
		rest = rest[size:]
	}
	return true
}

func (c *call) noteRead() {
	ns, pool := c.s.ns, c.pool()
	for _, key := range c.args[1:] {
		if isFastReadKey(key) {
			continue
		}
		tenant, _ := ns.locations.Cut(key)
		if tenant == nil {
			tenant = []byte(ns.name.Tenant)
		}
		c.s.thread.cache.Note(pool, readcache.Owner{Hits: &ns.appCounters.ReadCacheHits, Tenant: tenant}, c.storedKey(key))
	}
}

func (c *call) pool() *upstream.Pool { return c.At.Pools.PoolOf(c.Slot) }

// storedKey is stored, in the thread's scratch space.
func (c *call) storedKey(key []byte) []byte {
	t := c.s.thread
	return t.keep(c.scope().In(c.db).Append(t.scratch, key))
}

// sendCached is sendTimed for a read that goes to the cache. A hit takes none of the backend's time.
func (c *call) sendCached() outcome {
	s, t := c.s, c.s.thread
	c.noteQuick()
	t.cache.TookHit()
	c.forward()
	hit, ok := t.cache.TookHit()
	if !ok || s.state == closed {
		t.times.charge(c.counters, c.shard.node.Info().Mean(c.spec))
		return done
	}
	s.cacheUse.misses = 0
	t.cacheHits++
	if p := s.out.pending.Back(); t.cacheHits%hitsPerLoad != 0 {
		p.weigh(-p.load)
	}
	if len(c.behind) > 0 && c.spec.Is(command.Lookup) && s.ns.direct != nil && !s.ns.paced && !c.translated() && !s.out.muted && s.replyMode == repliesOn {
		c.takeRun(hit)
	}
	return done
}

// takeRun takes in the GETs behind a GET that is a hit, for as long as they are hits too and have the
// same owner. Most stages would decide for them as they just did, so they pass only those that look at the key.
func (c *call) takeRun(hit readcache.Hit) {
	if c.s.tap() != nil { // Each must be shown.
		return
	}
	var parser resp.Parser
	var space [2][]byte
	p, counters, first := c.s.out.pending.Back(), c.counters, c.args[1]
	limited, bytes := c.shard.limits.Limited(), 0
	for p.replies < maxRun && bytes < maxRunBytes {
		args, size, _ := parser.Next(c.behind, resp.LoggedIn(), space[:])
		if size == 0 || len(args) != 2 || !c.spec.IsCalledBy(args[0]) {
			break
		}
		c.args[1] = args[1]
		if c.authorizeNames() != "" || c.counters != counters || c.request.Unmatched != nil {
			break
		}
		reply := hit.Extend(c.storedKey(args[1]))
		if reply == 0 {
			break
		}
		bytes += reply
		p.replies++
		c.length, c.behind = c.length+size, c.behind[size:]
		if limited {
			c.noteUse()
		}
		c.sample(true)
	}
	c.args[1] = first
	c.request.Unmatched = nil
	c.authorizeNames()
	p.weigh((p.replies + bytes>>10) / hitsPerLoad)
	counters.Commands.Add(uint64(p.replies - 1))
	c.s.ns.tally(c.spec).Count.Add(uint64(p.replies - 1))
}

// ReplyRun is for the read cache.
func (o *output) ReplyRun(frames [][]byte) {
	if o.s.state == closed {
		return
	}
	p, last := o.pending.Front(), len(frames)-1
	for _, frame := range frames[:last] {
		p.got += len(frame)
		o.write(frame)
	}
	p.counters.Hits.Add(uint64(last))
	p.counters.BytesOut.Add(uint64(p.got))
	p.replies -= last
	o.Reply(frames[last], true)
}
