// Package server assembles a running gateway from a configuration file, and
// takes it through start, reloads and drain. It sees no client's commands.
package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sublet/sublet/internal/gateway"
	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/invalidation/immediate"
	"github.com/sublet/sublet/internal/invalidation/inbox"
	"github.com/sublet/sublet/internal/invalidation/worker"
	"github.com/sublet/sublet/internal/limits/accounting"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/ops/migrate"
	"github.com/sublet/sublet/internal/ops/operator"
	"github.com/sublet/sublet/internal/peers/tenants"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/supervisor"
	"github.com/sublet/sublet/internal/retry"
	"github.com/sublet/sublet/internal/server/config"
	"github.com/sublet/sublet/internal/server/tenancy"
	"github.com/sublet/sublet/internal/telemetry/audit"
	"github.com/sublet/sublet/internal/telemetry/counter"
	"github.com/sublet/sublet/internal/telemetry/report"
	"github.com/sublet/sublet/internal/telemetry/stats"
)

// A Role is what a process does.
type Role int

// The roles.
const (
	GatewayAndWorker Role = iota
	OnlyGateway
	// OnlyWorker has a gateway too, for its own use: one with no listeners, and no
	// part in the accounting of memory.
	OnlyWorker
)

// Options says what to run and how it is told to change.
type Options struct {
	ConfigPath string
	Role       Role
	// WorkerAdmin takes the place of admin.listen for OnlyWorker.
	WorkerAdmin config.Address
	Version     string
	Logger      *slog.Logger
	// Reload asks for the file to be read again.
	Reload <-chan os.Signal
	// Stop begins the drain. A second signal cuts it short.
	Stop <-chan os.Signal
	// Started, if set, is called once clients can connect.
	Started func(*config.Config)
}

type phase int32

const (
	starting phase = iota
	serving
	draining
)

// server belongs to the goroutine that called Run, except for what ready reads.
type server struct {
	Options

	attached   bool // it serves one command of the CLI
	cfg        *config.Config
	private    *supervisor.Server  // if this process runs it
	privateAt  supervisor.Endpoint // of the private Redis, whoever runs it
	worker     *worker.Worker
	settings   atomic.Pointer[migrate.Settings]
	gateway    *gateway.Gateway
	listeners  map[config.Address]*clientListener
	admin      *adminListener
	counters   counter.Registry
	aggregator *stats.Aggregator
	reports    *report.Service
	monitor    *monitor
	control    *control
	tenants    *tenants.Store
	tenancy    atomic.Pointer[tenancy.Service]
	audit      *audit.Log
	adminTerms atomic.Pointer[config.Admin]           // for the admin listener's goroutines
	inboxes    atomic.Pointer[map[string]inbox.Inbox] // likewise, by app
	identity   atomic.Pointer[identity]
	phase      atomic.Int32
	serving    sync.WaitGroup
}

// Run serves until it is told to stop, and returns when the drain is over.
func Run(ctx context.Context, opts Options) error {
	cfg, err := opts.load()
	if err != nil {
		return err
	}
	if err := audit.Prepare(cfg.Audit.File); err != nil {
		return err
	}
	stopping, release := untilSignal(ctx, opts.Stop)
	defer release()

	s := &server{Options: opts, cfg: cfg, listeners: map[config.Address]*clientListener{}}
	s.worker = worker.New(worker.Options{Redis: s.operate, Meters: &s.counters, Logger: s.Logger, OnlyWatch: s.Role == OnlyGateway})
	s.audit = audit.New(cfg.Audit.File, s.Logger)
	s.identity.Store(s.identify(cfg))
	s.openTenants(tenants.Keep)
	s.startReports()
	defer s.close()
	if err := s.start(stopping); err != nil {
		if stopping.Err() != nil && errors.Is(err, context.Canceled) {
			return nil
		}
		return err
	}
	for {
		select {
		case <-opts.Reload:
			_ = s.reload(audit.WithActor(stopping, audit.Actor{Signal: "SIGHUP"})) // It is logged.
		case asked := <-s.control.requests:
			asked.outcome <- s.reload(audit.WithActor(stopping, asked.by))
		case <-stopping.Done():
			s.drain(context.WithoutCancel(ctx))
			return nil
		}
	}
}

func (o *Options) load() (*config.Config, error) {
	cfg, err := config.Load(o.ConfigPath)
	if err != nil || o.Role != OnlyWorker {
		return cfg, err
	}
	cfg.Admin.Listen = o.WorkerAdmin
	if len(cfg.Invalidation()) == 0 {
		return nil, fmt.Errorf("no app in %s has `invalidation`, so a worker would have nothing to do", o.ConfigPath)
	}
	return cfg, nil
}

