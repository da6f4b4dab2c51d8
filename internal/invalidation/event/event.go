// Package event is the form of an invalidation event, for those who publish one
// and those who apply it. It does no I/O.
//
// In format 1 an event is a type and a JSON object. Rules give most types their
// meaning; one of type Direct names its keys and tags itself.
package event

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

const (
	// Direct is the type of an event whose data is a Names.
	Direct = "sublet.invalidate"
	// DefaultStream is the Redis Stream that holds an app's events unless another is named.
	DefaultStream = "events"
	// MaxType bounds an event's type, in bytes.
	MaxType = 256
	// MaxData bounds its data, in bytes.
	MaxData = 1 << 20
)

// Names is the data of a Direct event.
type Names struct {
	Version int    `json:"version,omitempty"` // 1 if left out
	Tenant  string `json:"tenant,omitempty"`
	DB      int    `json:"db,omitempty"`
	Keys    []Name `json:"keys,omitempty"`
	Tags    []Name `json:"tags,omitempty"`
}

// A Name is a key or a tag. One that a JSON string, or PostgreSQL's jsonb, cannot
// hold is written as {"base64": ...}.
type Name string

type binaryName struct {
	Base64 []byte `json:"base64"`
}

// MarshalJSON is for encoding/json.
func (n Name) MarshalJSON() ([]byte, error) {
	if utf8.ValidString(string(n)) && !strings.Contains(string(n), "\x00") {
		return json.Marshal(string(n))
	}
	return json.Marshal(binaryName{[]byte(n)})
}

// UnmarshalJSON is for encoding/json.
func (n *Name) UnmarshalJSON(text []byte) error {
	if text[0] == '"' {
		return json.Unmarshal(text, (*string)(n))
	}
	var binary binaryName
	if json.Unmarshal(text, &binary) != nil || binary.Base64 == nil {
		return errors.New(`a key or tag is a string, or {"base64": "..."}`)
	}
	*n = Name(binary.Base64)
	return nil
}

// Encode returns an event's data as JSON, or why no worker would take the event.
func Encode(eventType string, data any) ([]byte, error) {
	if eventType == "" || len(eventType) > MaxType {
		return nil, fmt.Errorf("an event's type is 1 to %d bytes", MaxType)
	}
	text, err := json.Marshal(data)
	switch {
	case err != nil:
		return nil, err
	case text[0] != '{':
		return nil, errors.New("an event's data must encode as a JSON object: pass a struct, a map or a json.RawMessage")
	case len(text) > MaxData:
		return nil, fmt.Errorf("an event's data is at most %d bytes, and this is %d", MaxData, len(text))
	}
	return text, nil
}
