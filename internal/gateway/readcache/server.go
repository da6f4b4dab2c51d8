package readcache

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"strconv"
	"time"

	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/redis/resp"
)

const (
	// refusedFor is how long a server without tracking is not asked again.
	refusedFor = 10 * time.Minute
	// markerLife is in milliseconds. All values go with the marker.
	markerLife = "60000"
)

// A server is the entries of one server, and the connection on which it keeps them true.
type server struct {
	cache   *Cache
	pool    *upstream.Pool
	cluster bool
	conn    *upstream.Conn // nil once it is closed
	fault   upstream.Fault
	// reopenAt is set once it is closed.
	reopenAt time.Duration
	entries  map[string]*entry
	names    int64

	info *upstream.ServerInfo // from which the next two follow
	// nameLimit is 0 for a server without maxmemory, whose own tracking-table-max-keys is bound enough.
	nameLimit  int64
	touchEvery time.Duration

	fills     int
	fillBytes int64
	// marker is the barrier of a server that is not a Cluster's, or nil if there is none now.
	marker   []byte
	failures int // of barriers
	// The slots that have a barrier in this turn of the loop.
	turn      uint64
	confirmed map[int]struct{}
	lastSlot  int

	reads
}

func openServer(c *Cache, pool *upstream.Pool) *server {
	s := &server{cache: c, pool: pool, cluster: pool.Route(0).Pools.Shape().Cluster, entries: map[string]*entry{}, confirmed: map[int]struct{}{}, lastSlot: -1}
	s.observe()
	s.conn = pool.Take(resp.RESP3, s)
	s.conn.Lead()
	s.require(func(id []byte) { s.startTracking(resp.Integer(id)) }, "CLIENT", "ID")
	return s
}

// startTracking first makes sure that the server has REDIRECT. Redis Enterprise lacks it, and is a proxy
// in front of shards: the reply to a barrier, from one of them, says nothing of the others' invalidations.
func (s *server) startTracking(id int64) {
	s.require(func([]byte) {}, "CLIENT", "TRACKING", "ON", "REDIRECT", strconv.FormatInt(id, 10))
	s.require(func([]byte) {}, "CLIENT", "TRACKING", "OFF")
	s.require(func([]byte) {
		s.pool.SetFront(resp.RESP2, &front{s, resp.RESP2})
		s.pool.SetFront(resp.RESP3, &front{s, resp.RESP3})
	}, "CLIENT", "TRACKING", "ON", "OPTIN")
}

// require is ask for a command without which the server gets no cache.
func (s *server) require(then func(frame []byte), words ...string) {
	s.ask(func(frame []byte) {
		if resp.IsError(frame) {
			s.refused(frame)
			return
		}
		then(frame)
	}, words...)
}

// refused closes the connection to a server that will not track.
func (s *server) refused(frame []byte) {
	if bytes.HasPrefix(frame, []byte("-BUSY")) || bytes.HasPrefix(frame, []byte("-LOADING")) {
		s.close(reopenAfter)
		return
	}
	s.cache.explain(s.pool, "the backend refuses CLIENT TRACKING")
	s.close(refusedFor)
}

// close drops all entries, and fails the reads that are not answered.
func (s *server) close(rest time.Duration) {
	s.conn.Close()
	s.conn, s.reopenAt = nil, s.cache.now+rest
	s.pool.SetFront(resp.RESP2, nil)
	s.pool.SetFront(resp.RESP3, nil)
	for _, e := range s.entries {
		e.dropValue()
		e.setAside(0)
		s.cache.remove(e)
	}
	queue := s.queue
	s.reads = reads{}
	for ; queue.Len() > 0; queue.Pop() {
		for r := queue.Front(); r.receiver != nil && r.replies > 0; r.replies-- {
			r.receiver.Unanswered(cmp.Or(s.fault, upstream.Broken))
		}
	}
}

// rested reports whether it is closed, and may be opened anew.
func (s *server) rested() bool { return s.conn == nil && s.cache.now >= s.reopenAt }

// Holder is for the connection. There is only one for each server, so it takes from no share.
func (s *server) Holder() keyspace.Name { return keyspace.Name{} }

// Unanswered is for the connection, which calls Lost next.
func (s *server) Unanswered(fault upstream.Fault) { s.fault = fault }

// Lost is for the connection.
func (s *server) Lost() {
	if s.cache.Eager() {
		s.close(time.Nanosecond) // Until the next tick.
		return
	}
	s.close(reopenAfter)
}

// Pushed is for the connection. A null in place of the names means that the server was flushed.
func (s *server) Pushed(frame []byte) bool {
	_, values := resp.Elements(frame)
	kind, list, _ := resp.CutBulk(values)
	if string(kind) != "invalidate" {
		return true
	}
	if resp.IsNull(list) {
		for _, e := range s.entries {
			e.invalidate()
		}
	}
	for n, names := resp.Elements(list); n > 0; n-- {
		var key []byte
		key, names, _ = resp.CutBulk(names)
		if e := s.entries[string(key)]; e != nil {
			e.invalidate()
		}
	}
	return true
}

func (e *entry) invalidate() {
	e.dropValue()
	e.setTracked(false)
}

// confirm sends a barrier for a slot's entries, unless one will leave with this turn's writes anyway.
//
// It also finds the changes that tracking does not announce. A Cluster refuses its key once the slot
// begins to move. On any other server it reads a marker, which SWAPDB takes away with the rest.
func (s *server) confirm(slot int) {
	if turn := s.cache.loop.Turn(); turn != s.turn {
		s.turn = turn
		s.cache.payoff.noteBarrier(turn)
		s.forgetBarriers()
	}
	if slot == s.lastSlot {
		return
	}
	s.lastSlot = slot
	barrier := s.marker
	if s.cluster {
		if _, sent := s.confirmed[slot]; sent {
			return
		}
		s.confirmed[slot] = struct{}{}
		barrier = resp.AppendCommand(nil, "EXISTS", keyspace.Anchor(slot))
	}
	*s.queue.Push() = read{replies: 1, barrier: true, slot: slot}
	s.conn.SendOne(s, barrier)
}

func (s *server) forgetBarriers() {
	s.lastSlot = -1
	clear(s.confirmed)
}

// passBarrier takes a barrier's reply.
func (s *server) passBarrier(slot int, frame []byte) {
	if s.conn.FailIfOutdated() || (!resp.IsError(frame) && !resp.IsNull(frame)) {
		return
	}
	s.failures++
	s.marker = nil
	for _, e := range s.entries {
		if e.slot == slot {
			e.dropValue()
		}
	}
}

// setMarker stores a marker that no database has had. If that fails, so does the next barrier.
func (s *server) setMarker() {
	name := keyspace.Record("readcache", rand.Text())
	s.ask(func(frame []byte) {
		if resp.IsError(frame) {
			s.cache.explain(s.pool, "the backend takes no new key, and the cache needs one")
		}
	}, "SET", name, "1", "PX", markerLife)
	s.marker = resp.AppendCommand(nil, "GET", name)
	s.forgetBarriers()
}

// ask sends a command of the cache's own.
func (s *server) ask(then func(frame []byte), words ...string) {
	*s.queue.Push() = read{replies: 1, then: then}
	s.conn.SendOne(s, resp.AppendCommand(nil, words...))
}
