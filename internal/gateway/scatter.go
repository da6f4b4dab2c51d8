package gateway

import (
	"bytes"
	"slices"

	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/limits/admission"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/redis/hashslot"
	"github.com/sublet/sublet/internal/redis/resp"
)

// A part is the keys of a scattered command that lie in one slot.
type part struct {
	aiming

	args      [][]byte
	positions []int // of its keys among the command's
}

func (s *session) partsOf(args [][]byte, step int) (parts []*part, refusal string) {
	type slot struct {
		at   *place
		slot int
	}
	found, traits := map[slot]*part{}, s.aim.Traits|upstream.Apart
	if len(s.ns.policy.Shield()) == 0 {
		traits |= upstream.Sole
	}
	for i := 1; i+step <= len(args); i += step {
		tenant := s.ns.tenantOf(args[i])
		at := s.ns.placeFor(tenant)
		where := slot{at, at.slotOf(tenant)}
		if at.stopped != "" {
			return nil, at.stopped
		} else if at.spread() {
			s.w.name = at.scope[s.db].Append(s.w.name[:0], args[i])
			where.slot = hashslot.Of(s.w.name)
		}
		p := found[where]
		if p == nil {
			p = &part{aiming: aiming{away: at, aim: upstream.Route{Pools: at.PoolSet, Slot: where.slot, Traits: traits}}, args: args[:1:1]}
			found[where], parts = p, append(parts, p)
		}
		p.args, p.positions = append(p.args, args[i:i+step]...), append(p.positions, i/step)
	}
	return parts, ""
}

// scatter runs MGET, MSET, DEL, UNLINK, EXISTS or TOUCH as one command for each slot.
// They leave together, with no other of the session's before or behind them.
func (s *session) scatter(spec *command.Spec, args [][]byte) bool {
	step := 1
	if spec.Name == "mset" {
		step = 2
		if len(args)%2 == 0 {
			s.fail("ERR wrong number of arguments for 'mset' command")
			return true
		}
	}
	if s.pending.Len() > 0 || !s.route(s.w.request.Size(s.scope()) > largeRequest) {
		return false
	}
	parts, refusal := s.partsOf(args, step)
	if refusal != "" {
		return s.refuse(spec, refusal)
	}
	each := func(visit func(*part)) {
		for _, p := range parts {
			s.aiming = p.aiming
			s.w.request.Parse(spec, p.args, s.db)
			visit(p)
		}
	}
	if s.book().Limited() && !s.awaitReplyRoom(s.expectedReply()) {
		return false
	}
	if spec.Is(command.Grows) {
		if s.bill.costs == nil {
			s.bill.costs = map[*admission.Account]admission.Cost{}
			each(func(p *part) {
				if s.book().Limited() {
					cost, _ := s.cost(spec, p.args)
					s.bill.add(s.gate(), cost)
				}
			})
		}
		if admitted, result := s.affordAll(spec, &s.bill); !admitted {
			return result
		}
	}
	if len(s.ns.policy.Shield()) > 0 {
		each(func(*part) { s.cancelLoads(s.cancellation()) })
	}
	g := &gathering{s: s, left: len(parts), sums: spec.Name != "mset"}
	if spec.Name == "mget" {
		g.values = make([][]byte, len(args)-1)
	}
	each(func(p *part) {
		if s.book().Limited() {
			s.noteUse()
		}
		s.trackRequest()
		s.ask(s.w.request.Append(nil, s.scope()), 1, func(frame []byte) []byte { return g.take(p, frame) })
	})
	last := s.pending.Back()
	s.takeReplyRoom(last)
	last.charges, last.holds, s.charges, s.held = s.charges, true, nil, true
	return true
}

// A gathering joins the replies to a scattered command.
type gathering struct {
	s       *session
	left    int
	sums    bool
	sum     int64
	values  [][]byte
	failure []byte
}

func (g *gathering) take(p *part, frame []byte) []byte {
	g.left--
	if resp.IsError(frame) && g.failure == nil {
		g.failure = bytes.Clone(frame)
	}
	g.sum += resp.Integer(frame)
	if n, values := resp.Elements(frame); n == len(p.positions) {
		g.s.stored, values = g.s.stored+len(values), bytes.Clone(values)
		for _, position := range p.positions {
			g.values[position-1], values = resp.Cut(values)
			countLookup(g.s.pending.Front().counters, g.values[position-1])
		}
	}
	if g.left > 0 {
		return nil
	}
	values := slices.Concat(g.values...)
	g.s.stored -= len(values)
	switch {
	case g.failure != nil && bytes.Equal(g.failure, []byte(upstream.NotSent)), bytes.Equal(g.failure, []byte(upstream.Unsettled)):
		return []byte(upstream.Broken) // Other parts may have run.
	case g.failure != nil:
		return g.failure
	case g.values != nil:
		return append(resp.AppendArray(nil, len(g.values)), values...)
	case g.sums:
		return resp.AppendInt(nil, g.sum)
	}
	return []byte(replyOK)
}

// askEach holds the session, sends a command to each of some servers, and gives then
// the first error or else the first reply. It is called at once if there are none.
func (s *session) askEach(pools []*upstream.Pool, traits upstream.Traits, request func(i int) []byte, then func(frame []byte) []byte) {
	if len(pools) == 0 {
		s.answer(then([]byte(replyOK)))
		return
	}
	var reply []byte
	left := len(pools)
	s.held = true
	for i, pool := range pools {
		s.aim = pool.Route(traits | upstream.Apart | upstream.Keyless)
		s.ask(request(i), 1, func(frame []byte) []byte {
			if reply == nil || (resp.IsError(frame) && !resp.IsError(reply)) {
				reply = bytes.Clone(frame)
			}
			left--
			if left > 0 {
				return nil
			}
			s.held = false
			return then(reply)
		})
	}
}

// askAll is askEach with one command for all.
func (s *session) askAll(pools []*upstream.Pool, traits upstream.Traits, request []byte, then func(frame []byte) []byte) {
	s.askEach(pools, traits, func(int) []byte { return request }, then)
}

func poolsOf(stops []stop) []*upstream.Pool {
	pools := make([]*upstream.Pool, len(stops))
	for i, stop := range stops {
		pools[i] = stop.pool
	}
	return pools
}
