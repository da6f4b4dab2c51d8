// Package gatewaytest runs a gateway inside a test.
package gatewaytest

import (
	"bytes"
	"log/slog"
	"sync"
	"testing"

	"github.com/sublet/sublet/internal/gateway/eventloop"
	"github.com/sublet/sublet/internal/gateway/readcache"
	"github.com/sublet/sublet/internal/telemetry/counter"

	"github.com/sublet/sublet/internal/gateway"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/test/harness/proctest"
	"github.com/sublet/sublet/test/harness/redistest"
)

// A Setup is what a test may change about its gateway.
type Setup struct {
	gateway.Options
	gateway.Config // its Directory is made from Apps

	// Apps starts with prod.auth and prod.shop, and prod.billing, which has
	// tenants and the shared prefix "plans:". All use the backend "main".
	Apps map[string]*settings.App
}

// A Gateway is a running gateway that ends with its test.
type Gateway struct {
	*gateway.Gateway

	Addr string

	t     testing.TB
	setup Setup
	log   lockedBuffer
}

// Start starts a gateway in front of the server at backend.
func Start(t testing.TB, backend string, changes ...func(*Setup)) *Gateway {
	t.Helper()
	g := &Gateway{t: t}
	g.setup.Version = "test"
	g.setup.Counters = new(counter.Registry)
	g.setup.Logger = slog.New(slog.NewTextHandler(&g.log, nil))
	g.setup.BackendTimeout = redistest.Patience
	g.setup.ReadCache = readcache.Config{Bytes: readcache.DefaultBytes, MinReads: readcache.DefaultMinReads}
	g.setup.LoginTimeout = redistest.Patience
	g.setup.Backends = map[string]client.Endpoint{"main": {Network: "tcp", Address: backend}}
	g.setup.Apps = map[string]*settings.App{}
	for _, app := range []string{"auth", "shop", "billing"} {
		name := keyspace.Name{Env: "prod", App: app}
		g.setup.Apps[name.String()] = &settings.App{Name: name, Passwords: []string{app + "-password"}, Backend: "main"}
	}
	g.setup.Apps["prod.billing"].Tenants = &settings.Tenants{Secret: "billing-secret", Shared: []string{"plans:"}}
	for _, change := range changes {
		change(&g.setup)
	}
	var err error
	if g.Gateway, err = gateway.New(g.setup.Options); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		g.Shutdown(t.Context()) // It has ended, so nothing is waited for.
		if t.Failed() {
			t.Logf("the gateway's log:\n%s", g.Log())
		}
	})
	g.Reload(func(*Setup) {})
	g.AwaitProbes(t.Context())
	g.Addr = g.Listen(gateway.NewListener(gateway.ListenerConfig{}))
	return g
}

// Reload changes the setup and applies it.
func (g *Gateway) Reload(change func(*Setup)) {
	g.t.Helper()
	change(&g.setup)
	var apps []settings.App
	for _, app := range g.setup.Apps {
		apps = append(apps, *app)
	}
	var err error
	if g.setup.Directory, err = settings.NewDirectory(apps); err != nil {
		g.t.Fatal(err)
	}
	g.Apply(g.setup.Config)
}

// Listen opens another listener, and returns its address.
func (g *Gateway) Listen(listener *gateway.Listener) string {
	g.t.Helper()
	ln, err := eventloop.ListenTCP("tcp", "127.0.0.1:0")
	proctest.Must(g.t, err)
	if g.setup.Driver == eventloop.Native {
		ln = eventloop.TakeListener(ln)
	}
	var serving sync.WaitGroup
	serving.Go(func() { g.Serve(ln, listener) })
	g.t.Cleanup(func() {
		_ = ln.Close()
		serving.Wait()
	})
	return ln.Addr().String()
}

// Password returns the password of a login.
func (g *Gateway) Password(login string) string {
	g.t.Helper()
	name, err := settings.ParseLogin(login)
	if err != nil {
		g.t.Fatal(err)
	}
	password, err := g.setup.Directory.Password(name)
	if err != nil {
		g.t.Fatal(err)
	}
	return password
}

// Login returns a RESP2 client that has logged in.
func (g *Gateway) Login(t testing.TB, login string) *redistest.Client {
	t.Helper()
	c := redistest.Dial(t, g.Addr)
	c.Want("AUTH "+login+" "+g.Password(login), "+OK")
	return c
}

// Log returns all that the gateway has logged.
func (g *Gateway) Log() string {
	g.log.mu.Lock()
	defer g.log.mu.Unlock()
	return g.log.text.String()
}

type lockedBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

// Spelled gives prod.billing a template as its tenants.key.
func Spelled(t testing.TB, template string) func(*Setup) {
	t.Helper()
	spelling, err := keyspace.ParseSpelling(template)
	if err != nil {
		t.Fatal(err)
	}
	return func(s *Setup) { s.Apps["prod.billing"].Tenants.Key = spelling }
}

// AllHot has the read cache take every key that is read.
func AllHot(s *Setup) { s.ReadCache.MinReads = 1 }

// ReadCacheHits returns how many reads the read cache has answered.
func (g *Gateway) ReadCacheHits() (hits int) {
	for _, app := range g.setup.Counters.Apps() {
		hits += int(app.ReadCacheHits.Load())
	}
	return hits
}

// Behind makes a gateway's backend the primary that Sentinels name.
func Behind(sentinels *redistest.Sentinels) func(*Setup) {
	return func(s *Setup) {
		addrs := sentinels.Addrs()
		s.Backends["main"] = client.Endpoint{Network: "tcp", Address: addrs[0], Others: addrs[1:], Sentinel: &client.Sentinel{Service: redistest.Service}}
	}
}

// Logger returns what writes to Log.
func (g *Gateway) Logger() *slog.Logger { return g.setup.Logger }
