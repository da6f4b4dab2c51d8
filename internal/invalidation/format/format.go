// Package format turns the messages that producers send into events. It knows
// nothing of how they travel, and does no I/O.
package format

import (
	"github.com/sublet/sublet/internal/invalidation/source"
)

// A Format is how a source's messages are spelled.
type Format string

// Native is sublet's own: a type, and a JSON object.
const Native Format = ""

// Decode returns the events that some deliveries hold: none, one or several for each.
func (f Format) Decode(deliveries []source.Event, _ func(eventType string) bool) []source.Event {
	if !anyRaw(deliveries) {
		return deliveries
	}
	events := make([]source.Event, 0, len(deliveries))
	for _, d := range deliveries {
		if d.Raw != nil {
			if isTombstone(d.Raw) {
				continue
			}
			d.Type, d.Data = native(d.Raw)
		}
		events = append(events, d)
	}
	return events
}

func anyRaw(deliveries []source.Event) bool {
	for i := range deliveries {
		if deliveries[i].Raw != nil {
			return true
		}
	}
	return false
}
