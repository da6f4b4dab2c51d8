package format_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/invalidation/format"
	"github.com/sublet/sublet/internal/invalidation/rule"
	"github.com/sublet/sublet/internal/invalidation/source"
)

func record(key, value string, headers ...string) *source.Message {
	m := entry(headers...)
	m.Subject, m.Key = "topic", []byte(key)
	if value != "" {
		m.Value = []byte(value)
	}
	return m
}

func entry(fields ...string) *source.Message {
	m := new(source.Message)
	for ; len(fields) > 0; fields = fields[2:] {
		m.Fields = append(m.Fields, source.Field{Name: fields[0], Value: []byte(fields[1])})
	}
	return m
}

// change is in the shape that Debezium 3.4 gives for PostgreSQL.
func change(op, before, after string) string {
	return fmt.Sprintf(`{"before":%s,"after":%s,"source":{"connector":"postgresql","db":"postgres","schema":"s","table":"t"},"transaction":null,"op":%q,"ts_ms":1}`, before, after, op)
}

func withSchema(payload string) string {
	return `{"schema":{"type":"struct","fields":[{"type":"struct","field":"after","fields":[
		{"type":"bytes","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"2"},"field":"total"},
		{"type":"struct","name":"io.debezium.data.VariableScaleDecimal","field":"n"},
		{"type":"int32","name":"io.debezium.time.Date","field":"day"},
		{"type":"string","default":"new","field":"org"},
		{"type":"string","name":"io.debezium.data.Json","field":"meta"}]}]},"payload":` + payload + `}`
}

func changed(columns string) string { return `t.changed {` + columns + `,"_schema":"s","_table":"t"}` }

const (
	acme   = `"id":9007199254740993,"org":"acme"`
	globex = `"id":9007199254740993,"org":"globex"`
	key    = `{"id":9007199254740993}`
	cloud  = `{"specversion":"1.0","type":"a","subject":"7"`
)

type example struct {
	format  format.Format
	message *source.Message
	want    []string // each a type and data, or ! and part of a flaw
}

func examples() map[string]example {
	const d, m, c = format.Debezium, format.Maxwell, format.CloudEvents
	insert, fullIdentity := change("c", "null", "{"+acme+"}"), `!ALTER TABLE "s"."t" REPLICA IDENTITY FULL`
	row := func(kind, rest string) string {
		return `{"database":"s","table":"t","type":"` + kind + `","ts":1,` + rest + `}`
	}
	is := func(f format.Format, message *source.Message, want ...string) example {
		return example{f, message, want}
	}
	return map[string]example{
		"insert":            is(d, record(key, insert), changed(acme)),
		"update":            is(d, record(key, change("u", "{"+acme+"}", "{"+globex+"}")), changed(acme), changed(globex)),
		"idle update":       is(d, record(key, change("u", "{"+acme+"}", "{"+acme+"}")), changed(acme)),
		"delete":            is(d, record(key, change("d", "{"+acme+"}", "null")), changed(acme)),
		"made-up tenant":    is(d, record("", change("d", `{"id":5,"org":0,"state":"new"}`, "null")), changed(`"id":5,"org":0,"state":"new"`), fullIdentity),
		"made-up default":   is(d, record(key, withSchema(change("d", `{"id":5,"org":"new"}`, "null"))), changed(`"id":5,"org":"new"`), fullIdentity),
		"compact entry":     is(d, entry(key, insert), changed(acme)),
		"extended entry":    is(d, entry("key", key, "value", insert), changed(acme)),
		"tombstone":         is(d, record(key, "")),
		"tombstone entry":   is(d, entry(key, "default")),
		"heartbeat":         is(d, record("", `{"ts_ms":1}`)),
		"wrapped heartbeat": is(d, record("", withSchema(`{"ts_ms":1}`))),
		"transaction":       is(d, record("", `{"status":"BEGIN","id":"738:1","event_count":null,"data_collections":null,"ts_ms":1}`)),
		"truncate":          is(d, record("", change("t", "null", "null")), "!add a rule for t.truncated"),
		"MySQL's truncate":  is(d, record("", `{"source":{"db":"s","table":"t"},"ddl":"truncate table t","tableChanges":[]}`), "!add a rule for t.truncated"),
		"unchanged columns": is(d, record(key, change("u", "null", "{"+acme+`,"a":"__debezium_unavailable_value","b":["__debezium_unavailable_value"],`+
			`"c":"X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="}`)), changed(acme)),
		"flattened":        is(d, record(key, "{"+acme+"}"), "!ExtractNewRecordState"),
		"Avro":             is(d, record(key, "\x00\x01"), "!not JSON"),
		"unknown fields":   is(d, entry("a", "1", "b", "2"), "!not JSON"),
		"native beside it": is(d, entry("type", "t.changed", "data", `{"ts_ms":1}`, "trace", "x"), `t.changed {"ts_ms":1}`),
		"huge row":         is(d, record(key, change("c", "null", "{"+acme+`,"doc":"`+strings.Repeat("x", 2<<20)+`"}`)), changed(acme)),
		"column types": is(d, record(key, withSchema(change("c", "null", `{"total":"vRLtxPQn38XG","n":{"scale":2,"value":"fQ=="},"day":20513,"meta":"{\"plan\": 7}"}`))),
			changed(`"total":-12345678901234567890.50,"n":1.25,"day":"2026-03-01","meta":{"plan": 7}`)),

		"Maxwell's update":    is(m, entry("message", row("update", `"data":{`+globex+`},"old":{"org":"acme"}`)), changed(acme), changed(globex)),
		"Maxwell's delete":    is(m, record(key, row("delete", `"data":{`+acme+`}`)), changed(acme)),
		"Maxwell's bootstrap": is(m, record(key, row("bootstrap-start", `"data":{}`))),
		"Maxwell's drop":      is(m, record(key, row("table-drop", `"sql":"DROP TABLE t"`)), "!truncated"),
		"not Maxwell's":       is(m, record(key, insert), "!not a row of Maxwell's"),

		"structured":   is(c, record("", cloud+`,"data":{`+acme+`}}`), `a {"_specversion":"1.0","_type":"a","_subject":"7",`+acme+`}`),
		"batch":        is(c, entry("event", "["+cloud+"},"+cloud+`,"data_base64":"e30="}]`), `a {"_specversion":"1.0","_type":"a","_subject":"7"}`, `a {"_specversion":"1.0","_type":"a","_subject":"7"}`),
		"binary":       is(c, record("", key, "ce_type", "a"), `a {"_type":"a","id":9007199254740993}`),
		"binary entry": is(c, entry("ce-type", "a", "data", "{}"), `a {"_type":"a"}`),
		"list of junk": is(c, record("", "["+cloud+"}"+strings.Repeat(",0", 9000)+"]"), `a {"_specversion":"1.0","_type":"a","_subject":"7"}`, " "),
		"not one":      is(c, record("", key), "!not a CloudEvent"),

		"no format, on a stream": is(format.Native, entry(key, insert), "!set the source's `format`"),
		"no format, on a topic":  is(format.Native, record(key, insert), "!`format: debezium`"),
		"no format, a tombstone": is(format.Native, record(key, "")),
	}
}

