package gateway

import (
	"hash/maphash"
	"math/rand/v2"
	"strconv"

	"github.com/sublet/sublet/internal/command"
	"github.com/sublet/sublet/internal/resp"
	"github.com/sublet/sublet/internal/rewrite"
	"github.com/sublet/sublet/internal/shield"
)

// scanRounds is how many steps of the backend's SCAN one client's SCAN may take
// in search of its COUNT.
const scanRounds = 100

// A pass walks the backend's keys for one command, in steps short enough that
// other clients' commands run between them.
type pass struct {
	options []byte // the arguments after the cursor, framed
	count   int    // how many those are
	// visit gets the stored names of one step. It reports whether to go on.
	visit func(names [][]byte) bool
	// end appends the reply. The cursor is "0" if the pass is complete.
	end func(out, cursor []byte) []byte

	kept    int    // bytes that visit holds on to
	failure []byte // from a command that visit sent
}

func newPass(pattern string) *pass {
	_, options := resp.Elements(resp.AppendCommand(nil, "MATCH", pattern, "COUNT", rewrite.ScanStep))
	return &pass{options: options, count: 4}
}

// walk takes a pass's next step. The caller has routed the first.
func (s *session) walk(p *pass, cursor []byte) {
	s.held = true
	request := resp.AppendBulk(resp.AppendBulk(resp.AppendArray(nil, 2+p.count), "SCAN"), cursor)
	then := func(frame []byte) []byte {
		s.ns.endStep(s)
		s.held, s.stored = false, s.stored-p.kept
		if p.failure != nil {
			return p.failure
		}
		if resp.IsError(frame) {
			return frame
		}
		_, page := resp.Elements(frame)
		cursor, page, _ := resp.CutBulk(page)
		n, values := resp.Elements(page)
		names := make([][]byte, n)
		for i := range names {
			names[i], values, _ = resp.CutBulk(values)
		}
		if !p.visit(names) || string(cursor) == "0" {
			return p.end(nil, cursor)
		}
		s.stored += p.kept
		s.walk(p, cursor)
		return nil
	}
	s.takeStep(func() { s.ask(append(request, p.options...), 1, then) })
}

func (s *session) scan(spec *command.Spec, args [][]byte) bool {
	if refusal := s.parse(spec, args, s.db); refusal != "" {
		return s.refuse(spec, refusal)
	}
	if !s.route(s.w.request.Size(s.ns.scope) > largeRequest) {
		return false
	}
	r, prefix := &s.w.request, s.ns.scope[s.db]
	n, options := resp.Elements(r.Append(nil, s.ns.scope))
	_, options = resp.Cut(options)
	_, options = resp.Cut(options)
	var found []byte
	count, wanted, rounds := 0, r.Count, 0
	p := &pass{options: options, count: n - 2}
	p.visit = func(names [][]byte) bool {
		for _, name := range names {
			if key, ok := prefix.Strip(name); ok {
				found, count = resp.AppendBulk(found, key), count+1
			}
		}
		p.kept, rounds = cap(found), rounds+1
		return count < wanted && rounds < scanRounds
	}
	p.end = func(out, cursor []byte) []byte {
		return append(resp.AppendArray(resp.AppendBulk(resp.AppendArray(out, 2), cursor), count), found...)
	}
	s.walk(p, args[1])
	return true
}

// distinct walks the current database, and gives each key that matches pattern
// to add once: SCAN repeats keys when the backend resizes its table.
func (s *session) distinct(pattern string, add func(key []byte) (kept int), end func(out []byte, count int) []byte) bool {
	if !s.route(len(pattern) > largeRequest) {
		return false
	}
	prefix, seen := s.ns.scope[s.db], map[[2]uint64]struct{}{}
	seed1, seed2 := maphash.MakeSeed(), maphash.MakeSeed()
	p := newPass(prefix.Join(pattern))
	p.visit = func(names [][]byte) bool {
		for _, name := range names {
			digest := [2]uint64{maphash.Bytes(seed1, name), maphash.Bytes(seed2, name)}
			key, ok := prefix.Strip(name)
			if _, again := seen[digest]; ok && !again {
				seen[digest] = struct{}{}
				p.kept += 24 + add(key)
			}
		}
		return !s.gone
	}
	p.end = func(out, _ []byte) []byte { return end(out, len(seen)) }
	s.walk(p, []byte("0"))
	return true
}

func (s *session) keys(spec *command.Spec, args [][]byte) bool {
	if refusal := s.parse(spec, args, s.db); refusal != "" {
		return s.refuse(spec, refusal)
	}
	var found []byte
	return s.distinct(string(args[1]),
		func(key []byte) int {
			found = resp.AppendBulk(found, key)
			return len(key) + resp.BulkOverhead
		},
		func(out []byte, count int) []byte { return append(resp.AppendArray(out, count), found...) })
}

func (s *session) dbSize(*command.Spec, [][]byte) bool {
	return s.distinct("*",
		func([]byte) int { return 0 },
		func(out []byte, count int) []byte { return resp.AppendInt(out, int64(count)) })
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
	if !s.route(false) {
		return false
	}
	var reply []byte
	prefix, wrapped := s.ns.scope[s.db], false
	p := newPass(prefix.Join("*"))
	p.visit = func(names [][]byte) bool {
		if len(names) > 0 {
			key, _ := prefix.Strip(names[rand.IntN(len(names))])
			reply = resp.AppendBulk(nil, key)
		}
		return reply == nil
	}
	p.end = func(out, cursor []byte) []byte {
		switch {
		case reply != nil:
			return reply
		case wrapped:
			return s.proto.AppendNull(out)
		}
		wrapped = true
		s.walk(p, cursor)
		return nil
	}
	s.walk(p, strconv.AppendUint(nil, uint64(rand.Uint32()), 10))
	return true
}

func (s *session) flush(spec *command.Spec, args [][]byte) bool {
	switch {
	case s.ns.rules.Pooled:
		return s.refusePooled(spec)
	case !isFlushMode(args[1:]):
		s.fail(errSyntax)
		return true
	case !s.route(false):
		return false
	}
	if len(s.ns.policy.Shield()) > 0 {
		s.cancelLoads(shield.CancelAll(s.ns.name))
	}
	name, all, current := s.ns.name, spec.Name == "flushall", s.db
	p := newPass(s.ns.scope[current].Join("*"))
	if all {
		p = newPass(name.Everything())
	}
	p.visit = func(names [][]byte) bool {
		unlink := [][]byte{[]byte("UNLINK")}
		for _, stored := range names {
			if db, _, ok := name.Locate(stored); ok && (all || db == current) {
				unlink = append(unlink, stored)
			}
		}
		if len(unlink) > 1 {
			s.ask(resp.AppendCommand(nil, unlink...), 1, func(frame []byte) []byte {
				if resp.IsError(frame) {
					p.failure = append([]byte(nil), frame...)
				}
				return nil
			})
		}
		return true
	}
	p.end = func([]byte, []byte) []byte { // The answer waits for the last UNLINK.
		s.held = true
		s.ask(resp.AppendCommand(nil, "PING"), 1, func([]byte) []byte {
			s.invalidateOwnFlush()
			if s.held = false; p.failure != nil {
				return p.failure
			}
			return []byte(replyOK)
		})
		return nil
	}
	s.walk(p, []byte("0"))
	return true
}
