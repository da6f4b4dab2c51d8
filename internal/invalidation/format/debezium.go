package format

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sublet/sublet/internal/invalidation/outboxsql"
	"github.com/sublet/sublet/internal/invalidation/rule"
	"github.com/sublet/sublet/internal/invalidation/source"
)

var errNotDebezium = errors.New("it is not a change of Debezium's, which has op, source.table, and before or after: " +
	"check the source's `format`, and do not flatten messages with ExtractNewRecordState")

func (d *decoder) debezium(m *source.Message) error {
	if isEmpty(m) {
		return errNoChange
	}
	key, value := content(m)
	message, err := Debezium.parse(value)
	if err != nil {
		return err
	}
	change, schema := unwrap(message)
	op, origin := change.Get("op").Str, change.Get("source")
	t := table{schema: cmp.Or(origin.Get("schema").Str, origin.Get("db").Str), name: origin.Get("table").Str}
	switch {
	case t.name != "" && (op == "t" || isTruncate(change.Get("ddl").Str)):
		d.truncated(t)
		return nil
	case op == "m" || (op == "" && isNotice(change)):
		return errNoChange
	case op == "" || t.name == "":
		return errNotDebezium
	}
	before, after := change.Get("before"), change.Get("after")
	if !before.IsObject() && !after.IsObject() {
		return errors.New("it has no row in before or after: " + fullIdentity(t))
	}
	types := columnTypes(schema)
	spell := func(column string, value gjson.Result) string {
		if isUnavailable(value) {
			return ""
		}
		return types[column].spell(value)
	}
	old := t.data(before, spell)
	if old == nil || origin.Get("connector").Str != "postgresql" {
		d.changed(t, old, t.data(after, spell), "")
		return nil
	}
	d.changed(t, old, t.data(after, spell), fullIdentity(t))
	if !after.IsObject() {
		d.checkDeleted(t, old, sentColumns(before, key, types))
	}
	return nil
}

// checkDeleted adds a flaw if the rules rely on what Debezium may have made up. Where PostgreSQL sends
// only a deleted row's key, it gives the other columns their defaults, or zeros if they are NOT NULL.
// A real row can look the same, so the row is applied as it came too.
func (d *decoder) checkDeleted(t table, row []byte, sent map[string]gjson.Result) {
	eventType := t.name + ".changed"
	targets, _, flaw := d.rules.Resolve(nil, eventType, row)
	if flaw != nil {
		return // It will be a dead letter anyway.
	}
	doubtful := slices.ContainsFunc(targets, func(target rule.Target) bool { return target.Tenant == "0" })
	if sent != nil {
		_, _, flaw = d.rules.Resolve(nil, eventType, t.data(gjson.ParseBytes(row), func(column string, value gjson.Result) string {
			if !sent[column].Exists() {
				return ""
			}
			return value.Raw
		}))
	}
	if doubtful || flaw != nil {
		d.emit(eventType, row).Flaw = "a rule needs columns of a deleted row that hold only zeros or defaults; " + fullIdentity(t)
	}
}

func fullIdentity(t table) string {
	return fmt.Sprintf("PostgreSQL sends only the key of an old row, unless you run ALTER TABLE %s REPLICA IDENTITY FULL",
		outboxsql.Name{Schema: t.schema, Table: t.name}.SQL())
}

// unwrap takes off the wrapping that Kafka Connect adds with schemas.enable.
func unwrap(message gjson.Result) (payload, schema gjson.Result) {
	if payload, schema = message.Get("payload"), message.Get("schema"); payload.Exists() && schema.Exists() {
		return payload, schema
	}
	return message, gjson.Result{}
}

// isUnavailable reports whether a value stands for a large one of PostgreSQL's that an update left
// alone: as text, as a list, or as bytes in base64.
func isUnavailable(value gjson.Result) bool {
	const text, encoded = "__debezium_unavailable_value", "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="
	if value.IsArray() {
		value = value.Get("0")
	}
	return value.Str == text || value.Str == encoded
}

// isTruncate is for a change of schema, which is what a truncate is to MySQL.
func isTruncate(statement string) bool {
	return strings.HasPrefix(strings.ToUpper(strings.TrimSpace(statement)), "TRUNCATE")
}

// isNotice reports whether a payload is a tombstone, a heartbeat, a transaction's boundary or a change of schema.
func isNotice(payload gjson.Result) bool {
	status := payload.Get("status").Str
	return payload.Type == gjson.Null ||
		(payload.Get("ts_ms").Exists() && len(payload.Map()) == 1) ||
		((status == "BEGIN" || status == "END") && payload.Get("event_count").Exists()) ||
		(payload.Get("source").IsObject() && (payload.Get("ddl").Exists() || payload.Get("tableChanges").Exists()))
}

// sentColumns returns the key's columns if the row's others all look made up, and otherwise nil.
func sentColumns(row gjson.Result, key []byte, types map[string]columnType) map[string]gjson.Result {
	parsed, err := Debezium.parse(key)
	if err != nil {
		return nil
	}
	payload, _ := unwrap(parsed)
	columns := payload.Map()
	if len(columns) == 0 {
		return nil
	}
	for column, value := range row.Map() {
		if !columns[column].Exists() && !isZero(value) && value.Raw != types[column].fallback {
			return nil
		}
	}
	return columns
}

func isZero(value gjson.Result) bool {
	switch value.Raw {
	case `null`, `""`, `0`, `0.0`, `false`, `[]`, `"{}"`, `"AA=="`, `"1970-01-01T00:00:00.000000Z"`:
		return true
	}
	return false
}
