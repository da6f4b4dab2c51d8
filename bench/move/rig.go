package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/supervisor"
)

const (
	app    = "prod.shop"
	prefix = "prod:shop:"
	value  = "0123456789012345678901234567890123456789012345678901234567890123"
)

// A rig is two servers and two gateways. Its password keeps it from any other process on their ports.
type rig struct {
	options

	ctx                   context.Context //nolint:containedctx // It ends the processes.
	dir, config, password string
	processes             []*exec.Cmd
	target                *client.Conn
	gateways              [2]string
}

func newRig(ctx context.Context, o options) (r *rig, err error) {
	r = &rig{options: o, ctx: ctx, password: rand.Text()}
	if r.dir, err = os.MkdirTemp("", "sublet-bench-"); err != nil {
		return r, err
	}
	var servers [2]string
	for i, program := range []string{o.from, o.to} {
		servers[i], r.target, err = r.startServer(program)
		if err == nil && i == 0 {
			err = r.fill(r.target)
		}
		if err != nil {
			return r, err
		}
	}
	for i := range r.gateways {
		if r.gateways[i], err = r.freeAddress(); err != nil {
			return r, err
		}
		r.config = filepath.Join(r.dir, strconv.Itoa(i)+".yaml")
		config := fmt.Appendf(nil, "listen: %s\nbackends: {main: 'redis://:%[2]s@%[3]s', big: 'redis://:%[2]s@%[4]s'}\napps: {%[5]s: {password: %[2]s}}\n",
			r.gateways[i], r.password, servers[0], servers[1], app)
		err = os.WriteFile(r.config, config, 0o600)
		if err == nil {
			err = r.start(o.sublet, "serve", "--config", r.config)
		}
		if err != nil {
			return r, err
		}
	}
	return r, nil
}

func (r *rig) close() {
	for _, p := range r.processes {
		_ = p.Process.Kill()
		_ = p.Wait()
	}
	_ = os.RemoveAll(r.dir)
}

func (r *rig) start(program string, args ...string) error {
	cmd := exec.CommandContext(r.ctx, program, args...)
	err := cmd.Start()
	if err == nil {
		r.processes = append(r.processes, cmd)
	}
	return err
}

func (r *rig) freeAddress() (string, error) {
	listener, err := new(net.ListenConfig).Listen(r.ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	defer listener.Close()
	return listener.Addr().String(), nil
}

func (r *rig) startServer(program string) (address string, c *client.Conn, err error) {
	if program == "" {
		program, err = supervisor.Find()
	}
	if err == nil {
		address, err = r.freeAddress()
	}
	if _, port, _ := net.SplitHostPort(address); err == nil {
		err = r.start(program, "--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", r.dir, "--requirepass", r.password)
	}
	if err == nil {
		c, err = r.connect(address, "")
	}
	return address, c, err
}

// connect waits for a process to come up.
func (r *rig) connect(address, user string) (c *client.Conn, err error) {
	endpoint := client.Endpoint{Network: "tcp", Address: address, Username: user, Password: r.password}
	for range 500 {
		c, err = endpoint.Open(r.ctx, time.Minute)
		if err == nil || r.ctx.Err() != nil {
			break
		}
		time.Sleep(20 * time.Millisecond)
	}
	return c, err
}

// write returns the command that writes the ith key: one in ten is a hash, and half of the others have a TTL.
func write(prefix string, i int, text string) []string {
	switch id := strconv.Itoa(i); {
	case i%10 == 0:
		return []string{"HSET", prefix + "cart:" + id, "items", text, "owner", id}
	case i%2 == 0:
		return []string{"SET", prefix + "session:" + id, text, "EX", "86400"}
	default:
		return []string{"SET", prefix + "product:" + id, text}
	}
}

func (r *rig) fill(c *client.Conn) (err error) {
	const batch = 2000
	for from := 0; from < r.keys && err == nil; from += batch {
		var writes client.Batch
		for i := from; i < min(from+batch, r.keys); i++ {
			writes.Add("", nil, write(prefix, i, value)...)
		}
		err = writes.Run(c)
	}
	return err
}

// count returns how many of the app's keys the target has.
func (r *rig) count() (int, error) {
	reply, err := r.target.Call("EVAL", "return #redis.call('keys', ARGV[1])", "0", prefix+"*")
	return reply.Int(), err
}
