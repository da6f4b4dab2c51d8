//go:build chaos && unix

package chaos

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/sublet/sublet/test/harness/proctest"
)

// The config never changes, so a restarted gateway has only the records to go by.
const configForm = `listen: unix:%s
admin: {listen: '127.0.0.1:0', token: secret-for-metrics}
read_cache_min_reads: 1
backends: {main: 'redis://%s', side: 'redis://%s'}
apps:
  prod.auth: {password: secret}
  prod.shop: {password: secret, placement: spread}
  prod.billing: {password: secret, tenants: {secret: secret, limits: {memory: 64mb, eviction: noeviction}}}
`

type gateway struct {
	*proctest.Process

	socket, config string
}

func (w *world) newGateway(i int) *gateway {
	stem := filepath.Join(w.dir, fmt.Sprint(i))
	g := &gateway{socket: stem + ".sock", config: stem + ".yaml"}
	var nodes []string
	for _, node := range w.cluster.Nodes {
		nodes = append(nodes, node.Addr)
	}
	proctest.Must(w, os.WriteFile(g.config, fmt.Appendf(nil, configForm, g.socket, strings.Join(nodes, ","), w.side.Addr), 0o600))
	w.start(g)
	g.AwaitLog("serving")
	return g
}

// start does not wait, so that the next fault may strike a gateway that is still starting.
func (w *world) start(g *gateway) {
	g.Process = proctest.Start(w, exec.Command(w.program, "serve", "--config", g.config))
	g.MustLast()
}

// addHits counts what a gateway's read cache has answered. Call it once, at the end of the process.
func (w *world) addHits(g *gateway) {
	admin := regexp.MustCompile(`admin listening.*(127\.0\.0\.1:\d+)`).FindStringSubmatch(g.Log())
	if admin == nil { // It is still starting.
		return
	}
	request, err := http.NewRequestWithContext(w.Context(), http.MethodGet, "http://"+admin[1]+"/metrics", nil)
	proctest.Must(w, err)
	request.Header.Set("Authorization", "Bearer secret-for-metrics")
	response, err := http.DefaultClient.Do(request)
	proctest.Must(w, err)
	defer response.Body.Close()
	metrics, err := io.ReadAll(response.Body)
	proctest.Must(w, err)
	for _, series := range regexp.MustCompile(`(?m)^sublet_read_cache_hits_total\S* (\S+)$`).FindAllStringSubmatch(string(metrics), -1) {
		hits, _ := strconv.ParseFloat(series[1], 64)
		w.hits += int(hits)
	}
}

func (w *world) disturbGateways(ctx context.Context) {
	for r := random(-1); rest(ctx, r, 3*time.Second) && !w.Failed(); {
		i := r.IntN(len(w.gateways))
		g := w.gateways[i]
		fate := r.IntN(3)
		if fate == 0 {
			g.AwaitLog("serving") // Before that, the signal might end it.
			w.note("gateway reloaded", i)
			g.Signal(syscall.SIGHUP)
			continue
		}
		if fate == 1 {
			w.note("gateway killed", i)
			w.addHits(g)
			g.Kill()
			rest(ctx, r, time.Second)
			w.start(g)
			continue
		}
		w.note("gateway frozen", i)
		g.Freeze()
		rest(ctx, r, 5*time.Second)
		g.Thaw()
		w.note("gateway thawed", i)
	}
}
