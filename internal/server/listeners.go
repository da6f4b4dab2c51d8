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

// A clientListener is a socket for clients, and how it lets them in.
type clientListener struct {
	socket net.Listener
	config *gateway.Listener
}

type adminListener struct {
	address config.Address
	http    *http.Server
}

// boundSockets are bound, but not yet accepting.
type boundSockets struct {
	clients map[config.Address]net.Listener
	admin   net.Listener
}

func (s *server) listenersOf(cfg *config.Config) map[config.Address]gateway.ListenerConfig {
	if s.Role == OnlyWorker {
		return nil
	}
	listeners := map[config.Address]gateway.ListenerConfig{cfg.Listen: {TLS: cfg.TLS}}
	for _, app := range cfg.Apps {
		if app.Listen != (config.Address{}) {
			listeners[app.Listen] = gateway.ListenerConfig{App: app.Name}
		}
	}
	return listeners
}

// bind binds every address of cfg that is not open already, or none of them.
func (s *server) bind(cfg *config.Config) (boundSockets, error) {
	bound := boundSockets{clients: map[config.Address]net.Listener{}}
	for address := range s.listenersOf(cfg) {
		if s.listeners[address] != nil {
			continue
		}
		ln, err := listen(address)
		if err != nil {
			bound.closeClients()
			return boundSockets{}, err
		}
		bound.clients[address] = ln
	}
	if address := cfg.Admin.Listen; address != (config.Address{}) && !s.admin.isAt(address) {
		ln, err := listen(address)
		if err != nil {
			bound.closeClients()
			return boundSockets{}, err
		}
		bound.admin = ln
	}
	return bound, nil
}

func (n boundSockets) closeClients() {
	for _, ln := range n.clients {
		_ = ln.Close()
	}
}

// updateListeners gives the open listeners their settings in cfg, and closes those that
// it no longer has.
func (s *server) updateListeners(cfg *config.Config) {
	wanted := s.listenersOf(cfg)
	for address, listener := range s.listeners {
		wants, kept := wanted[address]
		if !kept {
			// Closed first, or a TLS listener would take plain text for a moment.
			_ = listener.socket.Close()
			delete(s.listeners, address)
			s.Logger.Info("stopped listening", "address", address.String())
		}
		listener.config.Set(wants)
	}
}

func (s *server) openListeners(cfg *config.Config, sockets map[config.Address]net.Listener) {
	wanted := s.listenersOf(cfg)
	for address, ln := range sockets {
		wants := wanted[address]
		opened := &clientListener{socket: ln, config: gateway.NewListener(wants)}
		s.listeners[address] = opened
		s.serving.Go(func() { s.gateway.Serve(ln, opened.config) })
		if wants.App == (keyspace.Name{}) {
			s.Logger.Info("listening", "address", ln.Addr().String(), "tls", wants.TLS != nil)
		} else {
			s.Logger.Info("listening", "address", ln.Addr().String(), "app", wants.App.String())
		}
	}
}

// switchAdmin moves the admin listener to where cfg wants it. ln is what bind
// made for that.
func (s *server) switchAdmin(cfg *config.Config, ln net.Listener) {
	s.token.Store(cfg.Admin.Token)
	if s.admin.isAt(cfg.Admin.Listen) {
		return
	}
	s.admin.close()
	s.admin = nil
	if ln == nil {
		return
	}
	httpServer := admin.NewServer(admin.Options{
		Ready: s.ready, Token: func() string { return s.token.Load().(string) },
		Metrics: prom.Handler(prom.Options{Counters: &s.counters, Aggregator: s.aggregator, Reports: s.reports, Invalidation: s.worker.Status}),
		Reports: s.reports, Invalidate: s.invalidate, Logger: s.Logger,
	})
	s.admin = &adminListener{address: cfg.Admin.Listen, http: httpServer}
	s.serving.Go(func() {
		if err := httpServer.Serve(ln); !errors.Is(err, http.ErrServerClosed) {
			s.Logger.Error("the admin listener failed", "error", err)
		}
	})
	s.Logger.Info("admin listening", "address", ln.Addr().String())
}

func (a *adminListener) isAt(address config.Address) bool {
	return a != nil && a.address == address
}

func (a *adminListener) close() {
	if a != nil {
		_ = a.http.Close()
	}
}
