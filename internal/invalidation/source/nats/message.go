package nats

import (
	"encoding/json"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/tidwall/gjson"

	"github.com/sublet/sublet/internal/invalidation/source"
)

func eventOf(m *nats.Msg, skew time.Duration) source.Event {
	e := source.Event{ID: m.Reply, Published: time.Now()}
	if meta, err := m.Metadata(); err == nil {
		e.ID, e.Published = strconv.FormatUint(meta.Sequence.Stream, 10), meta.Timestamp.Add(skew)
	}
	e.Type, e.Data = contentOf(m)
	return e
}

// contentOf finds the type in a header, or else in an envelope, or else in the
// subject. The data is never decoded, so its numbers stay as they were written.
func contentOf(m *nats.Msg) (eventType string, data []byte) {
	for _, wanted := range [...]string{"type", "ce-type"} {
		for name, values := range m.Header {
			if strings.EqualFold(name, wanted) && len(values) > 0 && values[0] != "" {
				return values[0], m.Data
			}
		}
	}
	if named := gjson.GetBytes(m.Data, "type"); named.Type == gjson.String && json.Valid(m.Data) {
		if inner := gjson.GetBytes(m.Data, "data"); inner.Exists() {
			return named.Str, []byte(inner.Raw)
		}
	}
	return m.Subject, m.Data
}
