package worker

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/sublet/sublet/internal/invalidation/event"
	"github.com/sublet/sublet/internal/invalidation/source"
)

const messageVersion = 1

// A Message is all that a dead letter's producer sent. Bytes that are not text are written in base64.
type Message struct {
	Version int         `json:"version"`
	Subject event.Name  `json:"subject,omitempty"`
	Key     *event.Name `json:"key,omitempty"`
	Value   *event.Name `json:"value,omitempty"`
	Fields  []Field     `json:"fields,omitempty"`
}

// A Field is a header of a message, or a field of a stream's entry.
type Field struct {
	Name  event.Name `json:"name"`
	Value event.Name `json:"value"`
}

func messageOf(raw *source.Message) *Message {
	m := &Message{Version: messageVersion, Subject: event.Name(raw.Subject)}
	if raw.Key != nil {
		m.Key = new(event.Name(raw.Key))
	}
	if raw.Value != nil {
		m.Value = new(event.Name(raw.Value))
	}
	for _, f := range raw.Fields {
		m.Fields = append(m.Fields, Field{Name: event.Name(f.Name), Value: event.Name(f.Value)})
	}
	return m
}

// parseMessage returns nil for one that a later sublet wrote.
func parseMessage(text string) *Message {
	var m Message
	if json.Unmarshal([]byte(text), &m) != nil || m.Version != messageVersion {
		return nil
	}
	return &m
}

func (m *Message) raw() *source.Message {
	raw := &source.Message{Subject: string(m.Subject)}
	if m.Key != nil {
		raw.Key = []byte(*m.Key)
	}
	if m.Value != nil {
		raw.Value = []byte(*m.Value)
	}
	for _, f := range m.Fields {
		raw.Fields = append(raw.Fields, source.Field{Name: string(f.Name), Value: []byte(f.Value)})
	}
	return raw
}

// text is the message's value, or else its fields, for people to read.
func (m *Message) text() string {
	if m.Value != nil {
		return string(*m.Value)
	}
	fields := make([]string, len(m.Fields))
	for i, f := range m.Fields {
		fields[i] = fmt.Sprintf("%s=%s", f.Name, f.Value)
	}
	return strings.Join(fields, " ")
}
