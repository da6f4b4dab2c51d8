package gateway

import (
	"context"
	"errors"
	"fmt"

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
	case !s.route(false):
		return false
	case len(args) == 4 && resp.IsKeyword(args[1], "scan"):
		s.scanEverything(args[2], string(args[3]))
	case len(args) == 3 && resp.IsKeyword(args[1], "cancel"):
		owner := s.ns.name
		if len(args[2]) > 0 {
			owner.Tenant = string(args[2])
		}
		if !s.ns.policy.Tenanted() {
			owner = owner.AppName()
		}
		s.ask(shield.CancelAll(owner), 1, func(frame []byte) []byte { return frame })
	default:
		s.fail(errSyntax)
	}
	return true
}

func (s *session) scanEverything(cursor []byte, pattern string) {
	var found []byte
	name, count := s.ns.name, 0
	p := newPass(name.Everything() + pattern)
	p.visit = func(names [][]byte) bool {
		for _, stored := range names {
			if db, key, ok := name.Locate(stored); ok {
				found, count = resp.AppendBulk(resp.AppendInt(found, int64(db)), key), count+2
			}
		}
		return false
	}
	p.end = func(out, cursor []byte) []byte {
		return append(resp.AppendArray(resp.AppendBulk(resp.AppendArray(out, 2), cursor), count), found...)
	}
	s.walk(p, cursor)
}
