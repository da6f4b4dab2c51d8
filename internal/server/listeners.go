package server

import (
	"crypto/tls"
	"errors"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/sublet/sublet/internal/gateway"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/server/admin"
	"github.com/sublet/sublet/internal/server/config"
	"github.com/sublet/sublet/internal/telemetry/prom"
)

// A clientListener is a socket for clients, and how it lets them in.
type clientListener struct {
	socket *socket
	config *gateway.Listener
}

type adminListener struct {
	socket *socket
	http   *http.Server
}

// boundSockets are bound, but not yet accepting.
type boundSockets struct {
	clients map[config.Address]*socket
	admin   *socket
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
func (s *server) bind(cfg *config.Config) (*boundSockets, error) {
	bound := &boundSockets{clients: map[config.Address]*socket{}}
	for address := range s.listenersOf(cfg) {
		if s.listeners[address] != nil {
			continue
		}
		ln, err := s.openSocket(address, cfg, true)
		if err != nil {
			bound.close()
			return nil, err
		}
		bound.clients[address] = ln
	}
	if address := cfg.Admin.Listen; address != (config.Address{}) && !s.admin.isAt(address) {
		ln, err := s.openSocket(address, cfg, false)
		if err != nil {
			bound.close()
			return nil, err
		}
		bound.admin = ln
	}
	return bound, nil
}

func (b *boundSockets) all() []*socket {
	all := slices.Collect(maps.Values(b.clients))
	if b.admin != nil {
		all = append(all, b.admin)
	}
	return all
}

// borrowed reports whether another gateway accepts on any of them.
func (b *boundSockets) borrowed() bool { return slices.ContainsFunc(b.all(), (*socket).shared) }

func (b *boundSockets) takeAdmin() *socket {
	admin := b.admin
	b.admin = nil
	return admin
}

func (b *boundSockets) close() {
	for _, ln := range b.all() {
		ln.release()
	}
}

// stopAccepting closes the clients' listeners, and reports whether another gateway goes on with
// any. The admin listener outlasts the drain, unless another gateway answers there.
func (s *server) stopAccepting() (succeeded bool) {
	for _, listener := range s.listeners {
		if listener.socket.release() {
			succeeded = true
		}
	}
	if s.admin != nil {
		s.admin.http.SetKeepAlivesEnabled(false)
		s.admin.socket.yield()
	}
	return succeeded
}

// updateListeners gives the open listeners their settings in cfg, and closes those that
// it no longer has.
func (s *server) updateListeners(cfg *config.Config) {
	wanted := s.listenersOf(cfg)
	for address, listener := range s.listeners {
		wants, kept := wanted[address]
		if !kept {
			// Closed first, or a TLS listener would take plain text for a moment.
			listener.socket.release()
			delete(s.listeners, address)
			s.Logger.Info("stopped listening", "address", address.String())
		}
		listener.config.Set(wants)
	}
}

func (s *server) openListeners(cfg *config.Config, sockets map[config.Address]*socket) {
	wanted := s.listenersOf(cfg)
	for address, ln := range sockets {
		wants := wanted[address]
		opened := &clientListener{socket: ln, config: gateway.NewListener(wants)}
		s.listeners[address] = opened
		s.serving.Go(func() { s.gateway.Serve(ln.Listener, opened.config) })
		if wants.App == (keyspace.Name{}) {
			s.Logger.Info("listening", "address", ln.Addr().String(), "tls", wants.TLS != nil)
		} else {
			s.Logger.Info("listening", "address", ln.Addr().String(), "app", wants.App.String())
		}
	}
}

// switchAdmin moves the admin listener to where cfg wants it. ln is what bind
// made for that.
func (s *server) switchAdmin(cfg *config.Config, ln *socket) {
	stays := s.admin.isAt(cfg.Admin.Listen)
	if !stays { // Closed first, or a TLS listener could take plain text for a moment.
		s.admin.close()
		s.admin = nil
	}
	s.inboxes.Store(new(inboxes(cfg)))
	before := s.adminTerms.Swap(&cfg.Admin)
	if stays && (before.TLS != nil || cfg.Admin.TLS != nil) {
		s.admin.closeIdle()
	}
	if stays || ln == nil {
		return
	}
	httpServer := admin.NewServer(admin.Options{
		Ready: s.ready, Tokens: func() []string { return s.adminTerms.Load().Tokens },
		Metrics: prom.Handler(prom.Options{Counters: &s.counters, Aggregator: s.aggregator, Reports: s.reports, Invalidation: s.worker.Status}),
		Events:  admin.Events{Inbox: s.inboxOf, Publish: s.publish},
		Reports: s.reports, Invalidate: s.invalidate, Export: s.export, Tenants: admin.Tenants{Service: s.tenantService, Record: s.record}, Logger: s.Logger,
	})
	s.admin = &adminListener{socket: ln, http: httpServer}
	s.serving.Go(func() {
		if err := httpServer.Serve(securedListener{ln, &s.adminTerms}); !errors.Is(err, http.ErrServerClosed) && !errors.Is(err, net.ErrClosed) {
			s.Logger.Error("the admin listener failed", "error", err)
		}
	})
	s.Logger.Info("admin listening", "address", ln.Addr().String(), "tls", cfg.Admin.TLS != nil)
}

// A securedListener gives each connection the TLS settings that are in force when it arrives.
type securedListener struct {
	net.Listener

	terms *atomic.Pointer[config.Admin]
}

func (l securedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if settings := l.terms.Load().TLS; err == nil && settings != nil {
		return tls.Server(conn, settings), nil
	}
	return conn, err
}

// closeIdle has the clients that keep a connection open, as scrapers do for good, shake hands anew.
func (a *adminListener) closeIdle() {
	a.http.SetKeepAlivesEnabled(false)
	a.http.SetKeepAlivesEnabled(true)
}

func (a *adminListener) isAt(address config.Address) bool {
	return a != nil && a.socket.address == address
}

func (a *adminListener) close() {
	if a != nil {
		a.socket.release()
		_ = a.http.Close()
	}
}
