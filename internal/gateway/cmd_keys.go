package gateway

import (
	"bytes"
	"hash/maphash"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/sublet/sublet/internal/gateway/routing"
	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/namespace/shield"
	"github.com/sublet/sublet/internal/redis/hashslot"
	"github.com/sublet/sublet/internal/redis/resp"
)

// scanRounds is how many steps of the backend's SCAN one client's SCAN may take
// in search of its COUNT.
const scanRounds = 100

// maxScanPage is how many bytes of names a page may grow to in search of a cursor that every client can hold.
const maxScanPage = 16 << 20

func cmdScan(c *call) outcome {
	s := c.s
	if !s.backend.mayBeginPass(c.size > largeRequest) {
		return s.suspend(waitReplies)
	}
	var names []byte
	count, wanted, rounds := 0, c.request.Count, 0
	marked := func() bool { return s.ns.direct == nil || s.ns.moves > 0 }
	p := c.passForPattern(func(at *routing.Location) (int, []byte) {
		n, options := resp.Elements(c.request.Append(nil, at.Keys))
		_, options = resp.Cut(options)
		_, options = resp.Cut(options)
		return n - 2, options
	})
	cursor := string(c.args[1])
	if kind, ok := c.scanType(); ok && p.indexed(c.request.Pattern()).walk != nil {
		p.walk.Type = kind
	}
	if p.resumeWalk(cursor) {
		cursor = "0"
	}
	p.Resume(cursor, marked())
	p.visit = func(_ *routing.Location, keys []foundKey) bool {
		for _, f := range keys {
			names = resp.AppendBulk(names, f.key)
		}
		p.kept = cap(names)
		count += len(keys)
		rounds++
		return count < wanted && rounds < scanRounds
	}
	p.end = func() []byte {
		cursor, fits := p.Cursor(marked())
		if p.walk != nil {
			cursor, fits = p.walk.cursor(), true
		}
		if !fits && len(names) < maxScanPage && !s.out.gone {
			return p.goOn(true)
		}
		return append(resp.AppendArray(resp.AppendBulk(resp.AppendArray(nil, 2), cursor), count), names...)
	}
	p.step()
	return done
}

// scanType returns the type that a SCAN asks for, if any. It reports false if only the backend can judge the options.
func (c *call) scanType() (kind string, ok bool) {
	if c.request.Unknown != nil {
		return "", false
	}
	for option := range slices.Chunk(c.request.Args[2:], 2) {
		switch {
		case resp.IsKeyword(option[0], "count"):
			if n, _ := resp.ParseInt(option[1]); n < 1 {
				return "", false
			}
		case resp.IsKeyword(option[0], "type"):
			kind = strings.ToLower(quote(option[1], 16))
			if len(kind) != len(option[1]) || !slices.Contains([]string{"string", "list", "set", "zset", "hash", "stream"}, kind) {
				return "", false
			}
		case !resp.IsKeyword(option[0], "match"):
			return "", false
		}
	}
	return kind, true
}

// passOverDatabase returns a pass that finds at least the keys of the current database.
func passOverDatabase(s *session) *keyPass {
	db := s.db
	return passOverAll(s).indexed(nil).match(func(at *routing.Location) string {
		if at.Space.Layout == keyspace.PinnedTenants && at.Space.Tenant == "" {
			return at.Space.Everything()
		}
		return at.Keys.In(db).Join("*")
	})
}

// seenBytes is about what seenKeys holds for each.
const seenBytes = 24

// seenKeys tells a key that comes again: SCAN repeats keys when the backend resizes its table.
type seenKeys struct {
	seeds   [2]maphash.Seed
	digests map[[2]uint64]struct{}
}

func newSeenKeys() seenKeys {
	return seenKeys{[2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}, map[[2]uint64]struct{}{}}
}

// add reports whether a key is new.
func (k seenKeys) add(key []byte) bool {
	before := len(k.digests)
	k.digests[[2]uint64{maphash.Bytes(k.seeds[0], key), maphash.Bytes(k.seeds[1], key)}] = struct{}{}
	return len(k.digests) > before
}

// distinct runs the pass, and gives each key that it finds in the current database to add once.
func (p *keyPass) distinct(add func(key []byte) (kept int), end func(count int) []byte) outcome {
	db, seen := p.s.db, newSeenKeys()
	p.visit = func(_ *routing.Location, keys []foundKey) bool {
		for _, f := range keys {
			if f.db == db && seen.add(f.key) {
				p.kept += seenBytes + add(f.key)
			}
		}
		return true
	}
	p.end = func() []byte { return end(len(seen.digests)) }
	p.step()
	return done
}

