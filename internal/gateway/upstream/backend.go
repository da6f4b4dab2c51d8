// Package upstream holds the gateway's connections to its backends, and what it
// has learned about each. It matches replies to whoever asked, and knows nothing
// of namespaces or of what the commands mean.
//
// All I/O threads share a Backend and its Nodes. Each thread has a PoolSet for the
// backend, with a Pool of shared and dedicated Conns for each node.
package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/cluster"
	"github.com/sublet/sublet/internal/retry"
)

// Settings are what a reload may change about a backend.
type Settings struct {
	Name     string
	Endpoint client.Endpoint
	// Timeout is how long a server may stay silent while it owes a reply.
	Timeout time.Duration
}

// Hooks are how a backend reaches its gateway.
type Hooks struct {
	Watchdog Watchdog
	// Changed is called when Shape has a new result, or a node a new server. It has each loop call PoolSet.Update.
	Changed func()
	// Vouch is called for each new connection once the server has its name. An error fails the connection.
	Vouch func(context.Context) error
}

// A Shape is a backend's primaries at one time. It is never modified.
type Shape struct {
	*cluster.Map

	Nodes []*Node // one for each of the map's primaries
	// Shifting means that keys can change server: it is a Cluster, or has Sentinels.
	Shifting bool
}

// A Backend is a standalone server, a Cluster, or the primary that Sentinels name.
// It follows its shape from a goroutine of its own, and is safe for concurrent use.
type Backend struct {
	logger   *slog.Logger
	hooks    Hooks
	settings atomic.Pointer[Settings]
	shape    atomic.Pointer[Shape]
	lost     atomic.Pointer[error] // why its shape cannot be found
	apps     atomic.Int64
	hurry    chan struct{}

	life     context.Context
	cancel   context.CancelFunc
	probed   chan struct{}
	tried    func()
	watching sync.WaitGroup
}

// NewBackend returns a backend that does nothing until Start.
func NewBackend(settings Settings, logger *slog.Logger, hooks Hooks) *Backend {
	b := &Backend{logger: logger, hooks: hooks, hurry: make(chan struct{}, 1), probed: make(chan struct{})}
	b.life, b.cancel = context.WithCancel(context.Background())
	b.tried = sync.OnceFunc(func() { close(b.probed) })
	b.settings.Store(&settings)
	m := cluster.Single(settings.Endpoint.Address)
	b.shape.Store(&Shape{Map: m, Nodes: []*Node{b.newNode(m.Primaries[0], false)}})
	return b
}

// Start starts to watch the backend.
func (b *Backend) Start() { b.watching.Go(b.watch) }

// Update applies to the connections that are made from now on.
func (b *Backend) Update(settings Settings) { b.settings.Store(&settings) }

// ShareAmong says how many apps share the servers' connections.
func (b *Backend) ShareAmong(apps int) {
	b.apps.Store(int64(apps))
}

// Close stops watching the backend.
func (b *Backend) Close() {
	b.cancel()
	b.watching.Wait()
	for _, n := range b.Shape().Nodes {
		n.close()
	}
}

// Name returns the backend's name in the configuration.
func (b *Backend) Name() string { return b.settings.Load().Name }

// ID tells the backend from this process's others. Its name does not, since a reload may give that to another server.
func (b *Backend) ID() string { return fmt.Sprintf("%p", b) }

// Timeout returns how long a server may stay silent while it owes a reply.
func (b *Backend) Timeout() time.Duration { return b.settings.Load().Timeout }

// Shape returns the backend's primaries. Until they are found, that is one that is not ready.
func (b *Backend) Shape() *Shape { return b.shape.Load() }

// Hurry has the backend check its shape soon.
func (b *Backend) Hurry() { nudge(b.hurry) }

// lead returns the node that speaks for all: the oldest of the servers that are in the best health.
func (s *Shape) lead() *Node {
	lead := s.Nodes[0]
	for _, n := range s.Nodes[1:] {
		if better := lead.ailing() - n.ailing(); better > 0 || (better == 0 && n.health.Load().err == nil && n.Info().olderThan(lead.Info())) {
			lead = n
		}
	}
	return lead
}

// ailing ranks a node's health, from 0 for the best.
func (n *Node) ailing() int {
	switch h := n.health.Load(); {
	case h.err != nil:
		return 3
	case h.refusal != nil:
		return 2
	case n.suspect.Load():
		return 1
	}
	return 0
}

