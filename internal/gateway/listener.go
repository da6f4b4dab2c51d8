package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sublet/sublet/internal/gateway/eventloop"
	"github.com/sublet/sublet/internal/namespace/keyspace"
)

// A ListenerConfig gives the terms on which a listener lets clients in.
type ListenerConfig struct {
	App keyspace.Name // if set, clients arrive logged in as this app
	TLS *tls.Config
}

// A Listener holds those terms, which a reload may change.
type Listener struct {
	config atomic.Pointer[ListenerConfig]
}

// NewListener returns a listener with the given terms.
func NewListener(config ListenerConfig) *Listener {
	l := new(Listener)
	l.Set(config)
	return l
}

// Set changes the terms for new clients. The next Gateway.Apply drops those
// whom the listener logged in as an app that it no longer names.
func (l *Listener) Set(config ListenerConfig) { l.config.Store(&config) }

func (l *Listener) app() keyspace.Name { return l.config.Load().App }

// Serve accepts clients until ln is closed. It returns when their handshakes are over, or the gateway has stopped.
// It is fastest with a listener from eventloop.TakeListener.
func (g *Gateway) Serve(ln net.Listener, listener *Listener) {
	g.threads[0].loop.Listen(ln, acceptor{g, listener})
	var handshakes sync.WaitGroup
	defer handshakes.Wait()
	for failing := false; ; {
		conn, err := ln.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // Most often the process is out of descriptors, which passes.
			if !failing {
				g.options.Logger.Warn("cannot accept clients", "address", ln.Addr().String(), "error", err)
			}
			failing = true
			time.Sleep(20 * time.Millisecond)
			continue
		}
		failing = false
		if config := listener.config.Load().TLS; config == nil {
			g.accept(g.life, conn, listener, eventloop.Setup{})
		} else {
			handshakes.Go(func() {
				ctx, cancel := context.WithTimeout(g.life, g.snapshot.Load().loginTimeout)
				defer cancel()
				g.accept(ctx, conn, listener, eventloop.Setup{Secure: func(conn net.Conn) *tls.Conn { return tls.Server(conn, config) }})
			})
		}
	}
}

func (g *Gateway) accept(ctx context.Context, conn net.Conn, listener *Listener, setup eventloop.Setup) {
	t := g.nextThread()
	s := newSession(t, listener)
	s.client.addr, s.client.localAddr = conn.RemoteAddr().String(), conn.LocalAddr().String()
	if conn.LocalAddr().Network() == "unix" { // As Redis shows them.
		s.client.localAddr += ":0"
		s.client.addr = s.client.localAddr
	}
	socket, err := t.loop.Prepare(ctx, conn, setup)
	if err != nil {
		t.loop.Post(func() { t.warn("client dropped", "addr", s.client.addr, "reason", err.Error()) })
	} else {
		s.startLater(socket)
	}
}

func (g *Gateway) nextThread() *ioThread { return g.threads[g.turn.Add(1)%uint64(len(g.threads))] }

// startLater is start from outside the session's thread.
func (s *session) startLater(socket *eventloop.Socket) {
	if !s.thread.loop.Post(func() { s.start(socket) }) {
		socket.Close()
	}
}

// An acceptor takes the clients that the first thread accepts itself.
type acceptor struct {
	gateway  *Gateway
	listener *Listener
}

// Plain is for the loop.
func (a acceptor) Plain() bool { return a.listener.config.Load().TLS == nil }

// Accepted is for the loop.
func (a acceptor) Accepted(arrival eventloop.Arrival) {
	t := a.gateway.nextThread()
	s := newSession(t, a.listener)
	s.client.addr, s.client.localAddr = arrival.Remote, arrival.Local
	if socket := t.loop.Adopt(arrival); t == a.gateway.threads[0] {
		s.start(socket)
	} else {
		s.startLater(socket)
	}
}
