package format

import (
	"encoding/json"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sublet/sublet/internal/invalidation/source"
)

// native finds the type in a header or field, or else in an envelope, or else in the
// subject. The data is never decoded, so its numbers stay as they were written.
func native(m *source.Message) (eventType string, data []byte) {
	if m.IsEntry() {
		return string(field(m, "type")), field(m, "data")
	}
	if named := statedType(m); named != "" {
		return named, m.Value
	}
	if named := gjson.GetBytes(m.Value, "type"); named.Type == gjson.String && json.Valid(m.Value) {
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