func (s *server) start(ctx context.Context) error {
	// Binding comes first: it is quick, and the step most likely to fail.
	bound, err := s.bind(s.cfg)
	if err != nil {
		return err
	}
	s.control = s.openControl()
	patience := silentPatience
	if bound.borrowed() {
		patience = longestPatience // The other gateway serves meanwhile, and answers the health checks.
	} else {
		s.switchAdmin(s.cfg, bound.takeAdmin()) // Loading the private Redis's data can be slow, and /healthz must answer.
	}
	if err := s.startDataPlane(ctx); err != nil {
		bound.close()
		return err
	}
	s.assignTenants(s.cfg)
	s.applyToGateway(s.cfg)
	s.followTenants(s.cfg)
	s.applyToReports(ctx, s.cfg, 0)
	s.monitor = s.startMonitor(s.cfg, nil)
	awaitBackends(ctx, s.cfg, patience, s.monitor.await)
	s.worker.Apply(s.cfg.Invalidation())
	s.applyToReports(ctx, s.cfg, 100*time.Millisecond)
	s.phase.Store(int32(serving))
	s.openListeners(s.cfg, bound.clients)
	s.switchAdmin(s.cfg, bound.admin)
	if err := s.gateway.Ready(); err != nil {
		s.Logger.Warn("a backend does not answer; its clients get errors until it does", "error", err)
	}
	s.Logger.Info("serving", "version", s.Version, "apps", len(s.cfg.Apps), "pid", os.Getpid())
	if s.Started != nil {
		s.Started(s.cfg)
	}
	return nil
}

func (s *server) startDataPlane(ctx context.Context) (err error) {
	options := gateway.Options{Loops: 1, Logger: s.Logger, Version: s.Version, NoIndex: s.attached, Audit: s.audit, OwnsBackend: s.cfg.Private != nil}
	if s.Role != OnlyWorker {
		options.Loops = s.cfg.Loops
		options.Counters = &s.counters
		options.Accountant = accounting.Run
		options.Peers = s.reports.Peers()
	}
	if s.cfg.Private != nil {
		if s.privateAt, err = s.findPrivate(ctx, s.cfg.Private); err != nil {
			return err
		}
	}
	s.gateway, err = gateway.New(options)
	return err
}

// operate is the control plane's way into a namespace.
func (s *server) operate(ctx context.Context, name keyspace.Name) (*client.Conn, error) {
	return s.gateway.Operate(ctx, name)
}

// copies connects to the backends only for an app that has been in a move.
func (s *server) copies(ctx context.Context, name keyspace.Name, visit func(operator.Copy) error) error {
	if moved, err := s.gateway.HasMoves(ctx, name); !moved {
		return err
	}
	return s.settings.Load().EachCopy(ctx, name, visit)
}

func (s *server) invalidate(ctx context.Context, r immediate.Request) (immediate.Result, error) {
	if phase(s.phase.Load()) == starting {
		return immediate.Result{}, errors.New("the gateway is starting")
	}
	result, err := immediate.Run(ctx, s.operate, s.copies, s.settings.Load().Directory, r)
	if r.All && !errors.As(err, new(immediate.RequestError)) {
		s.record(ctx, audit.Entry{Action: "invalidate", Target: strings.TrimSuffix(r.App+"."+r.Tenant, "."), Keys: &result.Removed}, err)
	}
	return result, err
}

func (s *server) applyToGateway(cfg *config.Config) {
	s.settings.Store(&migrate.Settings{Directory: cfg.Directory, Backends: s.backends(cfg), Timeout: cfg.Timeouts.Backend})
	s.gateway.Apply(gateway.Config{
		Directory:      cfg.Directory,
		Backends:       s.backends(cfg),
		LoginTimeout:   cfg.Timeouts.Login,
		BackendTimeout: cfg.Timeouts.Backend,
		BufferLimit:    cfg.Buffers,
		ReadCache:      cfg.ReadCache,
	})
}

func (s *server) drain(ctx context.Context) {
	s.control.close()
	ctx, release := untilSignal(ctx, s.Stop)
	defer release()
	if s.stopAccepting() {
		s.Logger.Info("another gateway has taken over the listeners")
		retry.Sleep(ctx, handoverGrace)
	}
	s.phase.Store(int32(draining))
	s.monitor.stop()
	s.worker.Apply(nil)
	s.Logger.Info("draining; signal again to stop at once", "timeout", s.cfg.Timeouts.Drain)
	ctx, cancel := context.WithTimeout(ctx, s.cfg.Timeouts.Drain)
	defer cancel()
	s.gateway.Shutdown(ctx)
}

// close ends what must outlast the drain.
func (s *server) close() {
	s.control.close()
	s.reports.Close()
	if s.private != nil {
		s.private.Stop()
	}
	s.admin.close()
	s.serving.Wait()
	s.tenants.Close()
	s.audit.Close()
	if phase(s.phase.Load()) == draining {
		s.Logger.Info("stopped")
	}
}

// ready answers /readyz, which is open to anyone: it names no backend.
func (s *server) ready() error {
	switch phase(s.phase.Load()) {
	case starting:
		return errors.New("starting")
	case draining:
		return errors.New("draining")
	case serving:
		switch err := s.gateway.Ready(); {
		case errors.Is(err, upstream.ErrRefusesWrites):
			return errors.New("a backend refuses writes")
		case err != nil:
			return errors.New("a backend is down")
		}
		return s.tenantsReady()
	}
	return nil
}

// untilSignal returns a context that ends at the next signal.
func untilSignal(ctx context.Context, signals <-chan os.Signal) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		select {
		case <-signals:
			cancel()
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}
