package gateway

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/sublet/sublet/internal/gateway/keyscan"
	"github.com/sublet/sublet/internal/gateway/routing"
	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/rewrite"
	"github.com/sublet/sublet/internal/redis/resp"
)

const (
	// hangUpPatience is how long a pass goes on for a client that has closed its side of the connection, and may still read.
	hangUpPatience = time.Second
	errHungUp      = "ERR the gateway has stopped looking for keys, because the client has closed its side of the connection"
)

// A keyPass walks a namespace's keys for one command, in steps short enough that other clients' commands
// run between them. It takes them from the index of names if it can, and otherwise from where package keyscan says.
type keyPass struct {
	*keyscan.Scan

	s         *session
	command   *timedCommand // nil if its time is not for the slow log
	locations []*routing.Location
	slot      int
	walk      *indexWalk // nil if it scans the backend
	began     time.Duration
	// writes means that it goes on if the client leaves.
	writes bool
	// options returns the arguments after the cursor, framed, and how many they are.
	options func(at *routing.Location) (count int, framed []byte)
	// sift, if set, drops the keys of one step that the backend's pattern should not have matched.
	sift func(at *routing.Location, keys []foundKey) []foundKey
	// visit gets the keys of one step. It reports whether to go on.
	visit func(at *routing.Location, keys []foundKey) bool
	// others, if set, gets the names that are not the namespace's keys.
	others func(stored []byte)
	// end returns the reply, or nil if it has sent more.
	end func() []byte
	// failed returns the reply in the place of an error that has ended the pass.
	failed onReply

	kept    int    // bytes that visit holds on to
	failure []byte // from a command that visit sent
}

type foundKey struct {
	db          int
	key, stored []byte
	ttl         int64 // in milliseconds or -1, if the index gave the key
}

// passOverAll returns a pass over all of a namespace's locations.
func passOverAll(s *session) *keyPass {
	locations := &s.ns.locations
	if len(locations.All) > 1 || locations.Home.Space.Wide() {
		return newKeyPass(s, locations.All, keyscan.AnySlot)
	}
	return newKeyPass(s, locations.All, locations.Home.Slot)
}

// passOverOne returns a pass over the keys that a location has in a slot, unless it spreads them.
func passOverOne(s *session, at *routing.Location, slot int) *keyPass {
	if at.Spread() || !at.Cluster {
		slot = keyscan.AnySlot
	}
	return newKeyPass(s, []*routing.Location{at}, slot)
}

func newKeyPass(s *session, locations []*routing.Location, slot int) *keyPass {
	backends := make([]keyscan.Backend, len(locations))
	for i, at := range locations {
		backends[i] = scanBackend{at}
	}
	p := &keyPass{Scan: keyscan.New(backends, slot, s.ns.moves), s: s, locations: locations, slot: slot, began: s.thread.now, failed: passOn}
	// A pass that gathers names for a script or a transaction is not that command's own time.
	if c := &s.thread.call; c.s == s && !c.forwarded && !s.isOperator {
		p.command = c.newTimedCommand()
	}
	return p
}

// match has the pass look for a pattern, which depends on the location.
func (p *keyPass) match(pattern func(at *routing.Location) string) *keyPass {
	p.options = func(at *routing.Location) (int, []byte) { return matchOptions(pattern(at)) }
	return p
}

func matchOptions(pattern string) (count int, framed []byte) {
	return resp.Elements(resp.AppendCommand(nil, "MATCH", pattern, "COUNT", rewrite.ScanStep))
}

// mayBeginPass picks the connection for a pass, and reports false if that must wait.
// The index has only the writes that have been answered.
func (b *backendConns) mayBeginPass(dedicated bool) bool {
	return b.s.out.pending.Len() == 0 && b.use(dedicated)
}

// step takes the next step, when it is the session's turn.
func (p *keyPass) step() {
	s := p.s
	s.suspend(waitCommand)
	s.ns.scanSteps.Take(s, func() bool {
		if s.state == closed {
			return false
		}
		if p.walk != nil && p.ask() {
			return true
		}
		if p.walk != nil && p.walk.otherwise != nil {
			s.thread.loop.Post(func() { p.takeAside(p.walk.otherwise) })
			return true
		}
		p.walk = nil
		server, index, cursor := p.Next()
		at, pool := p.locations[index], server.(scanServer).Pool
		if at.Stopped != "" {
			p.failure = resp.AppendError(nil, at.Stopped)
		}
		count, options := p.options(at)
		request := append(resp.AppendBulk(resp.AppendBulk(resp.AppendArray(nil, 2+count), "SCAN"), cursor), options...)
		s.backend.use(false)
		p.timeStep(pool.Node(), len(request), 0, func() {
			s.backend.sendAndWait(pool.Route(upstream.Keyless), request, func(frame []byte) []byte {
				s.ns.scanSteps.End(s)
				s.memory.stored -= p.kept
				return p.takePage(at, pool, frame)
			})
		})
		return true
	})
}

