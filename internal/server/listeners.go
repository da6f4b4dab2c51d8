package server

import (
	"errors"
	"net"
	"net/http"

	"github.com/sublet/sublet/internal/gateway"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/server/admin"
	"github.com/sublet/sublet/internal/server/config"
	"github.com/sublet/sublet/internal/telemetry/prom"
)

// door is a listener for clients, and the terms on which it lets them in.
type door struct {
	listener net.Listener
	terms    *gateway.Listener
}

type adminListener struct {
	address config.Address
	server  *http.Server
}

// newListeners are bound, but not yet accepting.
type newListeners struct {
	doors map[config.Address]net.Listener
	admin net.Listener
}

func (d *daemon) doorsOf(cfg *config.Config) map[config.Address]gateway.ListenerConfig {
	if d.Role == OnlyWorker {
		return nil
	}
	doors := map[config.Address]gateway.ListenerConfig{cfg.Listen: {TLS: cfg.TLS}}
	for _, app := range cfg.Apps {
		if app.Listen != (config.Address{}) {
			doors[app.Listen] = gateway.ListenerConfig{App: app.Name}
		}
	}
	return doors
}

// bind binds every address of cfg that is not open already, or none of them.
func (d *daemon) bind(cfg *config.Config) (newListeners, error) {
	bound := newListeners{doors: map[config.Address]net.Listener{}}
	for address := range d.doorsOf(cfg) {
		if d.doors[address] != nil {
			continue
		}
		ln, err := listen(address)
		if err != nil {
			bound.closeDoors()
			return newListeners{}, err
		}
		bound.doors[address] = ln
	}
	if address := cfg.Admin.Listen; address != (config.Address{}) && !d.admin.isAt(address) {
		ln, err := listen(address)
		if err != nil {
			bound.closeDoors()
			return newListeners{}, err
		}
		bound.admin = ln
	}
	return bound, nil
}

func (n newListeners) closeDoors() {
	for _, ln := range n.doors {
		_ = ln.Close()
	}
}

// updateDoors gives the open doors their terms under cfg, and closes those that
// it no longer has.
func (d *daemon) updateDoors(cfg *config.Config) {
	wanted := d.doorsOf(cfg)
	for address, door := range d.doors {
		terms, kept := wanted[address]
		if !kept {
			// Closed first, or a TLS listener would take plain text for a moment.
			_ = door.listener.Close()
			delete(d.doors, address)
			d.Logger.Info("stopped listening", "address", address.String())
		}
		door.terms.Set(terms)
	}
}

func (d *daemon) openDoors(cfg *config.Config, listeners map[config.Address]net.Listener) {
	wanted := d.doorsOf(cfg)
	for address, ln := range listeners {
		terms := wanted[address]
		opened := &door{listener: ln, terms: gateway.NewListener(terms)}
		d.doors[address] = opened
		d.serving.Go(func() { d.gateway.Serve(ln, opened.terms) })
		if terms.App == (keyspace.Name{}) {
			d.Logger.Info("listening", "address", ln.Addr().String(), "tls", terms.TLS != nil)
		} else {
			d.Logger.Info("listening", "address", ln.Addr().String(), "app", terms.App.String())
		}
	}
}

// switchAdmin moves the admin listener to where cfg wants it. ln is what bind
// made for that.
func (d *daemon) switchAdmin(cfg *config.Config, ln net.Listener) {
	d.token.Store(cfg.Admin.Token)
	if d.admin.isAt(cfg.Admin.Listen) {
		return
	}
	d.admin.close()
	d.admin = nil
	if ln == nil {
		return
	}
	server := admin.NewServer(admin.Options{
		Ready: d.ready, Token: func() string { return d.token.Load().(string) },
		Metrics: prom.Handler(prom.Options{Counters: &d.meters, Aggregator: d.watcher, Reports: d.views, Invalidation: d.worker.Status}),
		Reports: d.views, Invalidate: d.erase, Logger: d.Logger,
	})
	d.admin = &adminListener{address: cfg.Admin.Listen, server: server}
	d.serving.Go(func() {
		if err := server.Serve(ln); !errors.Is(err, http.ErrServerClosed) {
			d.Logger.Error("the admin listener failed", "error", err)
		}
	})
	d.Logger.Info("admin listening", "address", ln.Addr().String())
}

func (a *adminListener) isAt(address config.Address) bool {
	return a != nil && a.address == address
}

func (a *adminListener) close() {
	if a != nil {
		_ = a.server.Close()
	}
}
