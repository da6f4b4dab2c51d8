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

// A Listener holds a listener's terms, which a reload may change.
type Listener struct {
	config atomic.Pointer[ListenerConfig]
}

// NewListener returns a door with the given terms.
func NewListener(config ListenerConfig) *Listener {
	d := new(Listener)
	d.Set(config)
	return d
}

// Set changes the terms for new clients. The next Gateway.Apply drops those
// whom the door logged in as an app that it no longer names.
func (d *Listener) Set(config ListenerConfig) { d.config.Store(&config) }

func (d *Listener) app() keyspace.Name { return d.config.Load().App }

// Serve accepts clients until ln is closed.
func (g *Gateway) Serve(ln net.Listener, door *Listener) {
	ctx, cancel := context.WithCancel(g.life)
	var handshakes sync.WaitGroup
	defer handshakes.Wait()
	defer cancel()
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
		if config := door.config.Load().TLS; config == nil {
			g.accept(ctx, conn, door, eventloop.Setup{})
		} else {
			handshakes.Go(func() {
				ctx, cancel := context.WithTimeout(ctx, g.view.Load().loginTimeout)
				defer cancel()
				g.accept(ctx, conn, door, eventloop.Setup{Secure: func(conn net.Conn) *tls.Conn { return tls.Server(conn, config) }})
			})
		}
	}
}

func (g *Gateway) accept(ctx context.Context, conn net.Conn, door *Listener, setup eventloop.Setup) {
	w := g.threads[g.turn.Add(1)%uint64(len(g.threads))]
	s := &session{w: w, door: door, addr: conn.RemoteAddr().String(), localAddr: conn.LocalAddr().String()}
	if conn.LocalAddr().Network() == "unix" { // As Redis shows them.
		s.localAddr += ":0"
		s.addr = s.localAddr
	}
	socket, err := w.loop.Prepare(ctx, conn, setup)
	if err != nil {
		w.loop.Post(func() { w.warn("client dropped", "addr", s.addr, "reason", err.Error()) })
	} else if !w.loop.Post(func() { s.start(socket) }) {
		socket.Close()
	}
}