func cmdKeys(c *call) outcome {
	s := c.s
	if !s.backend.mayBeginPass(c.size > largeRequest) {
		return s.suspend(waitReplies)
	}
	var names []byte
	p := c.passForPattern(func(at *routing.Location) (int, []byte) {
		return matchOptions(at.Keys.In(c.db).Join(string(c.request.Pattern())))
	}).indexed(c.request.Pattern())
	return p.distinct(
		func(key []byte) int {
			names = resp.AppendBulk(names, key)
			return len(key) + resp.BulkOverhead
		},
		func(count int) []byte { return append(resp.AppendArray(nil, count), names...) })
}

func cmdDBSize(c *call) outcome {
	if !c.s.backend.mayBeginPass(false) {
		return c.s.suspend(waitReplies)
	}
	return passOverDatabase(c.s).distinct(
		func([]byte) int { return 0 },
		func(count int) []byte { return resp.AppendInt(nil, int64(count)) })
}

func (c *call) refusePooled() outcome {
	text := "NOPERM " + c.spec.Title() + " would span this app's tenants: log in as the tenant"
	if settings.CheckSpan(c.spec.Name) == nil {
		text += ", or list it in tenants.span"
	}
	return c.refuse(text)
}

// cmdRandomKey starts at a random cursor. If no key lies after it, one may still
// lie before it, so a second pass starts from the beginning.
func cmdRandomKey(c *call) outcome {
	s := c.s
	if s.ns.rules.Pooled {
		return c.refusePooled()
	}
	if !s.backend.mayBeginPass(false) {
		return s.suspend(waitReplies)
	}
	var reply []byte
	p, wrapped := passOverDatabase(s), false
	p.visit = func(_ *routing.Location, keys []foundKey) bool {
		if len(keys) > 0 {
			reply = resp.AppendBulk(nil, keys[rand.IntN(len(keys))].key)
		}
		return reply == nil
	}
	p.end = func() []byte {
		switch {
		case reply != nil:
			return reply
		case wrapped:
			return s.proto.AppendNull(nil)
		}
		wrapped = true
		p.restart()
		p.step()
		return nil
	}
	p.StartAnywhere()
	if p.walk != nil {
		p.walk.Anywhere = true
	}
	p.step()
	return done
}

func cmdFlush(c *call) outcome {
	s := c.s
	switch {
	case s.ns.rules.Pooled && !s.ns.rules.Spans(c.spec):
		return c.refusePooled()
	case !isFlushMode(c.args[1:]):
		return c.fail(errSyntax)
	case !s.backend.mayBeginPass(false):
		return s.suspend(waitReplies)
	}
	p, all, current := passOverDatabase(s), c.spec.Name == "flushall", s.db
	flush := c.beginFlush()
	p.writes, p.failed = true, flush.end
	if all {
		p.match(func(at *routing.Location) string { return at.Space.Everything() })
	}
	p.visit = func(at *routing.Location, keys []foundKey) bool {
		p.unlink(at, slices.DeleteFunc(keys, func(f foundKey) bool { return !all && f.db != current }), flush)
		return true
	}
	home := s.ns.locations.Home
	p.end = func() []byte {
		return p.afterReplies(func() []byte {
			s.tracking.invalidateAll()
			if p.failure != nil {
				return flush.end(p.failure)
			}
			return flush.end([]byte(replyOK))
		})
	}
	if len(s.ns.policy.Shield()) == 0 {
		p.step()
		return done
	}
	s.backend.sendAndWait(home.Route(upstream.Script), shield.CancelAll(home.Space), func(frame []byte) []byte {
		if resp.IsError(frame) {
			return flush.end(frame)
		}
		if s.ns.rules.Pooled {
			cancelTenantsLoads(s, p.step, flush.end)
		} else {
			p.step()
		}
		return nil
	})
	return done
}

func (p *keyPass) unlink(at *routing.Location, keys []foundKey, flush *flushAudit) {
	bySlot := map[int][][]byte{}
	for _, f := range keys {
		slot := 0
		if at.Cluster {
			slot = hashslot.Of(f.stored)
		}
		bySlot[slot] = append(bySlot[slot], f.stored)
	}
	for slot, stored := range bySlot {
		route := upstream.Route{Pools: at.Pools, Slot: slot, Traits: upstream.Apart | upstream.Fragile | upstream.Sole}
		request := resp.AppendCommand(nil, append([][]byte{[]byte("UNLINK")}, stored...)...)
		shard, name := p.s.ns.shardOf(at, slot), p.s.ns.name
		var then onReply = func(frame []byte) []byte {
			flush.count(frame)
			if resp.IsError(frame) {
				p.failure = bytes.Clone(frame)
			}
			if shard.limits.Naming() {
				_, words := resp.Elements(request)
				_, names := resp.Cut(words)
				shard.limits.Account(name).Changed(names)
			}
			return nil
		}
		send := func() { p.s.backend.sendInternal(route, request, 1, then) }
		expected := keysTime(shard.node.Info(), len(stored))
		if len(stored) >= manyArguments {
			p.timeStep(shard.node, len(request), expected, send)
		} else {
			p.chargeStep(expected)
			send()
		}
	}
}