func (p *keyPass) takePage(at *routing.Location, pool *upstream.Pool, frame []byte) []byte {
	if p.failure != nil {
		return p.failed(p.failure)
	}
	if resp.IsError(frame) && bytes.Contains(frame, []byte("cursor")) && p.Refused() {
		return p.goOn(true)
	}
	if resp.IsError(frame) {
		return p.failed(frame)
	}
	_, page := resp.Elements(frame)
	cursor, page, _ := resp.CutBulk(page)
	keys := p.ownKeys(at, page)
	if p.sift != nil {
		keys = p.sift(at, keys)
	}
	if p.failure != nil {
		return p.failed(p.failure)
	}
	more := p.visit(at, keys)
	question := p.Advance(string(cursor))
	if question == nil {
		return p.goOn(more)
	}
	p.s.backend.sendAndWait(pool.Route(upstream.Keyless|upstream.Probe), question, func(frame []byte) []byte {
		if failure := p.Answer(frame); failure != nil {
			return p.failed(failure)
		}
		return p.goOn(more)
	})
	return nil
}

// ownKeys returns the namespace's keys in a list of stored names, without those of disabled tenants.
func (p *keyPass) ownKeys(at *routing.Location, list []byte) []foundKey {
	n, names := resp.Elements(list)
	keys := make([]foundKey, 0, n)
	for range n {
		var stored []byte
		stored, names, _ = resp.CutBulk(names)
		if f, ok := p.own(at, stored); ok {
			keys = append(keys, f)
		} else if p.others != nil {
			p.others(stored)
		}
	}
	return keys
}

func (p *keyPass) own(at *routing.Location, stored []byte) (foundKey, bool) {
	db, key, ok := p.s.ns.locations.Find(at, stored)
	return foundKey{db: db, key: key, stored: stored}, ok && !p.s.ns.isShut(key)
}

// done reports whether the pass has been everywhere.
func (p *keyPass) done() bool {
	if p.walk != nil {
		return p.walk.done()
	}
	return p.Done()
}

// restart goes back to the beginning.
func (p *keyPass) restart() {
	p.Restart()
	if p.walk != nil {
		p.walk.From = p.walk.Range.First
	}
}

// abandoned reports whether nobody is likely to read the reply.
func (p *keyPass) abandoned() bool {
	s := p.s
	return !p.writes && (s.out.gone || (s.in.ended && s.thread.now-p.began >= hangUpPatience))
}

func (p *keyPass) goOn(more bool) []byte {
	if p.done() || !more {
		return p.end()
	}
	if p.abandoned() {
		return resp.AppendError(nil, errHungUp)
	}
	p.s.memory.stored += p.kept
	p.step()
	return nil
}

// afterReplies waits for the commands that the pass has sent. Then next gives the reply, or sends more.
func (p *keyPass) afterReplies(next func() []byte) []byte {
	route := p.s.ns.locations.Home.Route(upstream.Keyless)
	p.s.backend.sendAndWait(route, resp.AppendCommand(nil, "PING"), func([]byte) []byte { return next() })
	return nil
}

// scanBackend and scanServer are a location and a pool as package keyscan sees them.
type (
	scanBackend struct{ *routing.Location }
	scanServer  struct {
		*upstream.Pool

		set *upstream.PoolSet
	}
)

func (b scanBackend) Clustered() bool { return b.Cluster }

func (b scanBackend) Owner(slot int) keyscan.Server { return scanServer{b.Pools.PoolOf(slot), b.Pools} }

func (b scanBackend) Primaries() (servers []keyscan.Server) {
	for _, pool := range b.Pools.All() {
		servers = append(servers, scanServer{pool, b.Pools})
	}
	return servers
}

func (b scanBackend) Shape() uint32 {
	return crc32.ChecksumIEEE(fmt.Append(nil, b.Pools.Shape().Primaries)) | 1
}

func (s scanServer) ID() string { return s.Node().ID }

func (s scanServer) Redirect(address string) keyscan.Server {
	if next := s.set.Redirect(s.Pool, address); next != nil {
		return scanServer{next, s.set}
	}
	return nil
}
