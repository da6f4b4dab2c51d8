package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	tenants = 500
	// patience ends a measurement that hangs.
	patience = time.Minute
)

const configuration = `backends: {main: 'redis://%s'}
apps:
  prod.billing:
    password: unused
    tenants: {secret: unused}
    invalidation:
      sources: [%s]
      rules: [{event: invoice.updated, tenant: "{tenantId}", keys: ["invoice:{invoiceId}"]}]
`

func dataOf(n int) string {
	return fmt.Sprintf(`{"tenantId": "tenant%d", "invoiceId": %d}`, n%tenants, n)
}

// keyOf is what event n outdates.
func keyOf(n int) string { return fmt.Sprintf("prod:billing:t:tenant%d:invoice:%d", n%tenants, n) }

// A rig owns the servers.
type rig struct {
	options

	dir, addr string
	client    *redis.Client
	closers   []func()
}

func (r *rig) onClose(f func()) { r.closers = append(r.closers, f) }

func (r *rig) close() {
	for _, f := range slices.Backward(r.closers) {
		f()
	}
}

func (r *rig) start(ctx context.Context) (err error) {
	if _, err := exec.LookPath(r.sublet); err != nil {
		return err
	}
	if r.dir, err = os.MkdirTemp("", "sublet-bench-"); err != nil {
		return err
	}
	r.onClose(func() { _ = os.RemoveAll(r.dir) })
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	r.addr = listener.Addr().String()
	_ = listener.Close()
	_, port, _ := net.SplitHostPort(r.addr)
	stop, err := launch(r.redis, "--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", r.dir)
	if err != nil {
		return err
	}
	r.onClose(stop)
	r.client = redis.NewClient(&redis.Options{Addr: r.addr, Protocol: 2, ReadTimeout: patience, MaxRetries: -1})
	r.onClose(func() { _ = r.client.Close() })
	return await(ctx, "Redis to start", func() (bool, error) {
		conn, err := net.Dial("tcp", r.addr)
		return err == nil && conn.Close() == nil, nil
	})
}

// launch starts a program, whose complaints go to standard error.
func launch(program string, args ...string) (stop func(), err error) {
	cmd := exec.Command(program, args...)
	cmd.Stderr = os.Stderr
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}), nil
}

func (r *rig) startWorker(source string) (stop func(), err error) {
	config := filepath.Join(r.dir, "sublet.yaml")
	if err := os.WriteFile(config, fmt.Appendf(nil, configuration, r.addr, source), 0o600); err != nil {
		return nil, err
	}
	return launch(r.sublet, "worker", "--config", config, "--log-level", "warn")
}

// reset leaves Redis with only the keys of the first events.
func (r *rig) reset(ctx context.Context, events int) error {
	if err := r.client.FlushAll(ctx).Err(); err != nil {
		return err
	}
	return r.load(ctx, events, func(p redis.Pipeliner, n int) { p.Set(ctx, keyOf(n), "a cached invoice", 0) })
}

func (r *rig) load(ctx context.Context, commands int, add func(p redis.Pipeliner, n int)) error {
	p := r.client.Pipeline()
	for n := range commands {
		add(p, n)
		if p.Len() == 1000 || n == commands-1 {
			if _, err := p.Exec(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

func await(ctx context.Context, what string, done func() (bool, error)) error {
	for deadline := time.Now().Add(patience); ctx.Err() == nil; time.Sleep(2 * time.Millisecond) {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("still waiting for %s", what)
		}
	}
	return ctx.Err()
}
