package sublettest_test

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/sublet/sublet"
	"github.com/sublet/sublet/sublettest"
)

// read gets one key for a tenant, with a loader that returns loaded.
func read(t *testing.T, client *sublet.Client, tenant, loaded string) (string, error) {
	t.Helper()
	cache, err := sublet.New(client, "invoice", sublet.Options[int, string]{
		TTL:  time.Hour,
		Load: func(context.Context, int) (string, error) { return loaded, nil },
	})
	if err != nil {
		t.Fatal(err)
	}
	return cache.Get(sublet.WithTenant(t.Context(), tenant), 1)
}

func wantRead(t *testing.T, client *sublet.Client, tenant, loaded, want string) {
	t.Helper()
	if got, err := read(t, client, tenant, loaded); got != want || err != nil {
		t.Errorf("Get = %q, %v; want %q", got, err, want)
	}
}

func TestEachOpenHasItsOwnServer(t *testing.T) {
	first, second := sublettest.Open(t), sublettest.Open(t)
	wantRead(t, first, "acme", "one", "one")
	wantRead(t, first, "acme", "two", "one")
	wantRead(t, second, "acme", "two", "two")
}

func TestAllEndsWithTheTest(t *testing.T) {
	var client *sublet.Client
	var config sublet.Config
	t.Run("user", func(t *testing.T) { client = sublettest.Open(t, func(c *sublet.Config) { config = *c }) })
	if _, err := read(t, client, "acme", "one"); !errors.Is(err, sublet.ErrClosed) {
		t.Errorf("Get after the test: %v; want ErrClosed", err)
	}
	if _, err := os.Stat(strings.TrimPrefix(config.URL, "unix://")); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the socket is still there: %v", err)
	}
}

func TestClientsShareAServerUntilItCloses(t *testing.T) {
	server, err := sublettest.StartServer()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Close)
	var events sublettest.Recorder
	first, second := server.Open(t), server.Open(t, events.Attach)
	wantRead(t, first, "acme", "one", "one")
	wantRead(t, second, "acme", "two", "one")
	server.Close()
	wantRead(t, second, "acme", "two", "two")
	if got := events.Count(sublet.Fallback); got != 1 {
		t.Errorf("%d fallbacks; want 1", got)
	}
}

func TestNoServerInstalled(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	if _, err := sublettest.StartServer(); err == nil || !strings.Contains(err.Error(), "no redis-server or valkey-server on PATH; install") {
		t.Errorf("StartServer: %v; want advice to install one", err)
	}
}

func TestRecorder(t *testing.T) {
	var events, other sublettest.Recorder
	client := sublettest.Open(t, other.Attach, events.Attach, func(c *sublet.Config) { c.App = "prod.billing" })
	for _, tenant := range []string{"acme", "acme", "acme", "globex", "globex"} {
		wantRead(t, client, tenant, tenant, tenant)
	}
	got := [...]int{events.Count(sublet.Hit), events.Count(sublet.Hit, "acme"), events.Count(sublet.Load, "globex"), events.Count(sublet.Hit, "")}
	if want := [...]int{3, 2, 1, 0}; got != want {
		t.Errorf("counts = %v; want %v", got, want)
	}
	if got, want := events.Events()[0], (sublet.Event{Kind: sublet.Miss, App: "prod.billing", Tenant: "acme", Cache: "invoice"}); got != want {
		t.Errorf("first event = %+v; want %+v", got, want)
	}
	events.Reset()
	if left, kept := len(events.Events()), other.Count(sublet.Hit); left != 0 || kept != 3 {
		t.Errorf("after Reset: %d events, and %d hits in the other recorder; want 0 and 3", left, kept)
	}
}
