package subletprom_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/sublet/sublet"
	"github.com/sublet/sublet/subletprom"
	"github.com/sublet/sublet/sublettest"
)

func ExampleNew() {
	registry := prometheus.NewRegistry()
	observe, err := subletprom.New(registry, subletprom.Options{MaxTenants: 1})
	if err != nil {
		panic(err)
	}

	server, err := sublettest.StartServer()
	if err != nil {
		panic(err)
	}
	defer server.Close()
	config := server.Config()
	config.Observe = observe
	client, err := sublet.Open(context.Background(), config)
	if err != nil {
		panic(err)
	}
	defer client.Close()
	squares, err := sublet.New(client, "square", sublet.Options[int, int]{
		TTL:  time.Hour,
		Load: func(_ context.Context, n int) (int, error) { return n * n, nil },
	})
	if err != nil {
		panic(err)
	}
	for _, tenant := range []string{"acme", "acme", "globex", "initech"} {
		if _, err := squares.Get(sublet.WithTenant(context.Background(), tenant), 7); err != nil {
			panic(err)
		}
	}

	page := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(page.Body.String()) {
		if strings.HasPrefix(line, "sublet_cache_lookups_total") || strings.HasPrefix(line, "sublet_stampede_recovery_seconds_count") {
			fmt.Print(line)
		}
	}
	// Output:
	// sublet_cache_lookups_total{app="test.app",cache="square",result="hit",tenant="acme"} 1
	// sublet_cache_lookups_total{app="test.app",cache="square",result="miss",tenant="(other)"} 2
	// sublet_cache_lookups_total{app="test.app",cache="square",result="miss",tenant="acme"} 1
	// sublet_stampede_recovery_seconds_count{app="test.app",cache="square",tenant="(other)"} 2
	// sublet_stampede_recovery_seconds_count{app="test.app",cache="square",tenant="acme"} 1
}
