package format

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sublet/sublet/internal/invalidation/rule"
	"github.com/sublet/sublet/internal/invalidation/source"
)

func (d *decoder) native(m *source.Message) error {
	if isTombstone(m) {
		return errNoChange
	}
	eventType, data := native(m)
	if eventType == "" {
		return errors.New("it has no field `type`; for Debezium, Maxwell or CloudEvents, set the source's `format` and replay it")
	}
	if bytes.Contains(m.Value, []byte(`"table"`)) && !d.isTaken(eventType) {
		if err := d.checkForeign(); err != nil {
			return err
		}
	}
	d.emit(eventType, data)
	return nil
}

// checkForeign keeps a row's change from being ignored only for want of a `format`.
func (d *decoder) checkForeign() error {
	for _, f := range []Format{Debezium, Maxwell} {
		for _, e := range f.Decode([]source.Event{d.delivery}, d.rules) {
			if table, _ := strings.CutSuffix(e.Type, ".truncated"); e.Type != "" && (d.isTaken(e.Type) || d.isTaken(table+".changed")) {
				return fmt.Errorf("it is a change of a row that a rule is for: set `format: %s` on its source, and replay it", f)
			}
		}
	}
	return nil
}

// native finds the type in a header or field, or else in an envelope, or else in the
// subject. The data is never decoded, so its numbers stay as they were written.
func native(m *source.Message) (eventType string, data []byte) {
	if m.IsEntry() {
		return string(field(m, "type")), field(m, "data")
	}
	if named := statedType(m); named != "" {
		return named, m.Value
	}
	if named := gjson.GetBytes(m.Value, "type"); named.Type == gjson.String && rule.IsJSON(m.Value) {
		if inner := gjson.GetBytes(m.Value, "data"); inner.Exists() {
			return named.Str, []byte(inner.Raw)
		}
	}
	return m.Subject, m.Value
}

// statedType returns the type that a header or field gives, if one does.
func statedType(m *source.Message) string { return string(field(m, "type", "ce-type", "ce_type")) }

// field returns the first of some headers or fields that is not empty.
func field(m *source.Message, names ...string) []byte {
	for _, name := range names {
		for _, f := range m.Fields {
			if len(f.Value) > 0 && strings.EqualFold(f.Name, name) {
				return f.Value
			}
		}
	}
	return nil
}

// isTombstone reports whether a message only lets Kafka's compaction forget its key.
func isTombstone(m *source.Message) bool {
	return m.Key != nil && m.Value == nil && statedType(m) == ""
}
