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
	nodes   []*redistest.Server // the backend, and on a Cluster its fellow primaries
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
		w := newWorld(t, redistest.Start(t, f))
		w.app = w.newInstance("prod.shop", "prod:shop:", "prod:shop@1:")
		w.tenant = w.newInstance("prod.billing.acme", "prod:billing:t:acme:", "prod:billing@1:t:acme:")
		test(t, w)
		w.checkKeys()
	})
}

// eachWorldAndCluster also runs the test on a Cluster of the first server, where both namespaces are pinned.
func eachWorldAndCluster(t *testing.T, test func(t *testing.T, w *world)) {
	eachWorld(t, test)
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		w := newWorld(t, redistest.StartCluster(t, redistest.Default(t), false).Primaries()...)
		w.app = w.newInstance("prod.shop", "prod:{shop}:", "prod:{shop}@1:")
		w.tenant = w.newInstance("prod.billing.acme", "prod:billing:t:{acme}:", "prod:billing@1:t:{acme}:")
		test(t, w)
		w.checkKeys()
	})
}

func newWorld(t *testing.T, nodes ...*redistest.Server) *world {
	return &world{t: t, backend: nodes[0], nodes: nodes, gateway: gatewaytest.Start(t, nodes[0].Addr)}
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
	stored := w.storedKeys()
	for _, c := range w.copies() {
		if !slices.Contains(stored, c.prefixes[db]+key) {
			w.t.Errorf("the backend has no key %q, but %q", c.prefixes[db]+key, stored)
		}
	}
}

func (w *world) storedKeys() (keys []string) {
	for _, node := range w.nodes {
		keys = append(keys, node.Do("KEYS", "*").Texts()...)
	}
	return keys
}

func (w *world) checkKeys() {
	w.t.Helper()
	allowed := slices.Concat(w.app.prefixes, w.tenant.prefixes, []string{"sublet:"})
	for _, key := range w.storedKeys() {
		if !slices.ContainsFunc(allowed, func(prefix string) bool { return strings.HasPrefix(key, prefix) }) {
			w.t.Errorf("the key %q lies outside both namespaces", key)
		}
		if strings.Count(key, "prod:") > 1 {
			w.t.Errorf("the key %q has been prefixed twice", key)
		}
	}
	for line := range strings.Lines(w.backend.Do("INFO", "keyspace").Text) {
		if strings.HasPrefix(line, "db") && !strings.HasPrefix(line, "db0:") {
			w.t.Errorf("the backend has keys outside database 0: %s", line)
		}
	}
}
