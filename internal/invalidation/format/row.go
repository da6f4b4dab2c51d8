package format

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/sublet/sublet/internal/invalidation/event"
	"github.com/sublet/sublet/internal/invalidation/outboxsql"
	"github.com/sublet/sublet/internal/invalidation/rule"
)

// A table is where a change happened.
type table struct{ schema, name string }

// An object is a JSON object that is being written.
type object []byte

// add takes the name and the value as JSON.
func (o *object) add(name, value string) {
	separator := byte(',')
	if len(*o) == 0 {
		separator = '{'
	}
	*o = append(*o, separator)
	*o = append(*o, name...)
	*o = append(*o, ':')
	*o = append(*o, value...)
}

func (o *object) close() []byte {
	if len(*o) == 0 {
		return []byte("{}")
	}
	return append(*o, '}')
}

func quote(text string) string { return string(gjson.AppendJSONString(nil, text)) }

// data returns a row as an outbox trigger would, or nil if there is none. spell gives
// a column's value as JSON, or "" to leave it out.
func (t table) data(row gjson.Result, spell func(column string, value gjson.Result) string) []byte {
	if !row.IsObject() {
		return nil
	}
	o := make(object, 0, min(len(row.Raw), event.MaxData)+64)
	huge := len(row.Raw) > event.MaxData/2
	row.ForEach(func(column, value gjson.Result) bool {
		if text := spell(column.Str, value); text != "" && (!huge || len(text) <= outboxsql.MaxValue) {
			o.add(column.Raw, text)
		}
		return true
	})
	return t.sign(o)
}

func (t table) sign(o object) []byte {
	o.add(`"_schema"`, quote(t.schema))
	o.add(`"_table"`, quote(t.name))
	return o.close()
}

// changed emits the old row and the new, or one if they are the same. Either may be nil.
func (d *decoder) changed(t table, before, after []byte, advice string) {
	if before != nil {
		d.emit(t.name+".changed", before).Advice = advice
	}
	if after != nil && !bytes.Equal(before, after) {
		d.emit(t.name+".changed", after)
	}
}

// truncated tells of rows that went unnamed. No rule for single rows can help, so someone must be told.
func (d *decoder) truncated(t table) {
	eventType, data := t.name+".truncated", t.sign(nil)
	if d.isTaken(eventType) {
		d.emit(eventType, data)
	}
	if !d.coversTruncate(t, data) {
		d.emit(eventType, data).Flaw = fmt.Sprintf("the table %s.%s was truncated, and the message names no rows: add a rule for %s and replay it, "+
			"or delete what was cached with `sublet purge LOGIN PATTERN`", t.schema, t.name, eventType)
	}
}

// coversTruncate reports whether a rule was written for a table's truncates, or else all those for its
// rows work without a row. A pattern such as invoices.* may take the event, and yet name nothing.
func (d *decoder) coversTruncate(t table, data []byte) bool {
	changed, truncated := t.name+".changed", t.name+".truncated"
	targets, _, _ := d.rules.Resolve(nil, truncated, data)
	working := map[*rule.Rule]bool{}
	for _, target := range targets {
		r := target.Rule
		names := len(target.Keys) + len(target.Patterns) + len(target.Tags)
		if names > 0 && (slices.Contains(r.Events, truncated) || !r.Takes(changed)) {
			return true
		}
		working[r] = names == len(r.Keys)+len(r.Tags)
	}
	for i := range d.rules.Rules {
		if r := &d.rules.Rules[i]; r.Takes(changed) && !working[r] {
			return false
		}
	}
	return d.isTaken(changed)
}
