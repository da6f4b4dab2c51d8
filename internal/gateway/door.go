package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sublet/sublet/internal/keyspace"
	"github.com/sublet/sublet/internal/loop"
)

// A DoorConfig gives the terms on which a listener lets clients in.
type DoorConfig struct {
	App keyspace.Name // if set, clients arrive logged in as this app
	TLS *tls.Config
}

// A Door holds a listener's terms, which a reload may change.
type Door struct{ config atomic.Pointer[DoorConfig] }

// NewDoor returns a door with the given terms.
func NewDoor(config DoorConfig) *Door {
	d := new(Door)
	d.Set(config)
	return d
}

// Set changes the terms for new clients. The next Gateway.Apply drops those
// whom the door logged in as an app that it no longer names.
func (d *Door) Set(config DoorConfig) { d.config.Store(&config) }

func (d *Door) app() keyspace.Name { return d.config.Load().App }

// Serve accepts clients until ln is closed.
func (g *Gateway) Serve(ln net.Listener, door *Door) {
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
			g.welcome(ctx, conn, door, loop.Setup{})
		} else {
			handshakes.Go(func() {
				ctx, cancel := context.WithTimeout(ctx, g.view.Load().loginTimeout)
				defer cancel()
				g.welcome(ctx, conn, door, loop.Setup{Secure: func(conn net.Conn) *tls.Conn { return tls.Server(conn, config) }})
			})
		}
	}
}

func (g *Gateway) welcome(ctx context.Context, conn net.Conn, door *Door, setup loop.Setup) {
	w := g.workers[g.turn.Add(1)%uint64(len(g.workers))]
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
