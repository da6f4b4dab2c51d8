package worker_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/invalidation/worker"
	"github.com/sublet/sublet/test/harness/gatewaytest"
	"github.com/sublet/sublet/test/harness/redistest"
)

// use gives the app a stream of some format, and other rules.
func (w *world) use(format string, rules ...string) {
	head, _, _ := strings.Cut(settings, "      rules:")
	if format != "" {
		head += "      sources: [{stream: events, format: " + format + "}]\n"
	}
	w.cfg = load(w.T, head+"      rules: ["+strings.Join(rules, ", ")+"]")
	w.worker.Apply(w.cfg.Invalidation())
}

// send returns once the worker has finished with an entry, which holds so many events.
func (w *world) send(events int, fields ...string) {
	w.Helper()
	if reply := w.pool.Do(append([]string{"XADD", "events", "*"}, fields...)...); reply.IsError() {
		w.Fatal(reply)
	}
	w.await(events)
}

func (w *world) dropTenant(tenant string) {
	conn, err := w.gateway.Operate(w.Context(), w.app)
	w.must(err)
	defer conn.Close()
	w.must(worker.DropTenant(conn, &w.cfg.Apps[0].Invalidation.Rules, tenant))
}

func change(op, before, after string) string {
	return fmt.Sprintf(`{"before":%s,"after":%s,"source":{"schema":"acme","table":"invoices"},"op":%q}`, before, after, op)
}

const rowRule = `{event: invoices.changed, tenant: "{org}", keys: "invoice:{id}"}`

func TestDataCannotOverruleACloudEventsTenant(t *testing.T) {
	w := newWorld(t, redistest.Default(t))
	w.use("cloudevents", `{event: saved, tenant: "{_tenant}", keys: "invoice:{_id}"}`)
	w.acme.Want("SET invoice:1 v", "+OK")
	w.globex.Want("SET invoice:1 v", "+OK")
	w.send(1, "event", `{"specversion":"1.0","id":"e","type":"saved","tenant":"acme","data":{"_id":1,"_tenant":"globex"}}`)
	w.acme.Want("GET invoice:1", "nil")
	w.globex.Want("GET invoice:1", `"v"`)
}

func TestARuleThatMissesRowsDoesNotSilenceATruncate(t *testing.T) {
	w := newWorld(t, redistest.Default(t))
	for _, x := range []struct {
		rules   []string
		letters int
	}{
		{[]string{`{event: "invoices.*", tenant: "{org?}", keys: "invoice:{id}"}`}, 1},
		{[]string{`{event: "invoices.*", tenant: "{_schema}", keys: ["list:all", "invoice:{id?}"]}`}, 1},
		{[]string{rowRule, `{event: "*", keys: "plans:count"}`}, 1},
		{[]string{rowRule, `{event: "*.truncated", tenant: "{_schema}", keys: "invoice:*"}`}, 0},
		{[]string{`{event: "*", tenant: "{_schema}", tags: "{_table}"}`}, 0},
	} {
		w.use("debezium", x.rules...)
		before := len(w.letters())
		w.send(1+x.letters, "key", change("t", "null", "null"))
		if n := len(w.letters()) - before; n != x.letters {
			t.Errorf("%s: %d dead letters", x.rules, n)
		}
	}
}

func TestErasingATenantTakesItsLettersAndNoOthers(t *testing.T) {
	w := newWorld(t, redistest.Default(t))
	w.use("", rowRule)
	w.send(1, "key", change("u", `{"id":1,"org":42,"note":"private"}`, `{"id":1,"org":"globex"}`))
	w.send(1, "key", change("c", "null", `{"id":2,"org":"globex","note":"42"}`))
	w.send(1, "key", `{"id":3}`, "value", `{"schema":{},"payload":{"id":3,"org":42,"note":"private"}}`)
	w.send(1, "tenant", "42", "avro", "\x00private")
	w.dropTenant("42")
	if stored := w.direct.Do("XRANGE", "prod:billing:_sublet:dead-letters:{1}", "-", "+").String(); strings.Contains(stored, "private") {
		t.Errorf("the tenant's data is left: %s", stored)
	}
	w.globex.Want("MSET invoice:1 v invoice:2 v", "+OK")
	w.use("debezium", rowRule)
	_, _, err := worker.Replay(w.Context(), w.gateway.Operate, w.app, &w.cfg.Apps[0].Invalidation, nil)
	w.must(err)
	w.globex.Want("EXISTS invoice:1 invoice:2", ":0")
}

