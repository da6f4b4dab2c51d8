//go:build unix

package binary_test

import (
	"testing"

	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/test/harness/redistest"
)

func TestAnAppsInfoIncludesItsTenants(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	_, line := backend(t)
	s.configure(anyPort, line, neighbours, "    limits: {memory: 16mb, eviction: noeviction}")
	p := s.serve()
	app, acme, auth := p.loginAs("prod.billing"), p.loginAs("prod.billing.acme"), p.loginAs("prod.auth")
	figure := func(c *redistest.Client, name string) int64 { return client.ParseInfo(c.Do("INFO").Text).Int(name) }
	acme.Want("MSET brief v deleted v", "+OK")
	acme.Want("GET brief", `"v"`)
	redistest.Eventually(t, "the keys to be measured", func() bool { return figure(acme, "sublet_keys") == 2 })
	held := figure(acme, "used_memory")
	acme.Want("DEL deleted", ":1")
	redistest.Eventually(t, "an expiry to be counted", func() bool {
		if acme.Do("EXISTS", "brief").Int() == 0 && figure(acme, "sublet_keys") == 0 && figure(acme, "expired_keys") == 0 { // It went before it was measured.
			acme.Want("SET brief v", "+OK")
		}
		acme.Do("PEXPIRE", "brief", "2500", "NX")
		return figure(acme, "expired_keys") > 0
	})
	redistest.Eventually(t, "the app's totals", func() bool {
		return figure(app, "keyspace_hits") == 1 && figure(app, "expired_keys") == 1 && figure(app, "instantaneous_ops_per_sec") > 0
	})
	equal(t, figure(acme, "used_memory_peak") >= held, true)
	equal(t, figure(auth, "keyspace_hits")+figure(auth, "expired_keys"), 0)
}
