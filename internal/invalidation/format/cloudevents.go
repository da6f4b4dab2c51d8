package format

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sublet/sublet/internal/invalidation/event"
	"github.com/sublet/sublet/internal/invalidation/rule"
	"github.com/sublet/sublet/internal/invalidation/source"
)

// MaxList is how many events one message may list.
const MaxList = 10_000

var errNotCloudEvent = errors.New("it is not a CloudEvent, which has specversion and type, or the header ce-type: check the source's `format`")

func (d *decoder) cloudEvents(m *source.Message) error {
	if d.binaryCloudEvent(m) {
		return nil
	}
	if isEmpty(m) {
		return errNoChange
	}
	_, value := content(m)
	message, err := CloudEvents.parse(value)
	if err != nil {
		return err
	}
	if !message.Get("specversion").Exists() && !message.Get("0.specversion").Exists() && message.Raw != "[]" {
		return errNotCloudEvent
	}
	return d.envelopes(message)
}

// binaryCloudEvent reports whether the message has its attributes in headers or fields, and if so emits it.
func (d *decoder) binaryCloudEvent(m *source.Message) bool {
	bare := m.IsEntry() && field(m, "specversion") != nil // Redis has no binding, so its fields may lack the prefix.
	if field(m, "ce-type", "ce_type") == nil && (!bare || field(m, "type") == nil) {
		return false
	}
	var attributes object
	for _, f := range m.Fields {
		name := strings.ToLower(f.Name)
		if strings.HasPrefix(name, "ce-") || strings.HasPrefix(name, "ce_") {
			attributes.add(quote("_"+name[len("ce-"):]), quote(string(f.Value)))
		} else if bare && name != "data" {
			attributes.add(quote("_"+name), quote(string(f.Value)))
		}
	}
	data := m.Value
	if m.IsEntry() {
		data = field(m, "data", "value", "message")
	}
	d.cloudEvent(string(field(m, "ce-type", "ce_type", "type")), data, attributes)
	return true
}

// envelopes emits an object with a type and data, or a list of those.
func (d *decoder) envelopes(message gjson.Result) error {
	if !message.IsArray() {
		d.envelope(message)
		return nil
	}
	if message.Get("#").Int() > MaxList {
		return fmt.Errorf("it lists more than %d events", MaxList)
	}
	typeless := false
	for _, element := range message.Array() {
		if element.Get("type").Str == "" {
			if typeless { // One stands for all, since an event takes far more memory than "0," does.
				continue
			}
			typeless = true
		}
		d.envelope(element)
	}
	return nil
}

func (d *decoder) envelope(e gjson.Result) {
	eventType, data := e.Get("type").Str, []byte(e.Get("data").Raw)
	if !e.Get("specversion").Exists() {
		emitted := d.emit(eventType, data)
		if f := rowFormat(e); f != Native {
			emitted.Flaw = fmt.Sprintf("it is a change of a row, which is read only from a source with `format: %s`", f)
		}
		return
	}
	if encoded := e.Get("data_base64"); encoded.Type == gjson.String {
		var err error
		if data, err = base64.StdEncoding.DecodeString(encoded.Str); err != nil {
			d.emit(eventType, nil).Flaw = "its data_base64 is not base64"
			return
		}
	}
	var attributes object
	e.ForEach(func(name, value gjson.Result) bool {
		if name.Str != "data" && name.Str != "data_base64" {
			attributes.add(quote("_"+name.Str), value.Raw)
		}
		return true
	})
	d.cloudEvent(eventType, data, attributes)
}

// rowFormat returns the format of a row's change, or else Native. Maxwell's has a type
// and data too, and would pass for an event of the type "update", which no rule takes.
func rowFormat(e gjson.Result) Format {
	switch kind, _, _ := strings.Cut(e.Get("type").Str, "-"); kind {
	case "insert", "update", "delete", "bootstrap", "table":
		if e.Get("database").Str != "" && e.Get("table").Str != "" {
			return Maxwell
		}
	}
	if e.Get("type").Exists() {
		return Native
	}
	if change, _ := unwrap(e); change.Get("op").Str != "" && change.Get("source.table").Str != "" {
		return Debezium
	}
	return Native
}

// cloudEvent puts the attributes before the data's own fields, so that they win: a user may have written the
// data, and must not choose its tenant. Only the data's _id comes first, since MongoDB's documents have one.
func (d *decoder) cloudEvent(eventType string, data []byte, attributes object) {
	text := bytes.TrimSpace(data)
	switch {
	case eventType == event.Direct || len(attributes) == 0:
	case len(text) == 0 || string(text) == "null":
		data = attributes.close()
	case text[0] == '{' && rule.IsJSON(text):
		if id := gjson.GetBytes(text, "_id"); id.Exists() {
			attributes = slices.Concat([]byte(`{"_id":`+id.Raw+","), attributes[1:])
		}
		if own := bytes.TrimSpace(text[1 : len(text)-1]); len(own) > 0 {
			attributes = slices.Concat(attributes, []byte(","), own)
		}
		data = attributes.close()
	}
	d.emit(eventType, data)
}

// Posted returns the events in a request's body and headers: one or a list, native or CloudEvents.
// With an error, which says why a worker could not read one, there are none.
func Posted(m *source.Message) ([]source.Event, error) {
	var d decoder
	if !d.binaryCloudEvent(m) {
		if !rule.IsJSON(m.Value) {
			return nil, errors.New(`it is not JSON: send {"type": ..., "data": {...}}, a CloudEvent, or a list of those`)
		}
		if err := d.envelopes(gjson.ParseBytes(m.Value)); err != nil {
			return nil, err
		}
	}
	for i, e := range d.events {
		err := errors.New(e.Flaw)
		if e.Flaw == "" {
			err = rule.CheckEvent(e.Type, e.Data)
		}
		if err != nil {
			return nil, fmt.Errorf("event %d: %w", i+1, err)
		}
	}
	return d.events, nil
}
