package gateway

import (
	"bytes"
	"hash/maphash"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/shield"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/redis/hashslot"
	"github.com/sublet/sublet/internal/redis/resp"
)

// scanRounds is how many steps of the backend's SCAN one client's SCAN may take
// in search of its COUNT.
const scanRounds = 100

func (s *session) scan(spec *command.Spec, args [][]byte) bool {
	if refusal := s.parse(spec, args, s.db); refusal != "" {
		return s.refuse(spec, refusal)
	}
	r := &s.w.request
	if !s.routePass(r.Size(s.scope()) > largeRequest) {
		return false
	}
	n, options := resp.Elements(r.Append(nil, s.scope()))
	_, options = resp.Cut(options)
	_, options = resp.Cut(options)
	var names []byte
	count, wanted, rounds := 0, r.Count, 0
	p := &pass{options: func(*place) (int, []byte) { return n - 2, options }}
	s.narrow(p)
	p.resume(s.ns, args[1])
	p.visit = func(_ *place, keys []found) bool {
		for _, f := range keys {
			names = resp.AppendBulk(names, f.key)
		}
		p.kept, count, rounds = cap(names), count+len(keys), rounds+1
		return count < wanted && rounds < scanRounds
	}
	p.end = func(out []byte) []byte {
		return append(resp.AppendArray(resp.AppendBulk(resp.AppendArray(out, 2), p.clientCursor(s.ns)), count), names...)
	}
	s.walk(p)
	return true
}

// passOverDatabase returns a pass that finds at least the keys of the current database.
func (s *session) passOverDatabase() *pass {
	db := s.db
	return s.newPass(func(at *place) string {
		if at.space.Layout == keyspace.PinnedTenants && at.space.Tenant == "" {
			return at.space.Everything()
		}
		return at.scope[db].Join("*")
	})
}

// distinct gives each key that a pass finds in the current database to add once:
// SCAN repeats keys when the backend resizes its table.
func (s *session) distinct(p *pass, add func(key []byte) (kept int), end func(out []byte, count int) []byte) {
	db, seen := s.db, map[[2]uint64]struct{}{}
	seed1, seed2 := maphash.MakeSeed(), maphash.MakeSeed()
	p.visit = func(_ *place, keys []found) bool {
		for _, f := range keys {
			digest := [2]uint64{maphash.Bytes(seed1, f.key), maphash.Bytes(seed2, f.key)}
			if _, again := seen[digest]; f.db == db && !again {
				seen[digest] = struct{}{}
				p.kept += 24 + add(f.key)
			}
		}
		return !s.gone
	}
	p.end = func(out []byte) []byte { return end(out, len(seen)) }
	s.walk(p)
}

func (s *session) keys(spec *command.Spec, args [][]byte) bool {
	if refusal := s.parse(spec, args, s.db); refusal != "" {
		return s.refuse(spec, refusal)
	}
	pattern := s.scope()[s.db].Join(string(s.w.request.Args[1]))
	if !s.routePass(len(pattern) > largeRequest) {
		return false
	}
	var names []byte
	p := s.newPass(func(*place) string { return pattern })
	s.narrow(p)
	s.distinct(p,
		func(key []byte) int {
			names = resp.AppendBulk(names, key)
			return len(key) + resp.BulkOverhead
		},
		func(out []byte, count int) []byte { return append(resp.AppendArray(out, count), names...) })
	return true
}

func (s *session) dbSize(*command.Spec, [][]byte) bool {
	if !s.routePass(false) {
		return false
	}
	s.distinct(s.passOverDatabase(),
		func([]byte) int { return 0 },
		func(out []byte, count int) []byte { return resp.AppendInt(out, int64(count)) })
	return true
}

func (s *session) refusePooled(spec *command.Spec) bool {
	return s.refuse(spec, "NOPERM "+spec.Title()+" would span this app's tenants: log in as the tenant")
}

// randomKey starts at a random cursor. If no key lies after it, one may still
// lie before it, so a second pass starts from the beginning.
func (s *session) randomKey(spec *command.Spec, _ [][]byte) bool {
	if s.ns.rules.Pooled {
		return s.refusePooled(spec)
	}
	if !s.routePass(false) {
		return false
	}
	var reply []byte
	p, wrapped := s.passOverDatabase(), false
	p.visit = func(_ *place, keys []found) bool {
		if len(keys) > 0 {
			reply = resp.AppendBulk(nil, keys[rand.IntN(len(keys))].key)
		}
		return reply == nil
	}
	p.end = func(out []byte) []byte {
		switch {
		case reply != nil:
			return reply
		case wrapped:
			return s.proto.AppendNull(out)
		}
		wrapped, p.done, p.position = true, false, position{cursor: "0"}
		s.walk(p)
		return nil
	}
	p.cursor = strconv.FormatUint(uint64(rand.Uint32()), 10)
	if p.slot < 0 {
		nodes := s.ns.marksAt(s.ns.home)
		p.node = nodes[rand.IntN(len(nodes))]
	}
	s.walk(p)
	return true
}

func (s *session) flush(spec *command.Spec, args [][]byte) bool {
	switch {
	case s.ns.rules.Pooled:
		return s.refusePooled(spec)
	case !isFlushMode(args[1:]):
		s.fail(errSyntax)
		return true
	case !s.routePass(false):
		return false
	}
	p, all, current := s.passOverDatabase(), spec.Name == "flushall", s.db
	if all {
		p = s.newPass(func(at *place) string { return at.space.Everything() })
	}
	p.visit = func(at *place, keys []found) bool {
		s.unlink(p, at, slices.DeleteFunc(keys, func(f found) bool { return !all && f.db != current }))
		return true
	}
	p.end = func([]byte) []byte { // The answer waits for the last UNLINK.
		s.held, s.aim = true, s.ns.home.aimAt(upstream.Keyless)
		s.ask(resp.AppendCommand(nil, "PING"), 1, func([]byte) []byte {
			s.invalidateAll()
			s.held = false
			if p.failure != nil {
				return p.failure
			}
			return []byte(replyOK)
		})
		return nil
	}
	if len(s.ns.policy.Shield()) == 0 {
		s.walk(p)
		return true
	}
	s.held, s.aim = true, s.ns.home.aimAt(upstream.Script)
	s.ask(shield.CancelAll(s.ns.home.space), 1, func(frame []byte) []byte {
		s.held = false
		if resp.IsError(frame) {
			return frame
		}
		s.walk(p)
		return nil
	})
	return true
}

func (s *session) unlink(p *pass, at *place, keys []found) {
	bySlot := map[int][][]byte{}
	for _, f := range keys {
		slot := 0
		if at.cluster() {
			slot = hashslot.Of(f.stored)
		}
		bySlot[slot] = append(bySlot[slot], f.stored)
	}
	for slot, stored := range bySlot {
		s.aim = upstream.Route{Pools: at.PoolSet, Slot: slot, Traits: upstream.Apart | upstream.Fragile | upstream.Sole}
		s.ask(resp.AppendCommand(nil, append([][]byte{[]byte("UNLINK")}, stored...)...), 1, func(frame []byte) []byte {
			if resp.IsError(frame) {
				p.failure = bytes.Clone(frame)
			}
			return nil
		})
	}
}
