//go:build !race

package differential

import (
	"testing"

	"github.com/sublet/sublet/test/harness/redistest"
)

func TestBulkLuaSeesAPrivateServer(t *testing.T) { playEveryTenancy(t, true) }

// TestBulkTwoPrivateServersAgree is the control: what differs here is the fault of the templates, not the gateway.
func TestBulkTwoPrivateServersAgree(t *testing.T) {
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) {
		t.Parallel()
		for _, run := range []struct {
			name, protocol string
			scripted       bool
		}{{"resp2", "2", false}, {"resp3", "3", false}, {"lua", "3", true}} {
			t.Run(run.name, func(t *testing.T) {
				p := persona{login: "control", password: "secret", protocol: run.protocol}
				connect := startPrivate(t, f, p)
				play(t, f, setting{persona: p, scripted: run.scripted, connect: connect, store: store{client: connect()}}, coverage{})
			})
		}
	})
}
