package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
)

// programs are the binaries that a run needs.
type programs struct {
	sublet, redis, nutcracker, benchmark string
}

// A route is one way for a client to reach Redis.
type route int

const (
	direct route = iota
	twemproxy
	gateway
	routes // how many there are
)

func (r route) String() string { return [...]string{"Redis", "twemproxy", "sublet"}[r] }

// A rig is one Redis with both proxies in front of it.
type rig struct {
	programs
	dir     string
	servers [routes]*server
}

func startRig(ctx context.Context, p programs) (*rig, error) {
	dir, err := os.MkdirTemp("", "sublet-bench-")
	if err != nil {
		return nil, err
	}
	r := &rig{programs: p, dir: dir}
	for via, start := range [routes]func(context.Context, string) (*server, error){
		direct: r.startRedis, twemproxy: r.startTwemproxy, gateway: r.startGateway,
	} {
		addr, err := freeAddr(ctx)
		if err == nil {
			r.servers[via], err = start(ctx, addr)
		}
		if err != nil {
			r.stop()
			return nil, err
		}
	}
	return r, nil
}

func (r *rig) stop() {
	for via := routes - 1; via >= direct; via-- {
		if s := r.servers[via]; s != nil {
			s.stop()
		}
	}
	_ = os.RemoveAll(r.dir)
}

// explain stops the rig, and adds to err what its servers printed: a broken connection says little of a crash.
func (r *rig) explain(err error) error {
	r.stop()
	for via := range routes {
		if s := r.servers[via]; via == gateway || s.cmd.ProcessState.Exited() {
			err = fmt.Errorf("%w\n%s printed:\n%s", err, via, &s.output)
		}
	}
	return err
}

func (r *rig) startRedis(ctx context.Context, addr string) (*server, error) {
	return startServer(ctx, endpoint{addr: addr}, r.redis,
		"--bind", "127.0.0.1", "--port", portOf(addr), "--save", "", "--dir", r.dir)
}

const twemproxyConfig = `bench:
  listen: %s
  redis: true
  preconnect: true
  servers:
    - %s:1
`

func (r *rig) startTwemproxy(ctx context.Context, addr string) (*server, error) {
	config := filepath.Join(r.dir, "nutcracker.yml")
	if err := os.WriteFile(config, fmt.Appendf(nil, twemproxyConfig, addr, r.servers[direct].addr), 0o600); err != nil {
		return nil, err
	}
	stats, err := freeAddr(ctx)
	if err != nil {
		return nil, err
	}
	// Debian's build would otherwise write its log and its pid where the system's own twemproxy does.
	return startServer(ctx, endpoint{addr: addr}, r.nutcracker, "--conf-file", config, "--output", "/dev/stderr",
		"--pid-file", filepath.Join(r.dir, "nutcracker.pid"), "--stats-addr", "127.0.0.1", "--stats-port", portOf(stats))
}

const gatewayConfig = `listen: %s
backends:
  main: redis://%s
apps:
  %s:
    password: %q
`

func (r *rig) startGateway(ctx context.Context, addr string) (*server, error) {
	at := endpoint{addr: addr, user: "prod.billing", password: rand.Text()}
	config := filepath.Join(r.dir, "sublet.yaml")
	text := fmt.Appendf(nil, gatewayConfig, addr, r.servers[direct].addr, at.user, at.password)
	if err := os.WriteFile(config, text, 0o600); err != nil {
		return nil, err
	}
	return startServer(ctx, at, r.sublet, "serve", "--config", config)
}
