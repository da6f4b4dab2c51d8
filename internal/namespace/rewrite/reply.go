package rewrite

import (
	"bytes"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/redis/resp"
)

// A Plan says how to rewrite one reply.
type Plan struct {
	Prefix keyspace.Prefix
	Shape  command.Shape
}

// Keeps reports whether a reply that starts with these bytes needs no rewriting,
// and so can be passed on as it arrives.
func (p Plan) Keeps(start []byte) bool { return p.Shape == command.Nameless && start[0] != '-' }

// Append appends a whole reply as the client must see it.
func (p Plan) Append(dst, frame []byte) []byte {
	if frame[0] == '-' {
		return p.appendError(dst, frame)
	}
	n, values := resp.Elements(frame)
	if n == 0 {
		return append(dst, frame...)
	}
	header := frame[:len(frame)-len(values)]
	switch p.Shape {
	case command.FirstName:
		dst, values = p.appendName(append(dst, header...), values)
		return append(dst, values...)
	case command.StreamNames:
		if frame[0] == '%' {
			return p.appendPairs(append(dst, header...), values)
		}
		dst = append(dst, header...)
		for len(values) > 0 {
			var stream []byte
			stream, values = resp.Cut(values)
			dst = Plan{Prefix: p.Prefix, Shape: command.FirstName}.Append(dst, stream)
		}
		return dst
	case command.NamePairs:
		return p.appendPairs(append(dst, header...), values)
	case command.ScanPage:
		cursor, names := resp.Cut(values)
		return p.appendList(append(append(dst, header...), cursor...), names)
	case command.NameList:
		return p.appendList(dst, frame)
	case command.Nameless, command.Renamed:
	}
	return append(dst, frame...)
}

// appendName moves one name from values to dst. A name from outside the
// namespace cannot be in a reply; if it is, it goes out empty.
func (p Plan) appendName(dst, values []byte) (out, rest []byte) {
	stored, rest, ok := resp.CutBulk(values)
	if !ok {
		_, rest = resp.Cut(values)
	}
	bare, _ := p.Prefix.Strip(stored)
	return resp.AppendBulk(dst, bare), rest
}

func (p Plan) appendPairs(dst, values []byte) []byte {
	for len(values) > 0 {
		var value []byte
		dst, values = p.appendName(dst, values)
		value, values = resp.Cut(values)
		dst = append(dst, value...)
	}
	return dst
}

func (p Plan) appendList(dst, frame []byte) []byte {
	n, values := resp.Elements(frame)
	dst = resp.AppendArray(dst, n)
	for range n {
		dst, values = p.appendName(dst, values)
	}
	return dst
}

// appendError strips the key that some errors quote, such as NOGROUP.
func (p Plan) appendError(dst, frame []byte) []byte {
	if p.Shape == command.Renamed && string(frame) == "-ERR no such key\r\n" {
		return resp.AppendInt(dst, 0)
	}
	for _, lead := range [...]string{"such key '", "key name '"} {
		if at := bytes.Index(frame, []byte(lead)); at >= 0 {
			if rest, ok := p.Prefix.Strip(frame[at+len(lead):]); ok {
				return append(append(dst, frame[:at+len(lead)]...), rest...)
			}
		}
	}
	return append(dst, frame...)
}

// AppendMessage appends a pub/sub message with its channel, and its pattern if
// it has one, made bare.
func AppendMessage(dst, frame []byte, prefix keyspace.Prefix) []byte {
	n, values := resp.Elements(frame)
	_, values = resp.Cut(values) // the kind of message
	dst = append(dst, frame[:len(frame)-len(values)]...)
	for range n - 2 {
		dst, values = Plan{Prefix: prefix}.appendName(dst, values)
	}
	return append(dst, values...)
}