const waitingList = "prod:billing:_sublet:dead-letters:{1}:waiting"

func TestWaitingEventsOutliveTheLossOfTheirList(t *testing.T) {
	w := newWorld(t, redistest.Default(t))
	w.acme.Want("SET invoice:1 v", "+OK")
	w.direct.Want("ACL SETUSER default -unlink", "+OK")
	w.pool.Do("XADD", "events", "*", "type", "invoice.updated", "data", `{"id": 1, "tenant": "acme"}`)
	redistest.Eventually(t, "the event to wait", func() bool { return w.direct.Do("DEL", waitingList).String() == ":1" })
	redistest.Eventually(t, "the tenant to be stale", func() bool { return w.worker.Staleness()[0].Waiting["acme"].Waited > 0 })
	w.direct.Want("ACL SETUSER default +unlink", "+OK")
	redistest.Eventually(t, "the deletion", func() bool { return w.acme.Do("GET", "invoice:1").String() == "nil" })
	redistest.Eventually(t, "the trouble to end", func() bool { return len(w.worker.Staleness()[0].Waiting) == 0 })
}

func TestErasingATenantTakesItsWaitingEvents(t *testing.T) {
	w := newWorld(t, redistest.Default(t))
	w.direct.Want("ACL SETUSER default -unlink", "+OK")
	for _, tenant := range []string{"acm", "acme", "acme", "acme2"} {
		w.pool.Do("XADD", "events", "*", "type", "invoice.updated", "data", `{"id": 1, "tenant": "`+tenant+`"}`)
	}
	redistest.Eventually(t, "the events to wait", func() bool { return w.direct.Do("ZCARD", waitingList).String() == ":4" })
	w.dropTenant("acme")
	w.direct.Want("ZCARD "+waitingList, ":2")
	w.direct.Want("ZLEXCOUNT "+waitingList+" [acme (acme2", ":0")
}

// An event that Redis refused for good would hold up its tenant's others for ever.
func TestNoNameOrValueMakesATenantsEventsWait(t *testing.T) {
	w := newWorld(t, redistest.Default(t))
	for _, key := range []string{"", "other:1", "_sublet:epoch", "_sublet:x", "a{b}", "invoice:" + strings.Repeat("x", 70_000)} {
		w.publish("sublet.invalidate", fmt.Sprintf(`{"tenant":"acme","db":255,"keys":[%q]}`, key))
		w.publish("sublet.invalidate", fmt.Sprintf(`{"tenant":"acme","tags":[%q]}`, key))
	}
	for _, damage := range []string{"SET %s short", "SET %s 12345678x", "RPUSH %s a"} {
		w.direct.Do("DEL", "prod:billing:t:acme:_sublet:clock")
		w.direct.Do(strings.Fields(fmt.Sprintf(damage, "prod:billing:t:acme:_sublet:clock"))...)
		w.publish("customer.updated", `{"tenant": "acme", "id": 1}`)
	}
}

func TestADisabledTenantsEventsAreApplied(t *testing.T) {
	w := newWorld(t, redistest.Default(t))
	w.acme.Want("MSET invoice:1 v list:1:a v", "+OK")
	disabled := load(t, strings.Replace(settings, "secret: s,", "secret: s, overrides: {acme: {disabled: true}},", 1))
	w.gateway.Reload(func(s *gatewaytest.Setup) { s.Apps["prod.billing"] = &disabled.Apps[0].App })
	for _, eventType := range []string{"invoice.updated", "customer.updated", "customer.removed"} {
		w.publish(eventType, `{"tenant": "acme", "id": 1}`)
	}
	w.direct.Want("EXISTS prod:billing:t:acme:invoice:1 prod:billing:t:acme:list:1:a", ":0")
}
