package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/sublet/sublet/internal/gateway/eventloop"
	"github.com/sublet/sublet/internal/gateway/routing"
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
//	SUBLET PASS cursor pattern   the same by a pass, which neither builds nor keeps up an index.
//	SUBLET TENANTS cursor        the same for an app's tenants that have loads, scripts or
//	                             functions: [cursor, [tenant, ...]], with repeats.
//	SUBLET CANCEL tenant         dooms the shield's loads, as a flush would.
func (g *Gateway) Operate(ctx context.Context, name keyspace.Name) (*client.Conn, error) {
	snap := g.snapshot.Load()
	conn, err := g.dialOperator(ctx, snap, name)
	if err != nil {
		return nil, err
	}
	return client.NewConn(ctx, conn, OperatorTimeout(snap.backends[snap.directory.Policy(name).Backend()].Timeout())), nil
}

// OperatorTimeout is how long an operator waits for a reply. The gateway's own errors say more than a timeout would.
func OperatorTimeout(backend time.Duration) time.Duration {
	return 3 * cmp.Or(backend, DefaultBackendTimeout)
}

// DialOperator is Operate for a bare connection. ctx bounds only the dial.
func (g *Gateway) DialOperator(ctx context.Context, name keyspace.Name) (net.Conn, error) {
	return g.dialOperator(ctx, g.snapshot.Load(), name)
}

func (g *Gateway) dialOperator(ctx context.Context, snap *snapshot, name keyspace.Name) (net.Conn, error) {
	if snap.directory.Policy(name) == nil {
		return nil, fmt.Errorf("the config has no app %s", name.AppName())
	}
	if err := snap.directory.CheckName(name); err != nil {
		return nil, err
	}
	ours, theirs, err := eventloop.Pair()
	if err != nil {
		return nil, err
	}
	t := g.nextThread()
	socket, err := t.loop.Prepare(ctx, theirs, eventloop.Setup{})
	s := newSession(t, NewListener(ListenerConfig{App: name}))
	s.isOperator, s.client.addr = true, "operator"
	if err == nil && !t.loop.Post(func() { s.start(socket) }) {
		socket.Close()
		err = errors.New("the gateway has stopped")
	}
	if err != nil {
		_ = ours.Close()
		return nil, err
	}
	return ours, nil
}

func cmdSublet(c *call) outcome {
	switch s, args := c.s, c.args; {
	case s.ns.paused:
		return s.thread.paused.add(s)
	case !s.backend.mayBeginPass(false):
		return s.suspend(waitReplies)
	case len(args) == 4 && resp.IsKeyword(args[1], "scan"):
		scanEverything(s, string(args[3])).indexed(args[3]).stepFrom(string(args[2]))
	case len(args) == 4 && resp.IsKeyword(args[1], "pass"):
		scanEverything(s, string(args[3])).stepFrom(string(args[2]))
	case len(args) == 3 && resp.IsKeyword(args[1], "tenants"):
		findTenants(s, string(args[2]))
	case len(args) == 3 && resp.IsKeyword(args[1], "cancel"):
		return cancelLoads(c, args[2])
	default:
		return c.fail(errSyntax)
	}
	return done
}

func cancelLoads(c *call, tenant []byte) outcome {
	ns := c.s.ns
	if !ns.locations.Tenanted || len(tenant) == 0 {
		tenant = nil
	}
	at := ns.locations.For(tenant)
	if at.Stopped != "" {
		return c.fail(at.Stopped)
	}
	owner := at.Space
	if tenant != nil || !ns.policy.Tenanted() {
		owner.Tenant = string(tenant)
	}
	c.s.backend.sendInternal(at.RouteToKey(shield.FlushMark(owner), 0), shield.CancelAll(owner), 1, passOn)
	return done
}

func scanEverything(s *session, pattern string) *keyPass {
	locations := &s.ns.locations
	p := passOverAll(s).match(func(at *routing.Location) string {
		if at.Space.Layout == keyspace.PinnedTenants && locations.Tenanted { // A tenant is spelled otherwise there.
			return at.Space.Everything()
		}
		return at.Space.Everything() + pattern
	})
	start, _ := glob.Literal([]byte(pattern))
	if tenant := locations.TenantOf(start); tenant != nil {
		at := locations.For(tenant)
		owner := at.Space
		owner.Tenant = string(tenant)
		p = passOverOne(s, at, at.SlotOf(tenant)).match(func(*routing.Location) string { return owner.Everything() })
	}
	var names []byte
	count := 0
	p.visit = func(_ *routing.Location, keys []foundKey) bool {
		for _, f := range keys {
			names = resp.AppendBulk(resp.AppendInt(names, int64(f.db)), f.key)
		}
		count += 2 * len(keys)
		return false
	}
	p.end = func() []byte { return append(resp.AppendArray(p.beginReply(), count), names...) }
	return p
}

// stepFrom takes one step of an operator's.
func (p *keyPass) stepFrom(cursor string) {
	if !p.resumeWalk(cursor) {
		p.ResumeLong(cursor)
	}
	p.step()
}

// beginReply begins the reply to one step of an operator's.
func (p *keyPass) beginReply() []byte {
	if p.walk != nil {
		return resp.AppendBulk(resp.AppendArray(nil, 2), p.walk.cursor())
	}
	return resp.AppendBulk(resp.AppendArray(nil, 2), p.LongCursor())
}

func findTenants(s *session, cursor string) {
	var tenants []string
	app := s.ns.name
	note := func(name keyspace.Name, ok bool) {
		if ok && name.Tenant != "" && name.AppName() == app {
			tenants = append(tenants, name.Tenant)
		}
	}
	p := passOverAll(s).match(func(*routing.Location) string { return keyspace.Record("s*" + app.App + "*") })
	p.visit = func(*routing.Location, []foundKey) bool { return false }
	p.others = func(stored []byte) {
		note(lua.OwnerOfRecord(string(stored)))
		if key, ok := shield.KeyOf(string(stored)); ok {
			for _, owner := range keyspace.Owners([]byte(key), s.thread.snapshot.directory.Spelling) {
				note(owner, true)
			}
		}
	}
	p.end = func() []byte {
		if !p.Done() {
			return resp.AppendCommand(p.beginReply(), tenants...)
		}
		tenants = append(tenants, s.thread.snapshot.apps[app].apart...) // Their libraries are on other backends.
		list := resp.AppendCommand(nil, "FUNCTION", "LIST", "LIBRARYNAME", s.ns.tag.Tenants())
		s.backend.sendAndWait(s.ns.locations.Home.Route(upstream.Keyless), list, func(frame []byte) []byte {
			for _, library := range resp.Decode(frame).Elems {
				note(lua.OwnerOfLibrary(library.Field("library_name").Text))
			}
			return resp.AppendCommand(p.beginReply(), tenants...)
		})
		return nil
	}
	p.ResumeLong(cursor)
	p.step()
}
