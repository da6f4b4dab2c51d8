// Package forwarding measures what it costs to go through the gateway. Every server has its default
// settings. The gateway's clients log in, and their keys are prefixed and counted; the other proxies and
// Redis ask for no login.
package forwarding

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/sublet/sublet/bench/internal/rig"
	"github.com/sublet/sublet/test/harness/proctest"
	"github.com/sublet/sublet/test/harness/redistest"
)

// The names of the routes.
const (
	direct    = "redis"
	twemproxy = "twemproxy"
	predixy   = "predixy"
	gateway   = "sublet"
	alone     = "alone"    // the gateway with no second app
	uncached  = "uncached" // the gateway with no read cache
	baseline  = "baseline"
)

// RouteNames lists what -routes takes.
func RouteNames() []string {
	return []string{direct, twemproxy, predixy, gateway, alone, uncached, baseline}
}

// A route is one way for a client to reach Redis.
type route struct {
	rig.Endpoint

	name    string
	backend backend
	proxy   *proctest.Process // or nil
}

// entries returns where clients connect: one place, or each node of a Cluster that has no proxy.
func (via route) entries() []rig.Endpoint {
	if via.proxy == nil && len(via.backend.nodes) > 1 {
		return via.backend.nodes
	}
	return []rig.Endpoint{via.Endpoint}
}

// A backend is one server, or a Cluster.
type backend struct {
	// addr is where the load goes, which may be a relay's address.
	addr  string
	nodes []rig.Endpoint
}

func startBackend(r *rig.Rig, s setting) backend {
	var nodes []rig.Endpoint
	if s.cluster {
		// The harness makes nodes tick faster than Redis's default.
		for _, node := range redistest.StartCluster(r, redistest.Flavor{Path: r.Redis}, false, "--hz", "10").Nodes {
			nodes = append(nodes, rig.Endpoint{Addr: node.Addr})
		}
	} else {
		nodes = append(nodes, r.StartRedis())
	}
	if s.distant {
		return backend{addr: redistest.Distant(r, nodes[0].Addr, time.Millisecond), nodes: nodes}
	}
	return backend{addr: nodes[0].Addr, nodes: nodes}
}

// startRoute gives each route a backend of its own. On a shared one, gateways would be peers,
// and the keys that one of them tracks would slow the other routes' writes.
func startRoute(r rig.Rig, name string, s setting) (via route) {
	b := startBackend(&r, s)
	switch name {
	case direct:
		via = directRoute(b)
		if s.tls {
			via.Endpoint = openTLSPort(&r, b.nodes[0])
		}
	case twemproxy:
		via = startTwemproxy(&r, b)
	case predixy:
		via = startPredixy(&r, b)
	case uncached:
		via = startGateway(&r, b, s, "read_cache: 0\n")
	case baseline:
		r.Sublet = r.Baseline
		via = startGateway(&r, b, s, "")
	default:
		via = startGateway(&r, b, s, "")
	}
	via.name = name
	return via
}

func directRoute(b backend) route {
	return route{name: direct, Endpoint: rig.Endpoint{Addr: b.addr}, backend: b}
}

func openTLSPort(r *rig.Rig, server rig.Endpoint) rig.Endpoint {
	cert, key := redistest.Certificate(r)
	addr := proctest.FreeAddr(r)
	r.Dial(server).Do("CONFIG", "SET", "tls-cert-file", cert, "tls-key-file", key, "tls-auth-clients", "no", "tls-port", proctest.Port(addr))
	return rig.Endpoint{Addr: addr, CA: cert}
}

const twemproxyConfig = `bench:
  listen: %s
  redis: true
  preconnect: true
  servers:
    - %s:1
`

func startTwemproxy(r *rig.Rig, b backend) route {
	return startRival(r, b, twemproxyConfig, func(config string) *exec.Cmd {
		// Debian's build would otherwise write its log and its pid where the system's own twemproxy does.
		return exec.Command(r.Nutcracker, "--conf-file", config, "--output", "/dev/stderr", "--pid-file", config+".pid",
			"--stats-addr", "127.0.0.1", "--stats-port", proctest.Port(proctest.FreeAddr(r)))
	})
}

const predixyConfig = `Bind %s
WorkerThreads 1
StandaloneServerPool {
  RefreshMethod fixed
  Group main {
    + %s
  }
}
`

const predixyClusterConfig = `Bind %s
WorkerThreads 1
ClusterServerPool {
  Servers {
    + %s
  }
}
`

func startPredixy(r *rig.Rig, b backend) route {
	config := predixyConfig
	if len(b.nodes) > 1 {
		config = predixyClusterConfig
	}
	via := startRival(r, b, config, func(config string) *exec.Cmd { return exec.Command(r.Predixy, config) })
	c := r.Dial(via.Endpoint)
	r.Await("predixy to find its servers", func() bool {
		_, err := c.Call("DEL", "probe")
		return err == nil
	})
	return via
}

// startRival runs another proxy. Its configuration is a format that takes its own address and the backend's.
func startRival(r *rig.Rig, b backend, config string, command func(config string) *exec.Cmd) route {
	path := filepath.Join(r.TempDir(), "proxy.conf")
	server := proctest.Serve(r, proctest.Spec{Command: func(addr string) *exec.Cmd {
		r.Must(os.WriteFile(path, fmt.Appendf(nil, config, addr, b.addr), 0o600))
		return command(path)
	}})
	server.MustLast()
	return route{Endpoint: rig.Endpoint{Addr: server.Addr}, backend: b, proxy: server.Process}
}

// The logins of the app that is measured, and of the second one. They have the same password.
const firstApp, secondApp = "prod.billing", "prod.shop"

const gatewayConfig = `listen: 127.0.0.1:0
backends: {main: "redis://%s"}
apps:
  ` + secondApp + `: {password: %[2]q}
  ` + firstApp + `:
    password: %[2]q
`

// startGateway adds more to the top level of the configuration.
func startGateway(r *rig.Rig, b backend, s setting, more string) route {
	at := rig.Endpoint{User: firstApp, Password: rand.Text()}
	config := fmt.Sprintf(gatewayConfig, b.addr, at.Password)
	if s.limited {
		config += "    limits: {memory: 1gb, eviction: allkeys-lru}\n"
	}
	if s.tenants {
		config += fmt.Sprintf("    tenants: {secret: %q}\n", rand.Text()+rand.Text())
	}
	if s.tls {
		cert, key := redistest.Certificate(r)
		config += fmt.Sprintf("tls: {cert: %q, key: %q}\n", cert, key)
		at.CA = cert
	}
	daemon := r.StartSublet("serve", config+more)
	at.Addr = daemon.Addr
	return route{name: gateway, Endpoint: at, backend: b, proxy: daemon.Process}
}
