// Package forwarding measures what it costs to go through the gateway. Every server has its default
// settings. The gateway's clients log in, and their keys are prefixed and counted; twemproxy and Redis
// ask for no login.
package forwarding

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/sublet/sublet/bench/internal/rig"
	"github.com/sublet/sublet/test/harness/proctest"
)

// A route is one way for a client to reach Redis.
type route struct {
	rig.Endpoint

	name    string
	backend rig.Endpoint
	proxy   *proctest.Process // or nil
}

func directRoute(backend rig.Endpoint) route {
	return route{name: "Redis", Endpoint: backend, backend: backend}
}

const twemproxyConfig = `bench:
  listen: %s
  redis: true
  preconnect: true
  servers:
    - %s:1
`

func startTwemproxy(r *rig.Rig, backend rig.Endpoint) route {
	dir := r.TempDir()
	server := proctest.Serve(r, proctest.Spec{Command: func(addr string) *exec.Cmd {
		config := filepath.Join(dir, "nutcracker.yml")
		r.Must(os.WriteFile(config, fmt.Appendf(nil, twemproxyConfig, addr, backend.Addr), 0o600))
		// Debian's build would otherwise write its log and its pid where the system's own twemproxy does.
		return exec.Command(r.Nutcracker, "--conf-file", config, "--output", "/dev/stderr", "--pid-file", filepath.Join(dir, "nutcracker.pid"),
			"--stats-addr", "127.0.0.1", "--stats-port", proctest.Port(proctest.FreeAddr(r)))
	}})
	server.MustLast()
	return route{name: "twemproxy", Endpoint: rig.Endpoint{Addr: server.Addr}, backend: backend, proxy: server.Process}
}

const gatewayConfig = `listen: 127.0.0.1:0
backends: {main: "redis://%s"}
apps: {prod.billing: {password: %q}}
`

func startGateway(r *rig.Rig, backend rig.Endpoint) route {
	password := rand.Text()
	gateway := r.StartSublet("serve", fmt.Sprintf(gatewayConfig, backend.Addr, password))
	return route{name: "sublet", Endpoint: rig.Endpoint{Addr: gateway.Addr, User: "prod.billing", Password: password}, backend: backend, proxy: gateway.Process}
}

// startBaseline gives the other program a Redis of its own, with the same keys as the first. On
// one Redis the two would be peers, and only one of them would have a leader's work.
func startBaseline(r rig.Rig, w workload) route {
	r.Sublet = r.Baseline
	backend := r.StartRedis()
	w.fill(r.Dial(backend))
	baseline := startGateway(&r, backend)
	baseline.name = "baseline"
	return baseline
}

// lifetimeCPU ends a process, and returns the microseconds of user and system time in its whole life.
func lifetimeCPU(p *proctest.Process) float64 {
	p.Kill()
	return microseconds(p.State().UserTime() + p.State().SystemTime())
}
