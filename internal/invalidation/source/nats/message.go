package nats

import (
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sublet/sublet/internal/invalidation/source"
)

func eventsOf(batch []*nats.Msg, skew time.Duration) []source.Event {
	events := make([]source.Event, len(batch))
	messages := make([]source.Message, len(batch))
	for i, m := range batch {
		raw := &messages[i]
		raw.Subject, raw.Value = m.Subject, m.Data
		for name, values := range m.Header {
			for _, value := range values {
				raw.Fields = append(raw.Fields, source.Field{Name: name, Value: []byte(value)})
			}
		}
		e := &events[i]
		*e = source.Event{ID: m.Reply, Published: time.Now(), Raw: raw}
		if meta, err := m.Metadata(); err == nil {
			e.ID, e.Published = strconv.FormatUint(meta.Sequence.Stream, 10), meta.Timestamp.Add(skew)
		}
	}
	return events
}