// Info returns what a server of the backend last said of itself.
func (b *Backend) Info() *ServerInfo { return b.Shape().lead().Info() }

// Open returns a blocking connection to a primary. On a Cluster, that has only some of the keys.
func (b *Backend) Open(ctx context.Context) (*client.Conn, error) {
	if err := b.lost.Load(); err != nil {
		return nil, *err
	}
	return b.Shape().lead().Open(ctx)
}

// ConnectedSince reports whether any connection to a primary has lasted from some time until after the call.
func (b *Backend) ConnectedSince(ctx context.Context, since time.Time) bool {
	asked := time.Now()
	for hope := true; hope; hope = hope && retry.Sleep(ctx, time.Millisecond) {
		hope = false
		for _, n := range b.Shape().Nodes {
			if c := n.contact.Load(); c != nil && c.opened.Before(since) {
				if c.confirmed.After(asked) {
					return true
				}
				hope = true
				nudge(n.hurry)
			}
		}
	}
	return false
}

// Probed is closed once the backend has answered or failed to for the first time.
func (b *Backend) Probed() <-chan struct{} { return b.probed }

// Ready says why the backend cannot serve or takes no writes, if that is so of all its primaries.
func (b *Backend) Ready() error { return cmp.Or(b.Reachable(), b.Shape().lead().Ready()) }

// Reachable is Ready, but for what only reads.
func (b *Backend) Reachable() error {
	if err := b.lost.Load(); err != nil {
		return fmt.Errorf("backend %s: %w", b.Name(), *err)
	}
	return b.Shape().lead().Reachable()
}

func (b *Backend) watch() {
	e := b.settings.Load().Endpoint
	if e.Sentinel != nil {
		b.followSentinels()
		return
	}
	if seed := b.Shape().Nodes[0]; len(e.Others) == 0 {
		seed.watching.Go(seed.watch)
		select {
		case <-seed.probed:
		case <-b.life.Done():
		}
		for !errors.Is(seed.health.Load().err, errClustered) {
			b.tried()
			if !retry.SleepOrWake(b.life, time.Hour, b.hurry) {
				return
			}
		}
	}
	b.followCluster()
}

// miss notes that the shape could not be read. The last one stays in use.
func (b *Backend) miss(err error) {
	if b.Shape().Shifting || b.life.Err() != nil {
		return
	}
	if b.lost.Swap(&err) == nil {
		b.logger.Warn("backend is not ready", "backend", b.Name(), "error", err)
	}
	b.tried()
}

// adopt reports whether a map is news, and then makes it the shape.
func (b *Backend) adopt(m *cluster.Map) bool {
	old, next := b.Shape(), &Shape{Map: m, Shifting: true}
	if old.Shifting && m.Equal(old.Map) {
		return false
	}
	var fresh []*Node
	for _, p := range m.Primaries {
		at := slices.IndexFunc(old.Nodes, func(n *Node) bool { return old.Shifting && n.ID == p.ID && n.Address == p.Address })
		if at >= 0 {
			next.Nodes = append(next.Nodes, old.Nodes[at])
			continue
		}
		n := b.newNode(p, m.Cluster)
		n.watching.Go(n.watch)
		next.Nodes, fresh = append(next.Nodes, n), append(fresh, n)
	}
	b.awaitProbes(fresh)
	if old.Shifting && m.Cluster {
		b.shareLibraries(old, fresh)
	}
	b.shape.Store(next)
	b.lost.Store(nil)
	b.hooks.Changed()
	for _, n := range old.Nodes {
		if !slices.Contains(next.Nodes, n) {
			n.close()
		}
	}
	b.tried()
	return true
}

// awaitProbes waits for new nodes to answer, but not long for a hung one once another has.
func (b *Backend) awaitProbes(fresh []*Node) {
	patience, cancel := context.WithTimeout(b.life, client.AskWithin)
	defer cancel()
	var waiting sync.WaitGroup
	for _, n := range fresh {
		waiting.Go(func() {
			select {
			case <-n.probed:
				if n.Reachable() == nil {
					time.AfterFunc(suspectAfter, cancel)
				}
			case <-patience.Done():
			}
		})
	}
	waiting.Wait()
}
