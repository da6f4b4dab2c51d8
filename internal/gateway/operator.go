package gateway

import (
	"context"
	"errors"
	"fmt"

	"github.com/sublet/sublet/internal/gateway/eventloop"
	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/lua"
	"github.com/sublet/sublet/internal/namespace/shield"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/glob"
	"github.com/sublet/sublet/internal/redis/resp"
)

// Operate returns a connection to a namespace for this process's own use. No rule
// or limit of the app holds for it, nothing that it does is counted, and no client
// sees it. It has commands of its own:
//
//	SUBLET SCAN cursor pattern   a step over all databases: [cursor, [db, key, ...]].
//	                             Keys that do not match may be among them.
//	SUBLET TENANTS cursor        the same for an app's tenants that have loads, scripts or
//	                             functions: [cursor, [tenant, ...]], with repeats.
//	SUBLET CANCEL tenant         dooms the shield's loads, as a flush would.
func (g *Gateway) Operate(ctx context.Context, name keyspace.Name) (*client.Conn, error) {
	v := g.view.Load()
	policy := v.directory.Policy(name)
	if policy == nil {
		return nil, fmt.Errorf("the config has no app %s", name.AppName())
	}
	ours, theirs, err := eventloop.Pair()
	if err != nil {
		return nil, err
	}
	w := g.threads[g.turn.Add(1)%uint64(len(g.threads))]
	socket, err := w.loop.Prepare(ctx, theirs, eventloop.Setup{})
	s := &session{w: w, door: NewListener(ListenerConfig{App: name}), isOperator: true, addr: "operator"}
	if err == nil && !w.loop.Post(func() { s.start(socket) }) {
		socket.Close()
		err = errors.New("the gateway has stopped")
	}
	if err != nil {
		_ = ours.Close()
		return nil, err
	}
	// The gateway's own errors say more than a timeout here would.
	return client.NewConn(ctx, ours, 3*v.backends[policy.Backend()].Timeout()), nil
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
	case len(args) == 3 && resp.IsKeyword(args[1], "tenants"):
		s.findTenants(string(args[2]))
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
		s.aim = at.aimAtKey(shield.FlushMark(owner), 0)
		if at.stopped != "" {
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
	var names []byte
	count := 0
	p.visit = func(_ *place, keys []found) bool {
		for _, f := range keys {
			names, count = resp.AppendBulk(resp.AppendInt(names, int64(f.db)), f.key), count+2
		}
		return false
	}
	p.end = func(out []byte) []byte { return append(resp.AppendArray(s.appendCursor(out, p), count), names...) }
	s.walkFrom(p, cursor)
}

func (s *session) walkFrom(p *pass, cursor string) {
	var from position
	var moves int
	if _, err := fmt.Sscanf(cursor, operatorCursor, &moves, &from.place, &from.node, &from.cursor, &from.again, &from.last, &from.shape); err == nil &&
		moves == s.ns.moves && from.place < len(p.places) {
		p.position = from
	}
	s.walk(p)
}

// appendCursor begins the reply to one step.
func (s *session) appendCursor(out []byte, p *pass) []byte {
	next := "0"
	if !p.done {
		next = fmt.Sprintf(operatorCursor, s.ns.moves, p.place, p.node, p.cursor, p.again, p.last, p.shape)
	}
	return resp.AppendBulk(resp.AppendArray(out, 2), next)
}

func (s *session) findTenants(cursor string) {
	var tenants []string
	app := s.ns.name
	note := func(name keyspace.Name, ok bool) {
		if ok && name.Tenant != "" && name.AppName() == app {
			tenants = append(tenants, name.Tenant)
		}
	}
	p := s.newPass(func(*place) string { return keyspace.Record("s*" + app.App + "*") })
	p.visit = func(*place, []found) bool { return false }
	p.others = func(_ *place, stored []byte) {
		note(lua.OwnerOfRecord(string(stored)))
		if key, ok := shield.KeyOf(string(stored)); ok {
			for _, owner := range keyspace.Owners([]byte(key)) {
				note(owner, true)
			}
		}
	}
	p.end = func(out []byte) []byte {
		if !p.done {
			return resp.AppendCommand(s.appendCursor(out, p), tenants...)
		}
		tenants = append(tenants, s.w.view.apps[app].apart...) // Their libraries are on other backends.
		s.held, s.aim = true, s.ns.home.aimAt(upstream.Keyless)
		s.ask(resp.AppendCommand(nil, "FUNCTION", "LIST", "LIBRARYNAME", s.ns.tag.Tenants()), 1, func(frame []byte) []byte {
			s.held = false
			for _, library := range resp.Decode(frame).Elems {
				note(lua.OwnerOfLibrary(library.Field("library_name").Text))
			}
			return resp.AppendCommand(s.appendCursor(nil, p), tenants...)
		})
		return nil
	}
	s.walkFrom(p, cursor)
}
