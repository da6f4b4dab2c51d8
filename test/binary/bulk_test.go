//go:build unix && !race

package binary_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/internal/telemetry/counter"
	"github.com/sublet/sublet/internal/telemetry/report"
	"github.com/sublet/sublet/internal/telemetry/stats"
)

func TestBulkAHundredThousandTenants(t *testing.T) {
	t.Parallel()
	const tenants, batch = 100_000, 1000
	s := newSite(t)
	_, backends := backend(t)
	s.configure(anyPort, anyAdmin, backends, billing("{}"))
	a, b := s.serve(), s.serve()
	c := b.login("prod.billing", "s3cret-billing")
	for from := 0; from < tenants; from += batch {
		var raw []byte
		for i := from; i < from+batch; i++ {
			name := fmt.Sprintf("t:n%06d:invoice:1", i)
			raw = resp.AppendCommand(resp.AppendCommand(raw, "SET", name, "v"), "GET", name)
		}
		c.Write(string(raw))
		countRefusals(t, c, 2*batch)
	}
	repeat(c, 30, "GET", "t:n099999:missing")

	list := awaitAPI(a, "namespaces?limit=5", func(l report.List) bool { return l.Matched == tenants+1 && l.Troubled == 1 })
	equal(t, list.Namespaces[0].Tenant, "n099999")
	for _, i := range []int{0, 54_321, tenants - 2} {
		equal(t, api[report.Page](a, fmt.Sprintf("namespaces/prod.billing.n%06d", i)).Namespace.Totals[counter.Hits], 1)
	}
	page := api[report.List](a, "namespaces?sort=name&limit=500&after=prod.billing.n099000")
	equal(t, page.Next, "prod.billing.n099500")
	page = api[report.List](a, "namespaces?sort=name&limit=500&after="+page.Next)
	equal(t, fmt.Sprint(len(page.Namespaces), page.Next), "499")

	began := time.Now()
	scrape := b.getAs(bearer, "/metrics")
	took, series := time.Since(began), strings.Count(scrape, "\nsublet_")
	equal(t, strings.Count(scrape, "\nsublet_clients{"), stats.MaxLabels+2)
	contains(t, scrape, `sublet_lookups_total{app="prod.billing",result="hit",tenant="(other)"} `+strconv.Itoa(tenants-stats.MaxLabels))
	contains(t, scrape, `sublet_tenants_in_trouble{app="prod.billing",reason="hit_rate"} 1`)
	heap := b.metric("go_memstats_heap_inuse_bytes")
	if series > 30*stats.MaxLabels || heap > 512<<20 {
		t.Errorf("%d series, and a heap of %.0f MiB", series, heap/(1<<20))
	}
	began = time.Now()
	api[report.List](a, "namespaces")
	t.Logf("a scrape of %d series and %d KiB took %v, and a ranking %v; the heap is %.0f MiB", series, len(scrape)>>10, took, time.Since(began), heap/(1<<20))
}
