//go:build frameworks

package frameworks

import (
	"slices"
	"strings"
	"testing"

	"github.com/sublet/sublet/test/harness/gatewaytest"
	"github.com/sublet/sublet/test/harness/redistest"
)

// A world is one backend and one gateway, with two copies of an app.
type world struct {
	t       *testing.T
	backend *redistest.Server
	gateway *gatewaytest.Gateway

	app, tenant *instance
}

// An instance is one copy of an app.
type instance struct {
	t               *testing.T
	login, password string
	addr            string
	prefixes        []string // of databases 0 and 1
	env             []string
}

// eachWorld runs a test on every installed server, and then checks what holds
// for all frameworks: no command was refused, and no key has strayed.
func eachWorld(t *testing.T, test func(t *testing.T, w *world)) {
	t.Parallel()
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) {
		t.Parallel()
		w := &world{t: t, backend: redistest.Start(t, f)}
		w.gateway = gatewaytest.Start(t, w.backend.Addr)
		w.app = w.newInstance("prod.shop", "prod:shop:", "prod:shop@1:")
		w.tenant = w.newInstance("prod.billing.acme", "prod:billing:t:acme:", "prod:billing@1:t:acme:")
		test(t, w)
		w.checkKeys()
	})
}

func (w *world) newInstance(login string, prefixes ...string) *instance {
	c := &instance{t: w.t, login: login, password: w.gateway.Password(login), prefixes: prefixes}
	c.addr = watchErrors(w.t, login, w.gateway.Addr)
	c.env = []string{"COPY=" + login, "REDIS_URL=" + c.url()}
	return c
}

func (c *instance) url() string { return "redis://" + c.login + ":" + c.password + "@" + c.addr }

func (w *world) copies() []*instance { return []*instance{w.app, w.tenant} }

// wantStored checks that each copy's key lies under its own prefix for database db.
func (w *world) wantStored(db int, key string) {
	w.t.Helper()
	direct := redistest.Dial(w.t, w.backend.Addr)
	for _, c := range w.copies() {
		direct.Want("EXISTS "+c.prefixes[db]+key, ":1")
	}
}

func (w *world) checkKeys() {
	w.t.Helper()
	direct := redistest.Dial(w.t, w.backend.Addr)
	allowed := slices.Concat(w.app.prefixes, w.tenant.prefixes, []string{"sublet:"})
	for _, key := range direct.Do("KEYS", "*").Texts() {
		if !slices.ContainsFunc(allowed, func(prefix string) bool { return strings.HasPrefix(key, prefix) }) {
			w.t.Errorf("the key %q lies outside both namespaces", key)
		}
		if strings.Count(key, "prod:") > 1 {
			w.t.Errorf("the key %q has been prefixed twice", key)
		}
	}
	for line := range strings.Lines(direct.Do("INFO", "keyspace").Text) {
		if strings.HasPrefix(line, "db") && !strings.HasPrefix(line, "db0:") {
			w.t.Errorf("the backend has keys outside database 0: %s", line)
		}
	}
}
