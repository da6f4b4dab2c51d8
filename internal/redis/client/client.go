package client

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sublet/sublet/internal/redis/cluster"
	"github.com/sublet/sublet/internal/redis/hashslot"
	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/internal/retry"
)

// A Client is a blocking way to a whole backend, of any kind, for one goroutine.
// It takes stored names. It follows redirections, and never sends a command again
// that may have run: after a lost connection, the next call connects anew.
type Client struct {
	// Connected, if set, is called for each new connection before it is used.
	Connected func() error

	ctx      context.Context //nolint:containedctx // It ends the client.
	endpoint Endpoint
	timeout  time.Duration
	servers  *cluster.Map
	stale    bool
	conns    map[string]*Conn
}

// Connect finds a backend's servers. The client ends with ctx, and waits for no reply longer than timeout.
func Connect(ctx context.Context, endpoint Endpoint, timeout time.Duration) (*Client, error) {
	c := &Client{ctx: ctx, endpoint: endpoint, timeout: timeout, conns: map[string]*Conn{}}
	return c, c.Refresh()
}

// Refresh finds the servers again.
func (c *Client) Refresh() error {
	servers, err := c.endpoint.Discover(c.ctx, c.timeout, c.servers)
	if err == nil {
		c.servers, c.stale = servers, false
	}
	return err
}

// Servers returns what the last Refresh found.
func (c *Client) Servers() *cluster.Map { return c.servers }

// Owner returns the address of the primary that has a key.
func (c *Client) Owner(key string) string {
	if len(c.servers.Primaries) == 1 {
		return c.servers.Primaries[0].Address
	}
	return c.servers.Primaries[c.servers.Owner(hashslot.Of(key))].Address
}

// Endpoint returns how to reach one of those servers.
func (c *Client) Endpoint(address string) *Endpoint { return c.endpoint.At(address) }

// Close closes all connections.
func (c *Client) Close() {
	for address := range c.conns {
		c.drop(address)
	}
}

func (c *Client) drop(address string) {
	if conn := c.conns[address]; conn != nil {
		conn.Close()
	}
	delete(c.conns, address)
	c.stale = true
}

func (c *Client) exchange(address string, request []byte, replies int, visit func(frame []byte)) error {
	return c.exchangeWhile(address, request, func() {}, replies, visit)
}

func (c *Client) exchangeWhile(address string, request []byte, work func(), replies int, visit func(frame []byte)) (err error) {
	if c.conns[address] == nil {
		c.conns[address], err = c.endpoint.At(address).Open(c.ctx, c.timeout)
		if err == nil && c.Connected != nil {
			err = c.Connected()
		}
	}
	if err == nil {
		err = c.conns[address].PipelineWhile(request, work, replies, visit)
	}
	if err != nil {
		c.drop(address)
	}
	return err
}

// CallAt runs a command on one server. An error reply is an error.
func (c *Client) CallAt(address string, command ...string) (reply resp.Value, err error) {
	err = c.exchange(address, resp.AppendCommand(nil, command...), 1, func(frame []byte) { reply = resp.Decode(frame) })
	return reply, errors.Join(err, errorOf(command[0], reply))
}

// Call runs a command where a key is. An error reply is an error.
func (c *Client) Call(key string, command ...string) (reply resp.Value, err error) {
	err = c.Send([]Command{{key, resp.AppendCommand(nil, command...)}}, func(_ int, frame []byte) { reply = resp.Decode(frame) })
	return reply, errors.Join(err, errorOf(command[0], reply))
}

// Send implements Sender, for commands that do not depend on each other's order.
func (c *Client) Send(commands []Command, visit func(i int, frame []byte)) error {
	return c.send(commands, func() {}, visit)
}

// While returns a Sender that does other work, once, while a server does its own. That work may
// not use c, and is left undone if nothing is sent.
func (c *Client) While(work func()) Sender { return overlapped{c, sync.OnceFunc(work)} }

type overlapped struct {
	client *Client
	work   func()
}

func (o overlapped) Send(commands []Command, visit func(i int, frame []byte)) error {
	return o.client.send(commands, o.work, visit)
}

func (c *Client) send(commands []Command, work func(), visit func(i int, frame []byte)) error {
	type attempt struct {
		index   int
		address string // where a redirection has sent it
		asking  bool
	}
	left := make([]attempt, len(commands))
	for i := range left {
		left[i].index = i
	}
	for deadline, round := time.Now().Add(c.timeout), 0; len(left) > 0; round++ {
		if c.stale {
			if err := c.Refresh(); err != nil {
				return err
			}
		}
		byAddress := map[string][]attempt{}
		for _, a := range left {
			if at := c.servers.Find(a.address); at >= 0 {
				a.address = c.servers.Primaries[at].Address
			} else {
				a.address, a.asking = c.Owner(commands[a.index].Key), false
			}
			byAddress[a.address] = append(byAddress[a.address], a)
		}
		left = nil
		for address, attempts := range byAddress {
			replies, size := len(attempts), 0
			for _, a := range attempts {
				size += len(commands[a.index].Bytes)
			}
			request := make([]byte, 0, size)
			for _, a := range attempts {
				if a.asking {
					request = append(request, AskingCommand...)
					replies++
				}
				request = append(request, commands[a.index].Bytes...)
			}
			err := c.exchangeWhile(address, request, work, replies, func(frame []byte) {
				a := &attempts[0]
				if a.asking {
					a.asking = false
					return
				}
				attempts = attempts[1:]
				kind, spelled := cluster.Refused(frame)
				if kind == cluster.None || time.Now().After(deadline) {
					visit(a.index, frame)
					return
				}
				next := attempt{index: a.index, asking: kind == cluster.Ask}
				if spelled != "" {
					next.address = cluster.Address(spelled, c.endpoint.At(address).Host())
				}
				left = append(left, next)
				c.stale = c.stale || kind != cluster.Ask || c.servers.Find(next.address) < 0
			})
			if err != nil {
				return fmt.Errorf("%s: %w", address, err)
			}
		}
		if round > 0 && len(left) > 0 {
			retry.Sleep(c.ctx, min(time.Duration(round)*time.Millisecond, 50*time.Millisecond))
		}
	}
	return nil
}

// AskingCommand goes before a command that follows an ASK redirection.
const AskingCommand = "*1\r\n$6\r\nASKING\r\n"
