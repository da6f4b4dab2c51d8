package demo

import (
	"context"
	"fmt"
	"time"

	"github.com/sublet/sublet/internal/config"
	"github.com/sublet/sublet/internal/keyspace"
	"github.com/sublet/sublet/internal/resp"
	"github.com/sublet/sublet/internal/space"
	"github.com/sublet/sublet/internal/supervise"
	"github.com/sublet/sublet/internal/upstream"
)

const patience = 30 * time.Second

// A side says where a login connects. That is all that differs between the two runs
// of a failure.
type side func(login string) (upstream.Endpoint, error)

func direct(e supervise.Endpoint) side {
	return func(string) (upstream.Endpoint, error) {
		return upstream.Endpoint{Network: e.Network, Address: e.Address, Password: e.Password}, nil
	}
}

func through(cfg *config.Config) side {
	return func(login string) (upstream.Endpoint, error) {
		name, err := keyspace.Parse(login)
		if err != nil {
			return upstream.Endpoint{}, err
		}
		password, err := cfg.Directory.Password(name)
		return upstream.Endpoint{Network: cfg.Listen.Network, Address: cfg.Listen.Address, Username: login, Password: password}, err
	}
}

// An act is some clients' work on one side. Its first error ends it: from then on
// every command does nothing, and so the work itself need check for none.
type act struct {
	side side
	ctx  context.Context
	fail context.CancelCauseFunc
}

// play runs work, and then closes its connections.
func (s side) play(ctx context.Context, work func(*act)) error {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	work(&act{side: s, ctx: ctx, fail: end})
	return context.Cause(ctx)
}

// wait reports whether the act goes on after some time.
func (a *act) wait(d time.Duration) bool {
	select {
	case <-a.ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// A client is one connection of an act.
type client struct {
	*act

	console *upstream.Console
}

func (a *act) connect(login string) *client {
	c := &client{act: a}
	endpoint, err := a.side(login)
	if err == nil {
		c.console, err = endpoint.Open(a.ctx, patience)
	}
	if err != nil {
		a.fail(fmt.Errorf("connect: %w", err))
	}
	return c
}

func (c *client) do(command ...string) resp.Value {
	if c.ctx.Err() != nil {
		return resp.Value{}
	}
	reply, err := c.console.Call(command...)
	if err != nil {
		c.fail(err)
	}
	return reply
}

// fill sets the keys stem+"0" and so on, in pipelines.
func (c *client) fill(stem string, keys int, value string) {
	const pipeline = 100
	for from := 0; from < keys && c.ctx.Err() == nil; from += pipeline {
		var batch space.Batch
		for i := from; i < min(from+pipeline, keys); i++ {
			batch.Add(0, nil, "SET", fmt.Sprint(stem, i), value)
		}
		if err := batch.Run(c.console); err != nil {
			c.fail(err)
		}
	}
}

// changed counts those of fill's keys that no longer hold its value.
func (c *client) changed(stem string, keys int, value string) (n int) {
	for i := range keys {
		if c.do("GET", fmt.Sprint(stem, i)).Text != value {
			n++
		}
	}
	return n
}
