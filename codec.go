package sublet

import (
	"encoding"
	"encoding/json"
	"errors"
	"reflect"
	"strconv"
)

// A Codec turns values into bytes and back. It must be safe for concurrent use.
// Bytes that it cannot decode, or panics on, count as a miss.
type Codec[V any] interface {
	Encode(value V) ([]byte, error)
	// Decode gets a string, which a value may keep or share without a copy.
	Decode(encoded string) (V, error)
}

// defaultCodec stores strings and byte slices as they are, and all else as JSON.
type defaultCodec[V any] struct{}

func (defaultCodec[V]) Encode(value V) ([]byte, error) {
	switch v := any(&value).(type) {
	case *string:
		return []byte(*v), nil
	case *[]byte:
		return *v, nil
	}
	return json.Marshal(value)
}

func (defaultCodec[V]) Decode(encoded string) (V, error) {
	var value V
	switch v := any(&value).(type) {
	case *string:
		*v = encoded
		return value, nil
	case *[]byte:
		*v = []byte(encoded)
		return value, nil
	}
	decoded := new(V) // Only this path needs the heap.
	err := json.Unmarshal([]byte(encoded), decoded)
	return *decoded, err
}

// defaultKey returns how to spell keys of a type that has one obvious spelling.
func defaultKey[K comparable]() (func(K) (string, error), error) {
	t := reflect.TypeFor[K]()
	switch zero := reflect.Zero(t); {
	case t.Kind() == reflect.String:
		return func(key K) (string, error) { return reflect.ValueOf(key).String(), nil }, nil
	case zero.CanInt():
		return func(key K) (string, error) { return strconv.FormatInt(reflect.ValueOf(key).Int(), 10), nil }, nil
	case zero.CanUint():
		return func(key K) (string, error) { return strconv.FormatUint(reflect.ValueOf(key).Uint(), 10), nil }, nil
	case t.Kind() != reflect.Interface && t.Implements(reflect.TypeFor[encoding.TextMarshaler]()):
		return func(key K) (string, error) {
			text, err := any(key).(encoding.TextMarshaler).MarshalText()
			return string(text), err
		}, nil
	}
	return nil, errors.New("Options.Key is needed, because a " + t.String() + " is no string, integer or TextMarshaler")
}
