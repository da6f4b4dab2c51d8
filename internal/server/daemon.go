// Package server assembles a running gateway from a configuration file, and
// takes it through start, reloads and drain. It sees no client's commands.
package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sublet/sublet/internal/gateway"
	"github.com/sublet/sublet/internal/invalidation/immediate"
	"github.com/sublet/sublet/internal/invalidation/worker"
	"github.com/sublet/sublet/internal/limits/accounting"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/ops/migrate"
	"github.com/sublet/sublet/internal/ops/operator"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/supervisor"
	"github.com/sublet/sublet/internal/server/config"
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

// daemon belongs to the goroutine that called Run, except for what ready reads.
type daemon struct {
	Options
	cfg      *config.Config
	private  *supervisor.Server  // if this process runs it
	located  supervisor.Endpoint // of the private Redis, whoever runs it
	worker   *worker.Worker
	settings atomic.Pointer[migrate.Settings]
	gateway  *gateway.Gateway
	doors    map[config.Address]*door
	admin    *adminListener
	meters   counter.Registry
	watcher  *stats.Aggregator
	views    *report.Service
	token    atomic.Value // a string
	phase    atomic.Int32
	serving  sync.WaitGroup
}

// Run serves until it is told to stop, and returns when the drain is over.
func Run(ctx context.Context, opts Options) error {
	cfg, err := opts.load()
	if err != nil {
		return err
	}
	stopping, release := untilSignal(ctx, opts.Stop)
	defer release()

	d := &daemon{Options: opts, cfg: cfg, doors: map[config.Address]*door{}}
	d.worker = worker.New(worker.Options{Redis: d.operate, Meters: &d.meters, Logger: d.Logger, OnlyWatch: d.Role == OnlyGateway})
	d.startViews()
	defer d.close()
	if err := d.start(stopping); err != nil {
		if stopping.Err() != nil && errors.Is(err, context.Canceled) {
			return nil
		}
		return err
	}
	for {
		select {
		case <-opts.Reload:
			if err := d.reload(stopping); err != nil {
				d.Logger.Error("reload failed; the old configuration stays in force", "error", err)
			} else {
				d.Logger.Info("configuration reloaded", "apps", len(d.cfg.Apps))
			}
		case <-stopping.Done():
			d.drain(context.WithoutCancel(ctx))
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

func (d *daemon) start(ctx context.Context) error {
	// Binding comes first: it is quick, and the step most likely to fail.
	bound, err := d.bind(d.cfg)
	if err != nil {
		return err
	}
	// Loading the private Redis's data can be slow, and /healthz must answer meanwhile.
	d.switchAdmin(d.cfg, bound.admin)
	if err := d.startDataPlane(ctx); err != nil {
		bound.closeDoors()
		return err
	}
	if err := d.checkPromises(ctx, d.cfg); err != nil {
		bound.closeDoors()
		d.gateway.Shutdown(ctx)
		return err
	}
	d.applyToGateway(d.cfg)
	d.gateway.AwaitProbes(ctx)
	d.worker.Apply(d.cfg.Invalidation())
	d.applyToViews(ctx, d.cfg, 100*time.Millisecond)
	d.phase.Store(int32(serving))
	d.openDoors(d.cfg, bound.doors)
	if err := d.gateway.Ready(); err != nil {
		d.Logger.Warn("a backend does not answer; its clients get errors until it does", "error", err)
	}
	d.Logger.Info("serving", "version", d.Version, "apps", len(d.cfg.Apps), "pid", os.Getpid())
	if d.Started != nil {
		d.Started(d.cfg)
	}
	return nil
}

func (d *daemon) startDataPlane(ctx context.Context) (err error) {
	options := gateway.Options{Loops: d.cfg.Loops, Logger: d.Logger, Version: d.Version, Meters: &d.meters, Accountant: accounting.Run}
	if d.Role == OnlyWorker {
		options.Loops, options.Accountant, options.Meters = 1, nil, nil
	}
	if d.cfg.Private != nil {
		if d.located, err = d.findPrivate(ctx, d.cfg.Private); err != nil {
			return err
		}
	}
	d.gateway, err = gateway.New(options)
	return err
}

func (d *daemon) findPrivate(ctx context.Context, p *config.Private) (supervisor.Endpoint, error) {
	if d.Role == OnlyWorker {
		return supervisor.Locate(p.Dir)
	}
	program, err := supervisor.Find()
	if err == nil {
		d.private, err = supervisor.Start(ctx, supervisor.Options{Program: program, Dir: p.Dir, MaxMemory: p.MaxMemory, Events: p.Events, Logger: d.Logger})
	}
	if err != nil {
		return supervisor.Endpoint{}, err
	}
	return d.private.Endpoint(), nil
}

// operate is the control plane's way into a namespace.
func (d *daemon) operate(ctx context.Context, name keyspace.Name) (*client.Conn, error) {
	return d.gateway.Operate(ctx, name)
}

// copies connects to the backends only for an app that has been in a move.
func (d *daemon) copies(ctx context.Context, name keyspace.Name, visit func(operator.Copy) error) error {
	if moved, err := d.gateway.HasMoves(ctx, name); !moved {
		return err
	}
	return d.settings.Load().EachCopy(ctx, name, visit)
}

func (d *daemon) erase(ctx context.Context, r immediate.Request) (immediate.Result, error) {
	if phase(d.phase.Load()) == starting {
		return immediate.Result{}, errors.New("the gateway is starting")
	}
	return immediate.Run(ctx, d.operate, d.copies, d.settings.Load().Directory, r)
}

// reload does everything that can fail before it changes anything.
func (d *daemon) reload(ctx context.Context) error {
	cfg, err := d.load()
	if err != nil {
		return err
	}
	if err := needsRestart(d.cfg, cfg); err != nil {
		return err
	}
	if err := d.checkPromises(ctx, cfg); err != nil {
		return err
	}
	bound, err := d.bind(cfg)
	if err != nil {
		return err
	}
	// Apply drops the clients whom a door no longer vouches for, so old doors
	// change before it. New doors may name new apps, so they open after it.
	d.updateDoors(cfg)
	d.applyToGateway(cfg)
	d.worker.Apply(cfg.Invalidation())
	d.applyToViews(ctx, cfg, 0)
	d.openDoors(cfg, bound.doors)
	d.switchAdmin(cfg, bound.admin)
	d.cfg = cfg
	return nil
}

func needsRestart(old, next *config.Config) error {
	switch {
	case old.Loops != next.Loops:
		return errors.New("changing `loops` needs a restart")
	case (old.Private == nil) != (next.Private == nil):
		return errors.New("changing between the private Redis and `backends` needs a restart")
	case old.Private != nil && *old.Private != *next.Private:
		return errors.New("changing `private` needs a restart")
	}
	return nil
}

func (d *daemon) backends(cfg *config.Config) map[string]client.Endpoint {
	if cfg.Private == nil {
		return cfg.Backends
	}
	return privateBackends(d.located)
}

// Backends returns a config's backends, or else the private Redis that another process runs.
func Backends(cfg *config.Config) (map[string]client.Endpoint, error) {
	if cfg.Private == nil {
		return cfg.Backends, nil
	}
	e, err := supervisor.Locate(cfg.Private.Dir)
	if err != nil {
		return nil, err
	}
	return privateBackends(e), nil
}

func privateBackends(e supervisor.Endpoint) map[string]client.Endpoint {
	return map[string]client.Endpoint{config.DefaultBackend: {Network: e.Network, Address: e.Address, Password: e.Password}}
}

func (d *daemon) applyToGateway(cfg *config.Config) {
	d.settings.Store(&migrate.Settings{Directory: cfg.Directory, Backends: d.backends(cfg), Timeout: cfg.Timeouts.Backend})
	d.gateway.Apply(gateway.Config{
		Directory:      cfg.Directory,
		Backends:       d.backends(cfg),
		LoginTimeout:   cfg.Timeouts.Login,
		BackendTimeout: cfg.Timeouts.Backend,
		BufferLimit:    cfg.Buffers,
	})
}

func (d *daemon) drain(ctx context.Context) {
	d.phase.Store(int32(draining))
	for _, door := range d.doors {
		_ = door.listener.Close()
	}
	d.worker.Apply(nil)
	d.Logger.Info("draining; signal again to stop at once", "timeout", d.cfg.Timeouts.Drain)
	ctx, release := untilSignal(ctx, d.Stop)
	defer release()
	ctx, cancel := context.WithTimeout(ctx, d.cfg.Timeouts.Drain)
	defer cancel()
	d.gateway.Shutdown(ctx)
}

// close ends what must outlast the drain.
func (d *daemon) close() {
	d.views.Close()
	if d.private != nil {
		d.private.Stop()
	}
	d.admin.close()
	d.serving.Wait()
	if phase(d.phase.Load()) == draining {
		d.Logger.Info("stopped")
	}
}

// ready answers /readyz, which is open to anyone: it names no backend.
func (d *daemon) ready() error {
	switch phase(d.phase.Load()) {
	case starting:
		return errors.New("starting")
	case draining:
		return errors.New("draining")
	case serving:
		if d.gateway.Ready() != nil {
			return errors.New("a backend is down")
		}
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
