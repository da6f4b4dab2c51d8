// Package format turns the messages that producers send into events. It knows
// nothing of how they travel, and does no I/O. Values are copied as text, so
// numbers stay as they were written.
package format

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/sublet/sublet/internal/invalidation/event"
	"github.com/sublet/sublet/internal/invalidation/rule"
	"github.com/sublet/sublet/internal/invalidation/source"
)

// A Format is how a source's messages are spelled.
type Format string

// The formats, by their names in the config.
const (
	Native      Format = "" // sublet's own: a type, and a JSON object
	Debezium    Format = "debezium"
	Maxwell     Format = "maxwell"
	CloudEvents Format = "cloudevents"
)

// Named returns the formats that a config may name.
func Named() []Format { return []Format{Debezium, Maxwell, CloudEvents} }

// Decode returns the events that some deliveries hold: none, one or several for each, in order.
// One that cannot be read gives an event with a Flaw. So does a change that the rules, which
// may be nil, would miss in silence.
func (f Format) Decode(deliveries []source.Event, rules *rule.Set) []source.Event {
	if f == Native && !slices.ContainsFunc(deliveries, func(d source.Event) bool { return d.Raw != nil }) {
		return deliveries
	}
	d := decoder{events: make([]source.Event, 0, len(deliveries)), rules: cmp.Or(rules, new(rule.Set))}
	for _, delivery := range deliveries {
		d.decode(f, delivery)
	}
	return d.events
}

type decoder struct {
	rules    *rule.Set
	delivery source.Event
	events   []source.Event
}

// errNoChange is for a message that belongs to its format and outdates nothing, such as a heartbeat.
var errNoChange = errors.New("it tells of no change")

func (d *decoder) decode(f Format, delivery source.Event) {
	if delivery.Flaw != "" || delivery.Type == event.Direct || (f == Native && delivery.Raw == nil) {
		d.events = append(d.events, delivery)
		return
	}
	d.delivery = delivery
	if delivery.Raw == nil {
		d.delivery.Raw = &source.Message{Fields: []source.Field{{Name: "type", Value: []byte(delivery.Type)}, {Name: "data", Value: delivery.Data}}}
	}
	m := d.delivery.Raw
	var err error
	switch f {
	case Native:
		err = d.native(m)
	case Debezium:
		err = d.debezium(m)
	case Maxwell:
		err = d.maxwell(m)
	case CloudEvents:
		err = d.cloudEvents(m)
	}
	// The library and the events API publish native events, whatever else shares their stream.
	if err != nil && f != Native && statedType(m) != "" && (delivery.Raw == nil || d.isTaken(statedType(m))) {
		d.delivery = delivery
		d.emit(native(m))
		return
	}
	if err != nil && !errors.Is(err, errNoChange) {
		d.emit("", nil).Flaw = err.Error()
	}
}

func (d *decoder) isTaken(eventType string) bool {
	return eventType == event.Direct || d.rules.Takes(eventType)
}

// emit adds an event of the current delivery. The pointer is valid until the next call.
func (d *decoder) emit(eventType string, data []byte) *source.Event {
	e := d.delivery
	e.Type, e.Data = eventType, data
	d.events = append(d.events, e)
	return &d.events[len(d.events)-1]
}

// content returns a message's key and value. A stream's entry has them in fields: Debezium Server
// writes key and value, or else one field that the key names, and Maxwell writes message.
func content(m *source.Message) (key, value []byte) {
	switch {
	case !m.IsEntry():
		return m.Key, m.Value
	case len(m.Fields) == 1:
		return []byte(m.Fields[0].Name), m.Fields[0].Value
	}
	return field(m, "key"), field(m, "value", "data", "message")
}

func (f Format) parse(value []byte) (gjson.Result, error) {
	if !rule.IsJSON(value) {
		return gjson.Result{}, fmt.Errorf("it is not JSON, which `format: %s` needs: Avro and Protobuf are not read", f)
	}
	return gjson.ParseBytes(value), nil
}

// isEmpty reports whether a message has no value, as a tombstone has none. Debezium Server writes a null as "default".
func isEmpty(m *source.Message) bool {
	_, value := content(m)
	if m.IsEntry() && len(value) == 0 { // Its value may be in a field of an unknown name.
		return slices.ContainsFunc(m.Fields, func(f source.Field) bool { return f.Name == "value" })
	}
	return len(value) == 0 || string(value) == "null" || string(value) == "default"
}
