package demo

import (
	"context"
	"fmt"
	"time"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/internal/redis/supervisor"
	"github.com/sublet/sublet/internal/retry"
	"github.com/sublet/sublet/internal/server/config"
)

const patience = 30 * time.Second

// endpoints say where a login connects. That is all that differs between the two runs
// of a failure.
type endpoints func(login string) (client.Endpoint, error)

func direct(e supervisor.Endpoint) endpoints {
	return func(string) (client.Endpoint, error) { return e.Client(), nil }
}

func through(cfg *config.Config) endpoints {
	return func(login string) (client.Endpoint, error) {
		name, err := keyspace.Parse(login)
		if err != nil {
			return client.Endpoint{}, err
		}
		password, err := cfg.Directory.Password(settings.Login{Name: name})
		return client.Endpoint{Network: cfg.Listen.Network, Address: cfg.Listen.Address, Username: login, Password: password}, err
	}
}

// A run is some clients' work, with or without the gateway. Its first error ends it: from then on
// every command does nothing, and so the work itself need check for none.
type run struct {
	endpoints endpoints
	ctx       context.Context
	fail      context.CancelCauseFunc
}

// run does work, and then closes its connections.
func (s endpoints) run(ctx context.Context, work func(*run)) error {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	work(&run{endpoints: s, ctx: ctx, fail: end})
	return context.Cause(ctx)
}

// wait reports whether the run goes on after some time.
func (a *run) wait(d time.Duration) bool { return retry.Sleep(a.ctx, d) }

// A connection belongs to one client of a run.
type connection struct {
	*run

	conn *client.Conn
}

func (a *run) connect(login string) *connection {
	c := &connection{run: a}
	endpoint, err := a.endpoints(login)
	if err == nil {
		c.conn, err = endpoint.Open(a.ctx, patience)
	}
	if err != nil {
		a.fail(fmt.Errorf("connect: %w", err))
	}
	return c
}

func (c *connection) do(command ...string) resp.Value {
	if c.ctx.Err() != nil {
		return resp.Value{}
	}
	reply, err := c.conn.Call(command...)
	if err != nil {
		c.fail(err)
	}
	return reply
}

// fill sets the keys stem+"0" and so on, in pipelines.
func (c *connection) fill(stem string, keys int, value string) {
	const pipeline = 100
	for from := 0; from < keys && c.ctx.Err() == nil; from += pipeline {
		var batch client.Batch
		for i := from; i < min(from+pipeline, keys); i++ {
			batch.Add("", nil, "SET", fmt.Sprint(stem, i), value)
		}
		if err := batch.Run(c.conn); err != nil {
			c.fail(err)
		}
	}
}

// changed counts those of fill's keys that no longer hold its value.
func (c *connection) changed(stem string, keys int, value string) (n int) {
	for i := range keys {
		if c.do("GET", fmt.Sprint(stem, i)).Text != value {
			n++
		}
	}
	return n
}
