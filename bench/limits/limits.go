// Package limits measures how well the gateway keeps namespaces from harming each other, and what that
// costs. It sees Redis and the gateways only as a client or an operator would.
package limits

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/sublet/sublet/bench/internal/rig"
	"github.com/sublet/sublet/test/harness/binarytest"
)

const (
	kb = 1 << 10
	mb = 1 << 20
)

func key(stem string, i int) string { return stem + strconv.Itoa(i) }

// Limits for each tenant of prod.billing. A roomy one is never reached, and makes the gateway keep a ledger.
const (
	noLimits    = "{}"
	roomyLimits = "{memory: 16gb, eviction: allkeys-lru}"
)

const gatewayConfig = `listen: 127.0.0.1:0
admin: {listen: '127.0.0.1:0', token: %[1]s}
backends: {main: 'redis://%[2]s'}
apps:
  prod.billing: {password: %[1]s, tenants: {secret: %[1]s, limits: %[3]s}}
  prod.shop: {password: %[1]s, tenants: {secret: %[1]s}}
`

type gateway struct {
	*binarytest.Daemon

	rig    *rig.Rig
	secret string
}

func startGateway(r *rig.Rig, backend rig.Endpoint, limits string, env ...string) *gateway {
	secret := rand.Text()
	return &gateway{Daemon: r.StartSublet("serve", fmt.Sprintf(gatewayConfig, secret, backend.Addr, limits), env...), rig: r, secret: secret}
}

// awaitLedger may wait longer than AwaitLog does.
func (g *gateway) awaitLedger() {
	g.rig.Await("the ledger", func() bool { return !g.Running() || strings.Contains(g.Log(), "memory ledger built") })
}

func (g *gateway) tenant(login string) rig.Endpoint {
	mac := hmac.New(sha256.New, []byte(g.secret))
	mac.Write([]byte(login))
	return rig.Endpoint{Addr: g.Addr, User: login, Password: hex.EncodeToString(mac.Sum(nil))}
}

func (g *gateway) metrics() map[string]float64 {
	request, err := http.NewRequestWithContext(g.rig.Context(), http.MethodGet, "http://"+g.Admin+"/metrics", nil)
	g.rig.Must(err)
	request.Header.Set("Authorization", "Bearer "+g.secret)
	response, err := http.DefaultClient.Do(request)
	g.rig.Must(err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		g.rig.Fatalf("/metrics gave %s", response.Status)
	}
	text, err := io.ReadAll(response.Body)
	g.rig.Must(err)
	metrics := map[string]float64{}
	for line := range strings.Lines(string(text)) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		metrics[name], _ = strconv.ParseFloat(value, 64)
	}
	return metrics
}
