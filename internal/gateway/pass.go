package gateway

import (
	"slices"

	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/rewrite"
	"github.com/sublet/sublet/internal/redis/cluster"
	"github.com/sublet/sublet/internal/redis/resp"
)

// A pass walks a namespace's keys for one command, in steps short enough that
// other clients' commands run between them.
//
// On a Cluster it must find a key that migrates meanwhile. Where the keys are in one
// slot, it asks at the end whether that slot is going elsewhere, and goes on there.
// Where they are in many, it visits every primary, and does so twice if any slot moved.
type pass struct {
	position

	places []*place
	slot   int // that holds all the keys, or -1
	// options returns the arguments after the cursor, framed, and how many they are.
	options func(at *place) (count int, framed []byte)
	// visit gets the keys of one step. It reports whether to go on.
	visit func(at *place, keys []found) bool
	// others, if set, gets the names that are not the namespace's keys.
	others func(at *place, stored []byte)
	// end appends the reply.
	end func(out []byte) []byte

	done    bool   // it has been everywhere
	kept    int    // bytes that visit holds on to
	failure []byte // from a command that visit sent
}

type found struct {
	db          int
	key, stored []byte
}

// A position is how far a pass has got.
type position struct {
	place  int
	node   uint16 // a server's mark, or 0 to start
	cursor string // that server's own
	// again means that another round is due, and last that this is it.
	again, last bool
	shape       uint32 // the place's when the round began, or 0 if unknown
}

// newPass returns a pass over the keys that match a pattern for each place.
func (s *session) newPass(pattern func(at *place) string) *pass {
	p := &pass{places: s.ns.places, slot: -1, position: position{cursor: "0"}}
	if home := s.ns.home; !home.space.Wide() && len(p.places) == 1 {
		p.slot = home.slot
	}
	p.options = func(at *place) (int, []byte) {
		return resp.Elements(resp.AppendCommand(nil, "MATCH", pattern(at), "COUNT", rewrite.ScanStep))
	}
	return p
}

// narrow confines a pass to where the current command is aimed.
func (s *session) narrow(p *pass) {
	p.places, p.slot = []*place{s.place()}, s.aim.Slot
	if s.place().spread() || !s.place().cluster() {
		p.slot = -1
	}
}

func (p *pass) firstPool() *upstream.Pool {
	if p.slot >= 0 {
		return p.places[p.place].PoolOf(p.slot)
	}
	return p.places[p.place].All()[0]
}

// pool returns the server of the pass's position, which it resets if that is gone.
func (p *pass) pool(ns *namespace) *upstream.Pool {
	at := p.places[p.place]
	if i := slices.Index(ns.marksAt(at), p.node); i >= 0 {
		return at.All()[i]
	}
	if p.node != 0 || p.cursor == "" {
		p.position = position{place: p.place, cursor: "0"}
	}
	first := p.firstPool()
	p.node, p.shape = ns.markOf(at, first), shapeOf(at)
	return first
}

// routePass is route for the first step of a pass. A node answers SCAN even while it refuses the writes before that.
func (s *session) routePass(alone bool) bool { return !s.mayBeResending() && s.route(alone) }

// walk takes a pass's next step. The caller has routed the first.
func (s *session) walk(p *pass) {
	s.held = true
	s.takeStep(func() {
		at, pool := p.places[p.place], p.pool(s.ns)
		if at.stopped != "" {
			p.failure = resp.AppendError(nil, at.stopped)
		}
		count, options := p.options(at)
		s.aim = pool.Route(upstream.Keyless)
		s.ask(append(resp.AppendBulk(resp.AppendBulk(resp.AppendArray(nil, 2+count), "SCAN"), p.cursor), options...), 1, func(frame []byte) []byte {
			s.ns.endStep(s)
			s.held, s.stored = false, s.stored-p.kept
			if p.failure != nil {
				return p.failure
			} else if resp.IsError(frame) {
				return frame
			}
			_, page := resp.Elements(frame)
			cursor, page, _ := resp.CutBulk(page)
			n, names := resp.Elements(page)
			keys := make([]found, 0, n)
			for range n {
				var f found
				var ok bool
				f.stored, names, _ = resp.CutBulk(names)
				f.db, f.key, ok = s.ns.find(at, f.stored)
				if ok {
					keys = append(keys, f)
				} else if p.others != nil {
					p.others(at, f.stored)
				}
			}
			more := p.visit(at, keys)
			p.cursor = string(cursor)
			if p.cursor == "0" {
				return s.leaveServer(p, pool, more)
			}
			return s.goOn(p, more)
		})
	})
}

func (s *session) goOn(p *pass, more bool) []byte {
	if p.done || !more {
		return p.end(nil)
	}
	s.stored += p.kept
	s.walk(p)
	return nil
}

// leaveServer moves a pass on from a server whose keys it has all seen.
func (s *session) leaveServer(p *pass, pool *upstream.Pool, more bool) []byte {
	at := p.places[p.place]
	if !at.cluster() || (p.slot >= 0 && p.last) {
		s.nextServer(p, pool, nil)
		return s.goOn(p, more)
	}
	question := resp.AppendCommand(nil, "CLUSTER", "NODES")
	if p.slot >= 0 {
		question = resp.AppendCommand(nil, "EXISTS", keyspace.Anchor(p.slot))
	}
	s.held, s.aim = true, pool.Route(upstream.Keyless|upstream.Probe)
	s.ask(question, 1, func(frame []byte) []byte {
		s.held = false
		refusal, spelled := cluster.Refused(frame)
		next := at.Redirect(pool, spelled)
		switch {
		case next != nil:
			p.last = refusal == cluster.Ask // The importing node would only point back.
		case refusal != cluster.None:
			return []byte(upstream.Unsettled)
		case resp.IsError(frame):
			return frame
		case p.slot < 0:
			p.again = p.again || !cluster.Steady(resp.Decode(frame).Text, pool.Ranges()) || (p.shape != 0 && p.shape != shapeOf(at))
		}
		s.nextServer(p, pool, next)
		return s.goOn(p, more)
	})
	return nil
}

func (s *session) nextServer(p *pass, pool, next *upstream.Pool) {
	pools := p.places[p.place].All()
	switch i := slices.Index(pools, pool); {
	case next != nil:
	case i < 0: // It was replaced in the last step.
		p.position, next = position{place: p.place, cursor: "0"}, p.firstPool()
	case p.slot < 0 && i+1 < len(pools):
		next = pools[i+1]
	case p.slot < 0 && p.again && !p.last:
		p.last, next = true, pools[0]
	case p.place+1 < len(p.places):
		p.position = position{place: p.place + 1, cursor: "0"}
		return
	default:
		p.done = true
		return
	}
	p.node = s.ns.markOf(p.places[p.place], next)
}
