package browser

import (
	"testing"
	"time"

	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/test/harness/binarytest"
	"github.com/sublet/sublet/test/harness/proctest"
	"github.com/sublet/sublet/test/harness/redistest"
)

const (
	token = "t0ken/with&odd=é"

	privateConfig = `
listen: 127.0.0.1:0
admin: {listen: "127.0.0.1:0", token: "` + token + `"}
apps:
  prod.billing:
    password: billing-password
    tenants: {secret: billing-secret, limits: {memory: 1mb, eviction: allkeys-lru}}
    invalidation: {rules: [{event: changed, tenant: "{tenant}", keys: ["invoice:{id}"]}]}
`
)

// A world is a gateway, and a client of it.
type world struct {
	url     string
	gateway *binarytest.Daemon
	conn    *client.Conn
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newWorld(t *testing.T, config string) *world {
	gateway := binarytest.Start(t, binarytest.Build(t), "serve", config)
	t.Cleanup(gateway.Stop)
	conn := client.NewConn(t.Context(), redistest.Dial(t, gateway.Addr).Conn, proctest.Patience)
	w := &world{url: "http://" + gateway.Admin + "/", gateway: gateway, conn: conn}
	must(t, w.do("AUTH", "prod.billing", "billing-password"))
	return w
}

// do runs a command. An error reply is no error.
func (w *world) do(command ...string) error {
	_, err := w.conn.Do(command...)
	return err
}

// keepSending repeats some commands until the gateway stops.
func (w *world) keepSending(commands ...[]string) {
	for ; ; time.Sleep(20 * time.Millisecond) {
		for _, command := range commands {
			if w.do(command...) != nil {
				return
			}
		}
	}
}
