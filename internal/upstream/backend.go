package upstream

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync/atomic"
	"time"
)

const (
	probeEvery = time.Second
	retryEvery = 100 * time.Millisecond
	// maxDial bounds the making of a connection, unless Settings.Timeout is less.
	maxDial = 3 * time.Second
)

// Settings are what a reload may change about a backend.
type Settings struct {
	Name     string
	Endpoint Endpoint
	// Timeout is how long the server may stay silent while it owes a reply.
	Timeout time.Duration
}

// A Backend is one server, shared by all loops. It watches the server from a
// goroutine of its own, and is safe for concurrent use.
type Backend struct {
	logger   *slog.Logger
	settings atomic.Pointer[Settings]
	facts    atomic.Pointer[Facts]
	health   atomic.Pointer[health]
	// silences counts the times that the server stopped answering. A link that
	// only waits, for a message or in a blocking command, cannot tell by itself.
	silences atomic.Int64
	answers  atomic.Int64 // probes that found no script running
	watchdog Watchdog
	hurry    chan struct{}

	life   context.Context
	cancel context.CancelFunc
	probed chan struct{}
	done   chan struct{}
}

type health struct {
	err error // why the server is not ready
	// closed means that no connection should be tried: the server is silent,
	// unfit, or has never said which commands it has.
	closed bool
	fit    bool // it has answered, and was not found unfit
}

// NewBackend starts to watch a server.
func NewBackend(settings Settings, logger *slog.Logger, watchdog Watchdog) *Backend {
	b := &Backend{logger: logger, watchdog: watchdog, hurry: make(chan struct{}, 1), probed: make(chan struct{}), done: make(chan struct{})}
	b.life, b.cancel = context.WithCancel(context.Background())
	b.settings.Store(&settings)
	b.facts.Store(Unprobed())
	b.health.Store(&health{err: errors.New("it has not answered yet"), closed: true})
	go b.watch()
	return b
}

// Update applies to the connections that are made from now on.
func (b *Backend) Update(settings Settings) { b.settings.Store(&settings) }

// Close stops watching the server.
func (b *Backend) Close() {
	b.cancel()
	<-b.done
}

// Name returns the backend's name in the configuration.
func (b *Backend) Name() string { return b.settings.Load().Name }

// Timeout returns how long the server may stay silent while it owes a reply.
func (b *Backend) Timeout() time.Duration { return b.settings.Load().Timeout }

// Facts returns what the server last said of itself.
func (b *Backend) Facts() *Facts { return b.facts.Load() }

// Probed is closed once the server has answered or failed to for the first time.
func (b *Backend) Probed() <-chan struct{} { return b.probed }

// Ready says why the server cannot serve, if it cannot.
func (b *Backend) Ready() error {
	if err := b.health.Load().err; err != nil {
		return fmt.Errorf("backend %s: %w", b.settings.Load().Name, err)
	}
	return nil
}

func (b *Backend) watch() {
	defer close(b.done)
	for {
		err := b.follow()
		if b.life.Err() != nil {
			return
		}
		var netErr net.Error
		silent, before := errors.As(err, &netErr) && netErr.Timeout(), b.health.Load()
		if silent && !before.closed {
			b.silences.Add(1)
		}
		b.report(health{err: err, closed: silent || !before.fit, fit: before.fit})
		if !b.sleep(retryEvery) {
			return
		}
	}
}

// follow probes the server over one connection, until that fails.
func (b *Backend) follow() error {
	c, err := b.Open(b.life)
	if err != nil {
		return err
	}
	defer c.Close()
	var p prober
	for {
		now, err := p.probe(b, c)
		if err != nil {
			return err
		}
		b.report(now)
		pause := probeEvery
		if now.err != nil {
			pause = retryEvery
		}
		if !b.sleep(pause) {
			return b.life.Err()
		}
	}
}

func (b *Backend) report(now health) {
	before, first := b.health.Swap(&now), false
	select {
	case <-b.probed:
	default:
		first = true
		defer close(b.probed)
	}
	switch name := b.settings.Load().Name; {
	case now.err != nil && (first || before.err == nil):
		b.logger.Warn("backend is not ready", "backend", name, "error", now.err)
	case now.err == nil && before.err != nil:
		server, version := b.Facts().Server()
		b.logger.Info("backend is ready", "backend", name, "server", server, "version", version)
	}
}

func (b *Backend) sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-b.hurry:
		return true
	case <-b.life.Done():
		return false
	}
}

func (b *Backend) probeNow() {
	select {
	case b.hurry <- struct{}{}:
	default:
	}
}
