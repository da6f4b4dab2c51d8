package demo

import (
	"context"
	"fmt"
	"time"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/internal/redis/supervisor"
	"github.com/sublet/sublet/internal/retry"
	"github.com/sublet/sublet/internal/server/config"
)

const patience = 30 * time.Second

// A side says where a login connects. That is all that differs between the two runs
// of a failure.
type side func(login string) (client.Endpoint, error)

func direct(e supervisor.Endpoint) side {
	return func(string) (client.Endpoint, error) { return e.Client(), nil }
}

func through(cfg *config.Config) side {
	return func(login string) (client.Endpoint, error) {
		name, err := keyspace.Parse(login)
		if err != nil {
			return client.Endpoint{}, err
		}
		password, err := cfg.Directory.Password(name)
		return client.Endpoint{Network: cfg.Listen.Network, Address: cfg.Listen.Address, Username: login, Password: password}, err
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
func (a *act) wait(d time.Duration) bool { return retry.Sleep(a.ctx, d) }

// An actor is one connection of an act.
type actor struct {
	*act

	console *client.Conn
}

func (a *act) connect(login string) *actor {
	c := &actor{act: a}
	endpoint, err := a.side(login)
	if err == nil {
		c.console, err = endpoint.Open(a.ctx, patience)
	}
	if err != nil {
		a.fail(fmt.Errorf("connect: %w", err))
	}
	return c
}

func (c *actor) do(command ...string) resp.Value {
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
func (c *actor) fill(stem string, keys int, value string) {
	const pipeline = 100
	for from := 0; from < keys && c.ctx.Err() == nil; from += pipeline {
		var batch client.Batch
		for i := from; i < min(from+pipeline, keys); i++ {
			batch.Add("", nil, "SET", fmt.Sprint(stem, i), value)
		}
		if err := batch.Run(c.console); err != nil {
			c.fail(err)
		}
	}
}

// changed counts those of fill's keys that no longer hold its value.
func (c *actor) changed(stem string, keys int, value string) (n int) {
	for i := range keys {
		if c.do("GET", fmt.Sprint(stem, i)).Text != value {
			n++
		}
	}
	return n
}
