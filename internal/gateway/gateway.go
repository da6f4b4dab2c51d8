// Package gateway serves clients, and keeps each inside its namespace. It knows
// nothing of config files or HTTP.
//
// Each client is a session on one worker's loop, and only that loop touches it.
// A command takes this path:
//
//	input > execute > admit > rewrite.Request > route > upstream.Link > Redis
//	client < emit < rewrite.Plan < pending, in order <------------------'
//
// What the gateway answers itself waits in the same queue of pending replies.
package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sublet/sublet/internal/keyspace"
	"github.com/sublet/sublet/internal/loop"
	"github.com/sublet/sublet/internal/meter"
	"github.com/sublet/sublet/internal/script"
	"github.com/sublet/sublet/internal/tenant"
	"github.com/sublet/sublet/internal/upstream"
)

// The values for the fields of Config that are left zero.
const (
	DefaultLoginTimeout = 10 * time.Second
	// DefaultBackendTimeout outlasts the 5 s after which a server that is stuck
	// in a script starts to answer BUSY.
	DefaultBackendTimeout       = 7 * time.Second
	DefaultBufferLimit    int64 = 2 << 30
)

// Options are fixed for a gateway's life.
type Options struct {
	Loops   int // 1 if zero
	Driver  loop.Driver
	Logger  *slog.Logger
	Version string
	Meters  *meter.Registry // a new one if nil
	// Keep is needed for limits on memory, and for gateways to share one on ops.
	Keep Keeper
}

// A Config is what a reload replaces.
type Config struct {
	Directory *tenant.Directory
	// Backends has an entry for each backend that the Directory names.
	Backends       map[string]upstream.Endpoint
	LoginTimeout   time.Duration
	BackendTimeout time.Duration
	// BufferLimit bounds the bytes held for all clients together.
	BufferLimit int64
}

// A view is a Config made ready for the workers. It is never modified.
type view struct {
	directory    *tenant.Directory
	backends     map[string]*backend
	loginTimeout time.Duration
}

// A Gateway serves clients on any number of listeners.
type Gateway struct {
	options   Options
	started   time.Time
	handlers  []handler // by Spec.ID
	unprobed  *upstream.Facts
	workers   []*worker
	meters    *meter.Registry
	budget    budget
	scripts   script.Cache
	penalties penalties
	view      atomic.Pointer[view]
	lastID    atomic.Int64
	turn      atomic.Uint64 // picks the worker of the next client

	life   context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	mu      sync.Mutex // orders Apply and Shutdown
	servers map[server]*backend
}

// New starts a gateway that admits nobody until Apply.
func New(options Options) (*Gateway, error) {
	if options.Logger == nil {
		options.Logger = slog.New(slog.DiscardHandler)
	}
	if options.Meters == nil {
		options.Meters = new(meter.Registry)
	}
	options.Loops = max(options.Loops, 1)
	g := &Gateway{options: options, meters: options.Meters, started: time.Now(), handlers: newHandlers(), unprobed: upstream.Unprobed()}
	g.life, g.cancel = context.WithCancel(context.Background())
	g.view.Store(&view{directory: new(tenant.Directory), loginTimeout: DefaultLoginTimeout})
	g.budget.limit.Store(DefaultBufferLimit)
	for range options.Loops {
		w, err := newWorker(g)
		if err != nil {
			g.stop()
			return nil, fmt.Errorf("start a loop: %w", err)
		}
		g.workers = append(g.workers, w)
	}
	g.tasks.Go(g.keepTime)
	return g, nil
}

func (g *Gateway) keepTime() {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			g.onEach((*worker).tick) // Waiting keeps ticks from piling up behind a busy loop.
		case <-g.life.Done():
			return
		}
	}
}

// onEach runs fn on every worker's loop, and waits for them all.
func (g *Gateway) onEach(fn func(*worker)) {
	var wg sync.WaitGroup
	for _, w := range g.workers {
		wg.Add(1)
		if !w.loop.Post(func() { fn(w); wg.Done() }) {
			wg.Done()
		}
	}
	wg.Wait()
}

// Apply puts a configuration in force. By the time it returns, every client
// whose login it revokes has been dropped.
func (g *Gateway) Apply(config Config) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.life.Err() != nil {
		return
	}
	next := &view{
		directory:    config.Directory,
		backends:     map[string]*backend{},
		loginTimeout: cmp.Or(config.LoginTimeout, DefaultLoginTimeout),
	}
	old, servers := g.servers, map[server]*backend{}
	names := map[server][]string{}
	for _, name := range slices.Sorted(maps.Keys(config.Backends)) {
		e := config.Backends[name]
		settings := upstream.Settings{Name: name, Endpoint: e, Timeout: cmp.Or(config.BackendTimeout, DefaultBackendTimeout)}
		id := server{e.Network, e.Address, e.Username}
		switch {
		case servers[id] != nil:
		case old[id] != nil:
			servers[id] = old[id]
			servers[id].Update(settings)
			delete(old, id)
		default:
			servers[id] = g.newBackend(settings)
		}
		next.backends[name], names[id] = servers[id], append(names[id], name)
	}
	for id, backend := range servers {
		backend.book.Configure(config.Directory.Limits(names[id]...))
		backend.keep(g)
	}
	if old != nil { // Clients are being served, and none should meet a backend that has not been probed.
		ctx, cancel := context.WithTimeout(g.life, time.Second)
		defer cancel()
		next.awaitProbes(ctx)
	}
	g.servers = servers
	g.budget.limit.Store(cmp.Or(config.BufferLimit, DefaultBufferLimit))
	g.view.Store(next)
	g.onEach(func(w *worker) { w.apply(next) })
	for _, backend := range old {
		backend.close()
	}
}

// AwaitProbes waits until every backend has answered or failed to.
func (g *Gateway) AwaitProbes(ctx context.Context) { g.view.Load().awaitProbes(ctx) }

func (v *view) awaitProbes(ctx context.Context) {
	for _, backend := range v.backends {
		backend.await(ctx)
	}
}

// Ready says which backends cannot serve, and why.
func (g *Gateway) Ready() error {
	var errs []error
	for _, backend := range g.view.Load().backends {
		errs = append(errs, backend.Ready())
	}
	return errors.Join(errs...)
}

// ReadyFor says why a namespace's backend cannot serve, if it cannot.
func (g *Gateway) ReadyFor(name keyspace.Name) error {
	v := g.view.Load()
	if policy := v.directory.Policy(name); policy != nil {
		return v.backends[policy.Backend()].Ready()
	}
	return nil
}

// Shutdown lets clients finish what they have begun, until ctx ends, and then
// stops the gateway. Close its listeners first.
func (g *Gateway) Shutdown(ctx context.Context) {
	g.onEach((*worker).drain)
	for _, w := range g.workers {
		select {
		case <-w.drained:
		case <-ctx.Done():
		case <-g.life.Done():
		}
	}
	g.stop()
}

func (g *Gateway) stop() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.cancel()
	g.onEach((*worker).close)
	for _, backend := range g.servers {
		backend.close()
	}
	for _, w := range g.workers {
		w.loop.Stop()
	}
	g.tasks.Wait()
}

// nextID returns a client id. Ids follow the clock, so that they tell a client
// nothing of how many others have connected, and differ between gateways.
func (g *Gateway) nextID() int64 {
	for {
		last := g.lastID.Load()
		if id := max(last+1, time.Now().UnixMicro()); g.lastID.CompareAndSwap(last, id) {
			return id
		}
	}
}
