//go:build unix

package binary_test

import (
	"fmt"
	"slices"
	"strconv"
	"testing"

	"github.com/sublet/sublet/internal/telemetry/counter"
	"github.com/sublet/sublet/internal/telemetry/report"
	"github.com/sublet/sublet/test/harness/redistest"
)

func updateInvoice(app *redistest.Client, tenant string, id int) {
	app.Want(fmt.Sprintf(`XADD events * type invoice.updated data {"tenantId":%q,"id":%d}`, tenant, id), `"...`)
}

func TestARuleThatNoLongerMatchesIsStaleAcrossProcesses(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	_, backends := backend(t)
	s.configure(anyPort, anyAdmin, backends, invalidating("id"))
	p := s.serve("--no-worker")
	defer s.launch("worker").Stop()
	app, acme, globex := p.login("prod.billing", "s3cret-billing"), p.tenant("acme"), p.tenant("globex")
	acme.Want("MSET invoice:42 old", "+OK")
	acme.Want("SET invoice:v2:42 old", "+OK")
	globex.Want("SET invoice:7 v", "+OK")
	updateInvoice(app, "acme", 42)
	redistest.Eventually(t, "the worker", func() bool { return api[report.Overview](p, "overview").Invalidation[0].Applied == 1 })
	for range 20 {
		updateInvoice(app, "acme", 42)
		updateInvoice(app, "globex", 42)
		repeat(acme, 20, "GET", "invoice:v2:42")
		repeat(globex, 20, "GET", "invoice:7")
	}
	page := awaitAPI(p, "namespaces/prod.billing.acme", func(page report.Page) bool {
		acme.Want("GET invoice:v2:42", `"old"`)
		return len(page.Namespace.Troubles) > 0 && page.Namespace.Totals[counter.KeysAbsent] == 20
	})
	equal(t, page.Namespace.Troubles[0].Reason, "stale")
	equal(t, fmt.Sprint(page.Rules), "[{invoice.updated -> invoice:{id} 1 20}]")
	equal(t, *page.Namespace.InvalidationP99 > 0, true)
	const text = "stale: events try invoice:42, but it reads invoice:v2:42"
	usage := s.output("usage", "prod.billing.acme")
	contains(t, usage, text)
	contains(t, usage, "1 deleted and 20 absent")
	contains(t, usage, "invoice.updated -> invoice:{id}")
	contains(t, s.output("top"), "stale: events try")
	redistest.Eventually(t, "the advice", func() bool {
		return slices.ContainsFunc(api[report.AdviceList](p, "advice").Advice, func(a report.Advice) bool { return a.Kind == "stale" && a.Login == "prod.billing.acme" })
	})
	contains(t, p.getAs(bearer, "/metrics"), `sublet_advice{app="prod.billing",kind="stale",tenant="acme"} 1`)
	equal(t, api[report.Page](p, "namespaces/prod.billing.globex").Namespace.Stale.Tried, "")
}

func TestAnUnreachableTenantHoldsUpOnlyItsOwnEvents(t *testing.T) {
	t.Parallel()
	const events = 600
	for _, fault := range []string{"killed", "frozen"} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			main, far := redistest.Start(t, redistest.Default(t)), redistest.Start(t, redistest.Default(t))
			s.configure(anyPort, anyAdmin, "timeouts: {backend: 2s}", fmt.Sprintf("backends: {main: 'redis://%s', far: 'redis://%s'}", main.Addr, far.Addr),
				`apps: {prod.billing: {password: s3cret-billing, backend: main, tenants: {secret: s3cret-tenants, overrides: {acme: {backend: far}, globex: {}}}, invalidation: {
  rules: [{event: invoice.updated, tenant: "{tenantId}", keys: ["invoice:{id}", "list:{id}:*"], tags: "invoice:{id}"}]}}}`)
			p := s.serve()
			app, acme, globex := p.login("prod.billing", "s3cret-billing"), p.tenant("acme"), p.tenant("globex")
			for id := range events {
				acme.Want("MSET invoice:"+strconv.Itoa(id)+" v list:"+strconv.Itoa(id)+":a v", "+OK")
			}
			globex.Want("MSET invoice:1 v list:1:a v", "+OK")
			far.Do("SAVE")
			down, up := far.Kill, far.Restart
			if fault == "frozen" {
				down, up = far.Freeze, far.Thaw
			}
			down()
			for id := range events {
				updateInvoice(app, "acme", id)
			}
			updateInvoice(app, "globex", 1)
			redistest.Eventually(t, "the other tenant's event", func() bool { return globex.Do("EXISTS", "invoice:1", "list:1:a").Int() == 0 })
			awaitAPI(p, "namespaces/prod.billing.acme", func(page report.Page) bool { return page.Namespace.Stale.Waited > 0 })
			awaitAPI(p, "overview", func(o report.Overview) bool { return o.Invalidation[0].Backlog == 0 && o.Invalidation[0].Applied == 1 })

			p.kill()
			up()
			p = s.serve()
			awaitAPI(p, "namespaces/prod.billing.acme", func(page report.Page) bool {
				return page.Namespace.Totals[counter.Invalidations] == events && page.Namespace.Stale.Waited == 0
			})
			equal(t, far.Do("KEYS", "prod:billing:t:acme:[il]*").String(), "[]")
			equal(t, main.Do("KEYS", "*waiting*").String(), "[]")
		})
	}
}
