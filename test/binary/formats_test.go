//go:build unix

package binary_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sublet/sublet/test/harness/redistest"
)

func capturing(format string) string {
	return `apps:
  prod.billing:
    password: s3cret-billing
    tenants: {secret: s3cret-tenants}
    invalidation:
      token: s3cret-events
      sources: [{stream: cdc` + format + `}]
      rules:
        - {event: invoices.changed, tenant: "{org}", keys: ["invoice:{id}"]}
        - {event: invoices.changed, tenant: "{payer?}", keys: ["bill:{id}"]}
  prod.shop: {password: s3cret-shop, invalidation: {token: s3cret-other}}`
}

func rowChange(op, before, after string) string {
	return fmt.Sprintf(`{"before":%s,"after":%s,"source":{"connector":"postgresql","schema":"public","table":"invoices"},"op":%q}`, before, after, op)
}

func TestRowChangesAreKeptUntilTheFormatIsRight(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	_, line := backend(t)
	s.configure(anyPort, anyAdmin, line, capturing(""))
	p := s.serve()
	c := p.login("prod.billing", "s3cret-billing")
	awaitLetters := func(want string) (listing string) {
		redistest.Eventually(t, want, func() bool {
			listing = s.output("dead-letters", "list", "prod.billing")
			return strings.Contains(listing, "has "+want)
		})
		return listing
	}
	forBoth := func(command, want string) {
		t.Helper()
		for _, tenant := range []string{"acme", "globex"} {
			c.Want(strings.Replace(command, "KEY", "t:"+tenant+":invoice:9007199254740993", 1), want)
		}
	}
	moved := rowChange("u", `{"id":9007199254740993,"org":"acme"}`, `{"id":9007199254740993,"org":"globex","payer":null}`)
	forBoth("SET KEY v", "+OK")
	c.Do("XADD", "cdc", "*", "key", "\xff", "value", moved)
	c.Do("XADD", "cdc", "*", `{"id":1}`, "default")
	contains(t, awaitLetters("2 dead letters"), "set the source's `format`")
	contains(t, s.output("dead-letters", "list", "prod.billing", "--json"), `"base64": "/w=="`)

	p.reload(anyPort, anyAdmin, line, capturing(", format: maxwell}, {stream: more, format: maxwell"))
	contains(t, s.output("dead-letters", "list", "prod.billing"), "not a row of Maxwell's")
	equal(t, strings.Count(fmt.Sprint(s.run(1, "invalidate", "prod.billing", "--explain", "{type:1")), "not JSON"), 1)
	equal(t, strings.Count(fmt.Sprint(s.run(1, "invalidate", "prod.billing", "--explain", "{}")), "not a row of Maxwell's"), 1)

	p.reload(anyPort, anyAdmin, line, capturing(", format: debezium"))
	contains(t, s.output("invalidate", "prod.billing", "--explain", moved), "rule 1: tenant globex, db0\n    key     invoice:9007199254740993\n")
	s.run(1, "invalidate", "prod.billing", "--explain", `{"type": "invoices.changed", "data": {"org": "acme"}}`)
	forBoth("EXISTS KEY", ":1")
	contains(t, s.output("dead-letters", "replay", "prod.billing"), "applied 2 letters")
	forBoth("EXISTS KEY", ":0")

	forBoth("SET KEY v", "+OK")
	c.Do("XADD", "cdc", "*", "default", moved)
	c.Do("XADD", "cdc", "*", "default", rowChange("u", `{"id":1}`, `{"id":2}`))
	c.Do("XADD", "cdc", "*", "default", rowChange("t", "null", "null"))
	listing := awaitLetters("2 dead letters")
	contains(t, listing, "REPLICA IDENTITY FULL")
	contains(t, listing, "public.invoices was truncated")
	forBoth("EXISTS KEY", ":0")
}

func TestPostedEvents(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	redis, line := backend(t)
	s.configure(anyPort, anyAdmin, line, capturing(", format: maxwell"))
	p := s.serve()
	c := p.login("prod.billing", "s3cret-billing")
	c.Want("MSET t:acme:invoice:1 v t:acme:invoice:2 v t:acme:invoice:3 v", "+OK")
	const path = "/api/v1/apps/prod.billing/events"
	invoice := func(id int, more string) string {
		return fmt.Sprintf(`{"type": "invoices.changed", "data": {"org": "acme", "id": %d}%s}`, id, more)
	}
	contains(t, p.call("POST", path, "s3cret-other", invoice(3, "")), "401 ")
	contains(t, p.call("POST", "/api/v1/apps/prod.none/events", "s3cret-events", invoice(3, "")), "401 ")
	contains(t, p.call("POST", "/api/v1/apps/prod.none/events", "s3cret-token", invoice(3, "")), "404 ")
	contains(t, p.call("GET", "/metrics", "s3cret-events", ""), "401 ")
	contains(t, p.call("POST", path, "s3cret-events", "["+invoice(3, "")+`, {"type": "a"}]`), "400 ")
	equal(t, p.call("POST", path, "s3cret-events", "["+invoice(1, "")+","+invoice(2, `, "specversion": "1.0"`)+"]"), `202 {"accepted":2}`)
	redistest.Eventually(t, "the events", func() bool { return c.Do("EXISTS", "t:acme:invoice:1", "t:acme:invoice:2").Int() == 0 })
	c.Want("EXISTS t:acme:invoice:3", ":1")

	// Another group that never reads keeps the worker from trimming.
	direct := redistest.Dial(t, redis.Addr)
	direct.Want("XGROUP CREATE prod:shop:events idle 0 MKSTREAM", "+OK")
	direct.Do("EVAL", "for i = 1, 100000 do redis.call('xadd', KEYS[1], '*', 'type', 'a', 'data', '{}') end", "1", "prod:shop:events")
	contains(t, p.call("POST", "/api/v1/apps/prod.shop/events", "s3cret-other", invoice(1, "")), "429 ")
}
