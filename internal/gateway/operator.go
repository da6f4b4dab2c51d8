package gateway

import (
	"context"
	"errors"
	"fmt"

	"github.com/sublet/sublet/internal/glob"
	"github.com/sublet/sublet/internal/keyspace"
	"github.com/sublet/sublet/internal/loop"
	"github.com/sublet/sublet/internal/resp"
	"github.com/sublet/sublet/internal/shield"
	"github.com/sublet/sublet/internal/upstream"
)

// Operate returns a connection to a namespace for this process's own use. No rule
// or limit of the app holds for it, nothing that it does is counted, and no client
// sees it. It has two commands of its own:
//
//	SUBLET SCAN cursor pattern   a step over all databases: [cursor, [db, key, ...]].
//	                             Keys that do not match may be among them.
//	SUBLET CANCEL tenant         dooms the shield's loads, as a flush would.
func (g *Gateway) Operate(ctx context.Context, name keyspace.Name) (*upstream.Console, error) {
	v := g.view.Load()
	policy := v.directory.Policy(name)
	if policy == nil {
		return nil, fmt.Errorf("the config has no app %s", name.AppName())
	}
	ours, theirs, err := loop.Pair()
	if err != nil {
		return nil, err
	}
	w := g.workers[g.turn.Add(1)%uint64(len(g.workers))]
	socket, err := w.loop.Prepare(ctx, theirs, loop.Setup{})
	s := &session{w: w, door: NewDoor(DoorConfig{App: name}), operator: true, addr: "operator"}
	if err == nil && !w.loop.Post(func() { s.start(socket) }) {
		socket.Close()
		err = errors.New("the gateway has stopped")
	}
	if err != nil {
		_ = ours.Close()
		return nil, err
	}
	// The gateway's own errors say more than a timeout here would.
	return upstream.NewConsole(ctx, ours, 3*v.backends[policy.Backend()].Timeout()), nil
}

// operate runs SUBLET.
func (s *session) operate(args [][]byte) bool {
	switch {
	case s.ns.paused:
		s.waitOutPause()
		return false
	case !s.routePass(false):
		return false
	case len(args) == 4 && resp.IsKeyword(args[1], "scan"):
		s.scanEverything(string(args[2]), args[3])
	case len(args) == 3 && resp.IsKeyword(args[1], "cancel"):
		var tenant []byte
		if s.ns.tenanted && len(args[2]) > 0 {
			tenant = args[2]
		}
		at := s.ns.placeFor(tenant)
		owner := at.space
		if tenant != nil || !s.ns.policy.Tenanted() {
			owner.Tenant = string(tenant)
		}
		if s.aim = at.aimAtKey(shield.FlushMark(owner), 0); at.stopped != "" {
			s.fail(at.stopped)
			break
		}
		s.ask(shield.CancelAll(owner), 1, func(frame []byte) []byte { return frame })
	default:
		s.fail(errSyntax)
	}
	return true
}

// operatorCursor spells a position, after the number of moves for which it holds.
const operatorCursor = "%d %d %d %s %t %t %d"

func (s *session) scanEverything(cursor string, pattern []byte) {
	start, _ := glob.Literal(pattern)
	p := s.newPass(func(at *place) string {
		if at.space.Layout == keyspace.PinnedTenants && s.ns.tenanted { // A tenant is spelled otherwise there.
			return at.space.Everything()
		}
		return at.space.Everything() + string(pattern)
	})
	if tenant := s.ns.tenantOf(start); tenant != nil {
		at := s.ns.placeFor(tenant)
		owner := at.space
		owner.Tenant = string(tenant)
		p = s.newPass(func(*place) string { return owner.Everything() })
		s.away, s.aim.Slot = at, at.slotOf(tenant)
		s.narrow(p)
	}
	var from position
	var moves, count int
	if _, err := fmt.Sscanf(cursor, operatorCursor, &moves, &from.place, &from.node, &from.cursor, &from.again, &from.last, &from.shape); err == nil &&
		moves == s.ns.moves && from.place < len(p.places) {
		p.position = from
	}
	var names []byte
	p.visit = func(_ *place, keys []found) bool {
		for _, f := range keys {
			names, count = resp.AppendBulk(resp.AppendInt(names, int64(f.db)), f.key), count+2
		}
		return false
	}
	p.end = func(out []byte) []byte {
		next := "0"
		if !p.done {
			next = fmt.Sprintf(operatorCursor, s.ns.moves, p.place, p.node, p.cursor, p.again, p.last, p.shape)
		}
		return append(resp.AppendArray(resp.AppendBulk(resp.AppendArray(out, 2), next), count), names...)
	}
	s.walk(p)
}
