package resp

import (
	"strconv"
	"strings"
)

// A Value is a decoded reply, for code that is off the forwarding path.
type Value struct {
	Kind  byte    // the RESP type byte
	Text  string  // a string, error or number, as sent
	Null  bool    // a null of any kind
	Elems []Value // an aggregate's values; a map's keys and values alternate
}

// Decode decodes a frame that a Scanner has found whole.
func Decode(frame []byte) Value {
	v, _ := decode(frame)
	return v
}

func decode(frames []byte) (Value, []byte) {
	v := Value{Kind: frames[0], Null: IsNull(frames)}
	if v.Null || strings.IndexByte("$=!*~>%|", v.Kind) < 0 {
		line, rest := Cut(frames)
		if !v.Null {
			v.Text = strings.TrimSuffix(string(line[1:]), "\r\n")
		}
		return v, rest
	}
	n, at, _ := lengthLine(frames, 1)
	rest := frames[at:]
	switch v.Kind {
	case '$', '=', '!':
		v.Text = string(rest[:n])
		return v, rest[n+2:]
	case '%', '|':
		n *= 2
	}
	v.Elems = make([]Value, n)
	for i := range v.Elems {
		v.Elems[i], rest = decode(rest)
	}
	if v.Kind == '|' {
		return decode(rest)
	}
	return v, rest
}

// IsError reports whether v is an error reply.
func (v Value) IsError() bool { return v.Kind == '-' || v.Kind == '!' }

// Int returns the number that v spells, or 0.
func (v Value) Int() int {
	n, _ := strconv.Atoi(v.Text)
	return n
}

// Field returns the value for key in a map, or in an array of pairs.
func (v Value) Field(key string) Value {
	for i := 0; i+1 < len(v.Elems); i += 2 {
		if v.Elems[i].Text == key {
			return v.Elems[i+1]
		}
	}
	return Value{Null: true}
}

// Texts returns the text of each element.
func (v Value) Texts() []string {
	texts := make([]string, len(v.Elems))
	for i, e := range v.Elems {
		texts[i] = e.Text
	}
	return texts
}

// String gives a short form for tests and messages: +OK, -ERR, :1, "text", nil,
// [a b] for an array, and the type byte before the bracket for other aggregates.
func (v Value) String() string {
	switch {
	case v.Null:
		return "nil"
	case v.Kind == '$':
		return strconv.Quote(v.Text)
	case v.Kind == '=' || v.Kind == '!':
		return string(v.Kind) + strconv.Quote(v.Text)
	case v.Elems == nil:
		return string(v.Kind) + v.Text
	}
	parts := make([]string, len(v.Elems))
	for i, e := range v.Elems {
		parts[i] = e.String()
	}
	return strings.TrimPrefix(string(v.Kind), "*") + "[" + strings.Join(parts, " ") + "]"
}
