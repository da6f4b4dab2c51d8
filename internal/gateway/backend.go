package gateway

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/limits/admission"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/lua"
	"github.com/sublet/sublet/internal/peers/placement"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/telemetry/counter"
)

// A Accountant exchanges a book's reports and grants with the other gateways of a
// server, until ctx ends. It calls ready once it has first tried to.
type Accountant func(ctx context.Context, node *upstream.Node, book *admission.Controller, meters *counter.Registry, logger *slog.Logger, ready func())

// A server identifies a backend across reloads. A new name, password or
// certificate leaves its connections as good as they were.
type server struct{ network, addresses, username, service string }

func serverOf(e client.Endpoint) server {
	id := server{e.Network, e.Address + "," + strings.Join(e.Others, ","), e.Username, ""}
	if e.Sentinel != nil {
		id.service = e.Sentinel.Service
	}
	return id
}

// A backend is an upstream one with the gateway's accounts for it.
type backend struct {
	*upstream.Backend

	scripts lua.Places
	post    *placement.Poller
	// front counts ops and connections, and also memory unless each of a Cluster's nodes has a book for that.
	front *admission.Controller

	life   context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	mu      sync.Mutex
	shards  map[*upstream.Node]*admission.Controller
	keepers map[*admission.Controller]*keeping
}

// A keeping is one run of the Keeper.
type keeping struct {
	node  *upstream.Node
	stop  context.CancelFunc
	tried chan struct{}
	done  chan struct{}
}

func (g *Gateway) newBackend(settings upstream.Settings) *backend {
	b := &backend{front: admission.NewController(g.options.Meters), shards: map[*upstream.Node]*admission.Controller{}, keepers: map[*admission.Controller]*keeping{}}
	b.life, b.cancel = context.WithCancel(g.life)
	b.Backend = upstream.NewBackend(settings, g.options.Logger, upstream.Hooks{
		Watchdog: watchdog{g}, Changed: host{g}.Follow, Vouch: func(ctx context.Context) error { return b.post.Vouch(ctx) },
	})
	b.post = g.watcher.NewPoller(b.Backend)
	return b
}

func (b *backend) start() {
	b.Start()
	b.tasks.Go(func() { b.post.Run(b.life) })
}

// keep brings the books in line with a shape, and returns the one for each node's memory.
func (b *backend) keep(g *Gateway, shape *upstream.Shape, apps map[keyspace.Name]admission.App) []*admission.Controller {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !shape.Cluster {
		b.front.Configure(apps)
		b.run(g, b.front, shape.Nodes[0])
		return []*admission.Controller{b.front}
	}
	for node, book := range b.shards {
		if !slices.Contains(shape.Nodes, node) {
			b.keepers[book].stop()
			book.Retire()
			delete(b.keepers, book)
			delete(b.shards, node)
		}
	}
	var all []*admission.Controller
	for _, node := range shape.Nodes {
		if b.shards[node] == nil {
			b.shards[node] = admission.NewController(g.options.Meters)
		}
		all = append(all, b.shards[node])
	}
	for node, book := range b.shards {
		book.Shard(all)
		book.Configure(apps)
		b.run(g, book, node)
	}
	b.front.ConfigureFront(apps)
	if k := b.keepers[b.front]; k == nil || !slices.Contains(shape.Nodes, k.node) {
		b.run(g, b.front, shape.Nodes[0])
	}
	return all
}

// run has the Keeper work for a book on a node, unless it does.
func (b *backend) run(g *Gateway, book *admission.Controller, node *upstream.Node) {
	before := b.keepers[book]
	if before != nil && before.node == node {
		return
	}
	ctx, stop := context.WithCancel(b.life)
	k := &keeping{node: node, stop: stop, tried: make(chan struct{}), done: make(chan struct{})}
	b.keepers[book] = k
	tried := sync.OnceFunc(func() { close(k.tried) })
	b.tasks.Go(func() {
		defer close(k.done)
		defer tried()
		if before != nil {
			before.stop()
			<-before.done
		}
		select { // Until then, it may not be the server that it seems.
		case <-b.Probed():
		case <-ctx.Done():
		}
		if g.options.Accountant != nil && ctx.Err() == nil {
			g.options.Accountant(ctx, node, book, g.options.Meters, g.options.Logger, tried)
		}
	})
}

func (b *backend) await(ctx context.Context) {
	wait := func(done <-chan struct{}) {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
	wait(b.Probed())
	wait(b.post.Tried())
	b.mu.Lock()
	keepers := slices.Collect(maps.Values(b.keepers))
	b.mu.Unlock()
	for _, k := range keepers {
		wait(k.tried)
	}
}

func (b *backend) ready() error {
	if err := b.Ready(); err != nil {
		return err
	}
	if err := b.post.Failure(); err != nil {
		return fmt.Errorf("backend %s: %w", b.Name(), err)
	}
	return nil
}

func (b *backend) close() {
	b.cancel()
	b.Close()
	b.tasks.Wait()
	b.mu.Lock()
	defer b.mu.Unlock()
	for book := range b.keepers { // The meters outlive the backend, and must lose its memory.
		book.Retire()
	}
}
