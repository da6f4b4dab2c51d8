package main

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
)

// An endpoint is where a client connects, and how it logs in.
type endpoint struct{ addr, user, password string }

func (r *rig) startRedis(args ...string) endpoint {
	addr := r.freeAddr()
	args = append([]string{"--bind", "127.0.0.1", "--port", portOf(addr), "--save", "", "--dir", r.dir}, args...)
	r.start(nil, r.redis, args...).awaitLog("Ready to accept connections")
	return endpoint{addr: addr}
}

// Limits for each tenant of prod.billing. A roomy one is never reached, and makes the gateway keep a ledger.
const (
	noLimits    = "{}"
	roomyLimits = "{memory: 16gb, eviction: allkeys-lru}"
)

const gatewayConfig = `listen: %[1]s
admin: {listen: '%[2]s', token: %[3]s}
backends: {main: 'redis://%[4]s'}
apps:
  prod.billing: {password: %[3]s, tenants: {secret: %[3]s, limits: %[5]s}}
  prod.shop: {password: %[3]s, tenants: {secret: %[3]s}}
`

type gateway struct {
	*process
	addr, admin, secret string
}

func (r *rig) startGateway(backend endpoint, limits string, env ...string) *gateway {
	g := &gateway{addr: r.freeAddr(), admin: r.freeAddr(), secret: rand.Text()}
	config := filepath.Join(r.dir, portOf(g.addr)+".yaml")
	r.check(os.WriteFile(config, fmt.Appendf(nil, gatewayConfig, g.addr, g.admin, g.secret, backend.addr, limits), 0o600))
	g.process = r.start(env, r.sublet, "serve", "--config", config)
	g.awaitLog("serving")
	return g
}

func (g *gateway) awaitLedger() { g.awaitLog("memory ledger built") }

func (g *gateway) tenant(login string) endpoint {
	mac := hmac.New(sha256.New, []byte(g.secret))
	mac.Write([]byte(login))
	return endpoint{g.addr, login, hex.EncodeToString(mac.Sum(nil))}
}

func (g *gateway) metrics() figures {
	request, err := http.NewRequestWithContext(g.rig.ctx, http.MethodGet, "http://"+g.admin+"/metrics", nil)
	if !g.rig.check(err) {
		return nil
	}
	request.Header.Set("Authorization", "Bearer "+g.secret)
	response, err := http.DefaultClient.Do(request)
	if !g.rig.check(err) {
		return nil
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("/metrics gave %s", response.Status)
	}
	g.rig.check(err)
	return parseFigures(string(text), " ")
}
