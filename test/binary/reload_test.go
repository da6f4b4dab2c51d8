//go:build unix

package binary_test

import (
	"testing"

	"github.com/sublet/sublet/test/harness/redistest"
)

func TestReloadKeepsClientsAndTheirState(t *testing.T) {
	s := newSite(t)
	_, backends := backend(t)
	s.configure(anyPort, backends, oneApp)
	p := s.serve()
	login := func() *redistest.Client { return p.login("prod.auth", "s3cret-auth") }
	c, subscriber, waiter := login(), login(), login()
	subscriber.Want("SUBSCRIBE news", `["subscribe" "news" :1]`)
	waiter.Send("BLPOP", "jobs", "0")
	c.Want("SELECT 3", "+OK")
	c.Want("MULTI", "+OK")
	c.Want("SET k v", "+QUEUED")

	p.reload(anyPort, backends, "apps:",
		"  prod.auth: {password: [s3cret-new, s3cret-auth], deny: [KEYS]}",
		"  prod.billing: {password: s3cret-billing}")

	c.Want("EXEC", "[+OK]")
	c.Want("GET k", `"v"`)
	c.Want("KEYS *", "-NOPERM...")
	fresh := p.login("prod.auth", "s3cret-new")
	fresh.Want("PUBLISH news hello", ":1")
	subscriber.Expect(`["message" "news" "hello"]`)
	fresh.Want("RPUSH jobs one", ":1")
	waiter.Expect(`["jobs" "one"]`)
	p.login("prod.billing", "s3cret-billing").Want("GET k", "nil")
}

func TestReloadDropsOnlyRevokedLogins(t *testing.T) {
	s := newSite(t)
	_, backends := backend(t)
	s.configure(anyPort, backends, "apps:",
		"  prod.auth: {password: [s3cret-new, s3cret-old], tenants: {secret: s3cret-1}}",
		"  prod.billing: {password: s3cret-billing, tenants: {secret: s3cret-2}}",
		"  prod.gone: {password: s3cret-gone}")
	p := s.serve()
	type login struct {
		user, password string
		kept           bool
	}
	clients := map[login]*redistest.Client{}
	for _, l := range []login{
		{"prod.auth", "s3cret-new", true},
		{"prod.auth", "s3cret-old", false},
		{"prod.auth.acme", derived("s3cret-1", "prod.auth.acme"), false},
		{"prod.billing.acme", derived("s3cret-2", "prod.billing.acme"), true},
		{"prod.billing.globex", derived("s3cret-2", "prod.billing.globex"), false},
		{"prod.billing.initech", derived("s3cret-2", "prod.billing.initech"), false},
		{"prod.gone", "s3cret-gone", false},
	} {
		clients[l] = p.login(l.user, l.password)
	}
	subscriber := p.login("prod.gone", "s3cret-gone")
	subscriber.Want("SUBSCRIBE news", `["subscribe" "news" :1]`)

	p.reload(anyPort, backends, "apps:",
		"  prod.auth: {password: s3cret-new, tenants: {secret: s3cret-3}}",
		"  prod.billing:",
		"    password: s3cret-billing",
		"    tenants: {secret: s3cret-2, overrides: {globex: {disabled: true}, initech: {password: s3cret-own}}}")

	wantClosed(t, subscriber)
	for l, c := range clients {
		if l.kept {
			c.Want("ACL WHOAMI", `"`+l.user+`"`)
			continue
		}
		wantClosed(t, c)
		p.dial().Want("AUTH "+l.user+" "+l.password, "-WRONGPASS...")
	}
}

func TestAFailedReloadChangesNothing(t *testing.T) {
	s := newSite(t)
	_, backends := backend(t)
	s.configure(anyPort, anyAdmin, backends, oneApp)
	p := s.serve()
	c := p.login("prod.auth", "s3cret-auth")
	const next = "apps: {prod.auth: {password: s3cret-next, listen: 'unix:auth.sock'}}"
	for cause, lines := range map[string][]string{
		"the file is empty":       nil,
		"sublet.yaml:4: buffers":  {anyPort, backends, next, "buffers: lots"},
		"`loops` needs a restart": {anyPort, backends, next, "loops: 3"},
		"private Redis and":       {anyPort, next},
		"address already in use":  {anyPort, backends, next, "admin: {listen: '" + occupy(t) + "'}"},
	} {
		contains(t, p.tryReload(lines...), cause)
		c.Want("GET k", "nil")
		p.login("prod.auth", "s3cret-auth")
		p.dial().Want("AUTH prod.auth s3cret-next", "-WRONGPASS...")
		equal(t, s.exists("auth.sock"), false)
		equal(t, p.get("/readyz"), "200 ok")
	}
	p.reload(anyPort, backends, next)
	p.login("prod.auth", "s3cret-next")
}

func TestReloadMovesListeners(t *testing.T) {
	s := newSite(t)
	_, backends := backend(t)
	s.configure("listen: unix:old.sock", "admin: {listen: 'unix:admin.sock'}", backends, oneApp)
	p := s.serve()
	c := p.login("prod.auth", "s3cret-auth")
	c.Want("SET k auth", "+OK")

	p.reload(anyPort, anyAdmin, backends, "apps: {prod.auth: {password: s3cret-auth, listen: 'unix:app.sock'}}")
	equal(t, s.exists("old.sock") || s.exists("admin.sock"), false)
	equal(t, p.get("/readyz"), "200 ok")
	c.Want("GET k", `"auth"`)
	p.login("prod.auth", "s3cret-auth").Want("GET k", `"auth"`)
	first := p.dialSocket("app.sock")
	first.Want("GET k", `"auth"`)

	// An app's listener is a credential: its clients go when it changes hands or closes.
	const both = "apps:\n  prod.auth: {password: s3cret-auth}\n  prod.billing:\n    password: s3cret-billing"
	p.reload(anyPort, backends, both, "    listen: unix:app.sock")
	wantClosed(t, first)
	second := p.dialSocket("app.sock")
	second.Want("GET k", "nil")

	p.reload(anyPort, backends, both)
	wantClosed(t, second)
	equal(t, s.exists("app.sock"), false)
	c.Want("GET k", `"auth"`)
}

func TestReloadRepointsABackend(t *testing.T) {
	s := newSite(t)
	_, first := backend(t)
	redis, second := backend(t)
	redistest.Dial(t, redis.Addr).Want("SET prod:auth:k second", "+OK")
	s.configure(anyPort, first, oneApp)
	p := s.serve()
	p.login("prod.auth", "s3cret-auth").Want("SET k first", "+OK")
	p.reload(anyPort, second, oneApp)
	awaitValue(t, p.login("prod.auth", "s3cret-auth"), "k", `"second"`)
}
