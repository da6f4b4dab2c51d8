//go:build chaos && unix

package chaos

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/sublet/sublet/test/harness/redistest"
)

// The config never changes, so a restarted gateway has only the records to go by.
const configForm = `listen: unix:%s
backends: {main: 'redis://%s', side: 'redis://%s'}
apps:
  prod.auth: {password: secret}
  prod.shop: {password: secret, placement: spread}
  prod.billing: {password: secret, tenants: {secret: secret, limits: {memory: 64mb, eviction: noeviction}}}
`

type gateway struct {
	socket, config string
	log            *os.File
	cmd            *exec.Cmd
}

func (w *world) newGateway(i int) *gateway {
	stem := filepath.Join(w.dir, fmt.Sprint(i))
	g := &gateway{socket: stem + ".sock", config: stem + ".yaml"}
	var nodes []string
	for _, node := range w.cluster.Nodes {
		nodes = append(nodes, node.Addr)
	}
	err := os.WriteFile(g.config, fmt.Appendf(nil, configForm, g.socket, strings.Join(nodes, ","), w.side.Addr), 0o600)
	if err == nil {
		g.log, err = os.Create(stem + ".log")
	}
	if err != nil {
		w.Fatal(err)
	}
	w.Cleanup(func() {
		w.kill(g)
		if text, _ := os.ReadFile(g.log.Name()); w.Failed() {
			w.Logf("the log of gateway %d:\n%s", i, text)
		}
		_ = g.log.Close()
	})
	w.start(g)
	redistest.Eventually(w, "a gateway to serve", func() bool {
		text, _ := os.ReadFile(g.log.Name())
		return strings.Contains(string(text), "serving")
	})
	return g
}

func (w *world) start(g *gateway) {
	g.cmd = exec.Command(w.program, "serve", "--config", g.config)
	g.cmd.Stderr = g.log
	if err := g.cmd.Start(); err != nil {
		w.Error(err)
	}
}

func (w *world) kill(g *gateway) {
	if g.cmd.Process == nil {
		return
	}
	_ = g.cmd.Process.Kill()
	_ = g.cmd.Wait()
	if g.cmd.ProcessState.Exited() {
		w.Errorf("a gateway ended by itself, with %s", g.cmd.ProcessState)
	}
}

func (w *world) disturbGateways(ctx context.Context) {
	for r := random(-1); rest(ctx, r, 3*time.Second) && !w.Failed(); {
		i := r.IntN(len(w.gateways))
		g := w.gateways[i]
		if r.IntN(2) == 0 {
			w.note("gateway killed", i)
			w.kill(g)
			rest(ctx, r, time.Second)
			w.start(g)
			continue
		}
		w.note("gateway frozen", i)
		_ = g.cmd.Process.Signal(syscall.SIGSTOP)
		rest(ctx, r, 5*time.Second)
		_ = g.cmd.Process.Signal(syscall.SIGCONT)
		w.note("gateway thawed", i)
	}
}
