// Package gateway serves clients, and keeps each inside its namespace. It knows
// nothing of config files or HTTP.
//
// Each client is a session on one I/O thread, and only that thread touches it. Each of
// its commands is a call, which takes the stages in pipeline.go:
//
//	input > parse > authorize > route > plan > schedule > admit > shield > send > Redis
//	client < output: the replies in order, each through its replyHandler <----------'
//
// What the gateway answers itself waits in the same queue of pending replies.
// handlers.go lists the commands that are not simply forwarded, and cmd_*.go has their code.
package gateway

import (
	"cmp"
	"context"
	"fmt"
	"hash/maphash"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sublet/sublet/internal/gateway/readcache"

	"github.com/sublet/sublet/internal/gateway/ban"
	"github.com/sublet/sublet/internal/gateway/budget"
	"github.com/sublet/sublet/internal/gateway/eventloop"
	"github.com/sublet/sublet/internal/gateway/keyindex"
	"github.com/sublet/sublet/internal/gateway/monitor"
	"github.com/sublet/sublet/internal/gateway/slowlog"
	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/lua"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/peers"
	"github.com/sublet/sublet/internal/peers/placement"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/telemetry/audit"
	"github.com/sublet/sublet/internal/telemetry/counter"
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
	Loops    int // 1 if zero
	Driver   eventloop.Driver
	Logger   *slog.Logger
	Version  string
	Counters *counter.Registry // a new one if nil
	// Accountant is needed for limits on memory, and for gateways to share one on ops.
	Accountant Accountant
	// Peers is needed for MONITOR and SLOWLOG to cover other gateways. It names each backend by its ID.
	Peers *peers.Group
	// NoIndex has every listing of keys make a pass. It is for a process that ends before an index of names could pay.
	NoIndex bool
	// OwnsBackend lets clients turn keyspace notifications on, for a backend that serves nobody else.
	OwnsBackend bool
	// Audit, if set, is told of clients' flushes.
	Audit *audit.Log
}

// A Config is what a reload replaces.
type Config struct {
	Directory *settings.Directory
	// Backends has an entry for each backend that the Directory names.
	Backends       map[string]client.Endpoint
	LoginTimeout   time.Duration
	BackendTimeout time.Duration
	// BufferLimit bounds the bytes held for all clients together.
	BufferLimit int64
	// ReadCache is for all threads together. Left zero, there is none.
	ReadCache readcache.Config
}

// A Gateway serves clients on any number of listeners.
type Gateway struct {
	options      Options
	started      time.Time
	handlers     handlers
	seed         maphash.Seed
	unprobed     *upstream.ServerInfo
	threads      []*ioThread
	counters     *counter.Registry
	budget       budget.Budget[*session]
	scripts      lua.Cache
	lua          luaAccounts
	bans         ban.List
	readOnlyBans ban.List
	monitors     *monitor.Hub
	slowLogs     *slowlog.Logs
	censuses     censuses
	events       atomic.Uint32 // see addEvents
	indexes      *keyindex.Registry
	snapshot     atomic.Pointer[snapshot]
	snapshotMu   sync.Mutex // orders refresh
	watcher      *placement.Watcher
	lastID       atomic.Int64
	turn         atomic.Uint64 // picks the thread of the next client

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
	if options.Counters == nil {
		options.Counters = new(counter.Registry)
	}
	options.Loops = max(options.Loops, 1)
	g := &Gateway{options: options, counters: options.Counters, started: time.Now(), seed: maphash.MakeSeed(), handlers: newHandlers(), unprobed: upstream.Unprobed()}
	g.life, g.cancel = context.WithCancel(context.Background())
	g.indexes = keyindex.NewRegistry(g.life, keyindex.Options{Logger: options.Logger})
	g.watcher = placement.NewWatcher(host{g}, options.Logger)
	g.snapshot.Store(&snapshot{directory: new(settings.Directory), loginTimeout: DefaultLoginTimeout, placement: g.watcher.View()})
	g.monitors = monitor.NewHub(g.life, options.Peers, g.backendFor("monitor"))
	g.slowLogs = slowlog.New(g.life, options.Peers, g.backendFor("slowlog|get", "slowlog|len", "slowlog|reset"))
	g.budget.SetLimit(DefaultBufferLimit)
	for range options.Loops {
		t, err := newIOThread(g)
		if err != nil {
			g.stop()
			return nil, fmt.Errorf("start an I/O thread: %w", err)
		}
		g.threads = append(g.threads, t)
	}
	g.onEach(func(t *ioThread) { t.loop.Every(tick, t.tick) })
	g.tasks.Go(g.forgetScripts)
	return g, nil
}

// onEach runs fn on every I/O thread, and waits for them all.
func (g *Gateway) onEach(fn func(*ioThread)) {
	var wg sync.WaitGroup
	for _, t := range g.threads {
		wg.Add(1)
		if !t.loop.Post(func() { fn(t); wg.Done() }) {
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
	old, servers, backends := g.servers, map[server]*backend{}, map[string]*backend{}
	names, fresh := map[*backend][]string{}, []*backend(nil)
	for _, name := range slices.Sorted(maps.Keys(config.Backends)) {
		settings := upstream.Settings{Name: name, Endpoint: config.Backends[name], Timeout: cmp.Or(config.BackendTimeout, DefaultBackendTimeout)}
		settings.Endpoint.Name = g.watcher.Name()
		id := serverOf(settings.Endpoint)
		switch {
		case servers[id] != nil:
		case old[id] != nil:
			servers[id] = old[id]
			servers[id].Update(settings)
			delete(old, id)
		default:
			servers[id] = g.newBackend(settings)
			fresh = append(fresh, servers[id])
		}
		backends[name], names[servers[id]] = servers[id], append(names[servers[id]], name)
	}
	for _, b := range old {
		g.watcher.Rename(b.poller, nil)
	}
	for b, names := range names {
		g.watcher.Rename(b.poller, names)
	}
	for _, b := range fresh {
		b.start()
	}
	patience, cancel := context.WithTimeout(g.life, time.Second)
	defer cancel()
	for _, b := range fresh {
		if old != nil { // Clients are being served, and none should meet a backend that has not been probed.
			b.await(patience)
		}
	}
	g.servers = servers
	g.budget.SetLimit(cmp.Or(config.BufferLimit, DefaultBufferLimit))
	g.refresh(func(v *snapshot) {
		v.directory, v.backends, v.loginTimeout = config.Directory, backends, cmp.Or(config.LoginTimeout, DefaultLoginTimeout)
		v.readCache = config.ReadCache
		v.reloads++
	})
	for _, b := range old {
		b.close()
	}
}

// Shutdown lets clients finish what they have begun, until ctx ends, and then
// stops the gateway. Close its listeners first.
func (g *Gateway) Shutdown(ctx context.Context) {
	g.onEach((*ioThread).drain)
	for _, t := range g.threads {
		select {
		case <-t.drained:
		case <-ctx.Done():
		case <-g.life.Done():
		}
	}
	g.stop()
}

func (g *Gateway) stop() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.snapshotMu.Lock()
	g.cancel()
	g.snapshotMu.Unlock()
	g.onEach((*ioThread).close)
	for _, backend := range g.servers {
		backend.close()
	}
	for _, t := range g.threads {
		t.loop.Stop()
	}
	g.tasks.Wait()
	g.indexes.Wait()
	g.monitors.Wait()
	g.slowLogs.Wait()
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