func rules() *rule.Set {
	tenant, _ := rule.Parse("{org}")
	name, _ := rule.Parse("invoice:{id}")
	return &rule.Set{Rules: []rule.Rule{{Events: []string{"t.changed"}, Tenant: &tenant, Keys: []rule.Template{name}}}}
}

func TestDecode(t *testing.T) {
	t.Parallel()
	for name, x := range examples() {
		events := x.format.Decode([]source.Event{{ID: "1", Raw: x.message}}, rules())
		if len(events) != len(x.want) {
			t.Errorf("%s: got %d events, want %q", name, len(events), x.want)
			continue
		}
		for i, e := range events {
			got, want := e.Type+" "+string(e.Data), x.want[i]
			flaw, flawed := strings.CutPrefix(want, "!")
			if (flawed && !strings.Contains(e.Flaw, flaw)) || (!flawed && (got != want || e.Flaw != "")) || e.Raw != x.message || e.ID != "1" {
				t.Errorf("%s: got %.300s with the flaw %q, want %s", name, got, e.Flaw, want)
			}
		}
	}
}

func TestNativeEventsCostNothing(t *testing.T) {
	events := []source.Event{{Type: "a", Data: []byte("{}")}}
	if n := testing.AllocsPerRun(10, func() { format.Native.Decode(events, nil) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func FuzzRowsAreJSON(f *testing.F) {
	for name, x := range examples() {
		if name != "huge row" {
			f.Add(string(x.message.Value))
		}
	}
	f.Fuzz(func(t *testing.T, value string) {
		format.CloudEvents.Decode([]source.Event{{Raw: record(key, value)}}, nil)
		for _, spelled := range []format.Format{format.Debezium, format.Maxwell} {
			for _, e := range spelled.Decode([]source.Event{{Raw: record(key, value)}}, rules()) {
				if e.Flaw == "" && !rule.IsJSON(e.Data) {
					t.Errorf("%s gave %q", spelled, e.Data)
				}
			}
		}
	})
}

func TestAPostedRowIsRefused(t *testing.T) {
	t.Parallel()
	const row = `{"database":"s","table":"t","type":"update","ts":1,"data":{"id":1}}`
	insert := change("c", "null", "{"+acme+"}")
	for body, want := range map[string]string{
		row: "`format: maxwell`", `[{"type":"a","data":{}},` + row + "]": "event 2: it is a change of a row",
		insert: "`format: debezium`", withSchema(insert): "`format: debezium`",
	} {
		events, err := format.Posted(&source.Message{Value: []byte(body)})
		if events != nil || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %d events and %v, want %s", body, len(events), err, want)
		}
	}
}

func TestAPostedEventMayNameATable(t *testing.T) {
	t.Parallel()
	events, err := format.Posted(&source.Message{Value: []byte(`{"database":"s","table":"t","type":"t.changed","data":{}}`)})
	if len(events) != 1 || err != nil {
		t.Errorf("got %d events and %v", len(events), err)
	}
}
