//go:build unix

package binary_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/telemetry/report"
)

func TestARuleWithTheTenantsPrefixOrTheWrongDatabaseIsStale(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ spelling, key, tenant, db, want string }{
		"the default prefix": {"t:{tenant}:", "t:{org}:order:{id}", "acme", "0", "try t:acme:order:42, but it reads order:42"},
		"a prefix with ids":  {"tenant_{tenant}_", "tenant_{org}_order:{id}", "17", "0", "try tenant_17_order:42, but it reads order:42"},
		"another database":   {"t:{tenant}:", "order:{id}", "acme", "1", "try order:42 in db0, but it reads order:42 in db1"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			_, line := backend(t)
			apps := func(key, db, other string) string {
				return fmt.Sprintf(`apps: {prod.billing: {password: s3cret-billing, tenants: {secret: s3cret-tenants, key: %q}, invalidation: {rules: [
  {event: other, tenant: "{org}", keys: [%q]}, {event: order, tenant: "{org}", keys: [%q], db: %s}]}}}`, c.spelling, other, key, db)
			}
			s.configure(anyPort, anyAdmin, line, apps(c.key, "0", "a:{id}"))
			p := s.serve()
			app, tenant, login := p.login("prod.billing", "s3cret-billing"), p.tenant(c.tenant), "prod.billing."+c.tenant
			data := fmt.Sprintf(`{"org":%q,"id":42}`, c.tenant)
			if c.db == "0" {
				contains(t, s.output("invalidate", "prod.billing", "--explain", `{"type":"order","data":`+data+"}"), "warning sublet adds the tenant's prefix")
			}
			tenant.Want("SELECT "+c.db, "+OK")
			tenant.Want("SET order:42 old", "+OK")
			awaitAPI(p, "namespaces/"+login, func(page report.Page) bool {
				app.Do("XADD", "events", "*", "type", "order", "data", data)
				tenant.Want("GET order:42", `"old"`)
				return page.Namespace.Stale.Tried != ""
			})

			p.reload(anyPort, anyAdmin, line, apps(c.key, "0", "b:{id}"))
			usage := s.output("usage", login)
			contains(t, usage, c.want)
			contains(t, strings.Join(strings.Fields(usage), " "), "sublet purge LOGIN PATTERN")

			p.reload(anyPort, anyAdmin, line, apps("order:{id}", c.db, "b:{id}"))
			awaitAPI(p, "namespaces/"+login, func(page report.Page) bool { return page.Namespace.Stale.Tried == "" })
			s.output("purge", login, "order:*", "--yes")
			tenant.Want("EXISTS order:42", ":0")
		})
	}
}
