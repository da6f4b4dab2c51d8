package main

import (
	"context"
	"fmt"
	"time"
)

const (
	idleTargetClients = 10_000
	idleTargetMiB     = 40
)

// A footprint is the gateway's resident size, in MiB, without and with idle clients.
type footprint struct {
	clients       int
	before, after float64
}

// measureIdle connects clients that each log in, write a key, and then say nothing.
func measureIdle(ctx context.Context, p programs, clients int) (footprint, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	r, err := startRig(ctx, p)
	if err != nil {
		return footprint{}, err
	}
	defer r.stop()
	f, err := holdIdle(ctx, r.servers[gateway], clients)
	if err != nil {
		return f, r.explain(err)
	}
	return f, nil
}

func holdIdle(ctx context.Context, server *server, clients int) (f footprint, err error) {
	f.clients = clients
	if f.before, err = server.residentMiB(ctx); err != nil {
		return f, err
	}

	idle := make([]*client, clients)
	for i := range idle {
		if idle[i], err = server.dial(ctx); err != nil {
			return f, fmt.Errorf("client %d: %w; raise ulimit -n, or lower -idle-clients", i+1, err)
		}
		defer idle[i].close()
		if _, err := idle[i].do("SET", keyName(i), "x"); err != nil {
			return f, fmt.Errorf("client %d: %w", i+1, err)
		}
	}
	time.Sleep(time.Second)
	if f.after, err = server.residentMiB(ctx); err != nil {
		return f, err
	}

	// A gateway that had dropped its clients would look small.
	for i, c := range idle {
		if _, err := c.do("GET", keyName(i)); err != nil {
			return f, fmt.Errorf("client %d, after idling: %w", i+1, err)
		}
	}
	return f, nil
}
