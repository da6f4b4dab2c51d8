package resp

import (
	"bytes"
	"errors"
	"math"
)

// ErrBadReply reports bytes from a server that are not RESP.
var ErrBadReply = errors.New("the reply is not in the Redis protocol")

// ErrNestedPush reports a push in the middle of a reply, of which it is no
// element. Redis 7.0 puts one there when a subscriber publishes to itself in a
// transaction. Take the push out of the stream, and go on.
var ErrNestedPush = errors.New("a push interrupts a reply")

// A Scanner finds where each reply ends in a server's stream, without holding
// on to the reply. The zero value is ready.
type Scanner struct {
	// StopAtPush makes Scan return ErrNestedPush before a push inside a reply.
	StopAtPush bool

	values int // values that the open reply still owes
	bulk   int // bytes that the open string still owes
}

func (s *Scanner) open() bool { return s.values > 0 || s.bulk > 0 }

// Reset abandons the open reply.
func (s *Scanner) Reset() { s.values, s.bulk = 0, 0 }

// Scan consumes the part of buf that belongs to the current reply, and reports
// whether that ends it. It never consumes half a line: offer what is left again
// with more.
func (s *Scanner) Scan(buf []byte) (n int, done bool, err error) {
	first := !s.open()
	if first {
		if len(buf) == 0 {
			return 0, false, nil
		}
		s.values = 1
	}
	for {
		taken := min(s.bulk, len(buf)-n)
		n, s.bulk = n+taken, s.bulk-taken
		if !s.open() {
			return n, true, nil
		}
		if n == len(buf) {
			return n, false, nil
		}
		if buf[n] == '>' && s.StopAtPush && !first {
			return n, false, ErrNestedPush
		}
		next, err := s.line(buf, n)
		if next == 0 {
			if first {
				s.values = 0
			}
			return n, false, err
		}
		n, first = next, false
	}
}

// line consumes the line at buf[at:], or returns 0 if it is unfinished.
func (s *Scanner) line(buf []byte, at int) (int, error) {
	kind := buf[at]
	switch kind {
	case '+', '-', ':', '_', ',', '#', '(':
		end := bytes.IndexByte(buf[at:], '\n')
		if end < 0 {
			return 0, nil
		}
		s.values--
		return at + end + 1, nil
	case '$', '=', '!', '*', '~', '>', '%', '|':
	default:
		return 0, ErrBadReply
	}
	count, next, state := lengthLine(buf, at+1)
	if state == lineOpen {
		return 0, nil
	}
	null := count == -1 && (kind == '$' || kind == '*')
	// No real count is so large that the sums below would overflow.
	if state == lineBad || (count < 0 && !null) || count >= (math.MaxInt-s.values)/2 {
		return 0, ErrBadReply
	}
	s.values--
	switch {
	case null:
	case kind == '$' || kind == '=' || kind == '!':
		s.bulk = count + 2
	case kind == '%':
		s.values += 2 * count
	case kind == '|': // Attributes stand before the value that they describe.
		s.values += 2*count + 1
	default:
		s.values += count
	}
	return next, nil
}

// The functions below take apart frames that a Scanner has found whole.

// Cut splits the first value off frames.
func Cut(frames []byte) (value, rest []byte) {
	var s Scanner
	n, _, _ := s.Scan(frames)
	return frames[:n], frames[n:]
}

// Elements returns how many values an array, set, push or map holds, a map's
// keys included, and those values. Any other frame, and a null, holds none.
func Elements(frame []byte) (n int, values []byte) {
	if len(frame) == 0 || (frame[0] != '*' && frame[0] != '~' && frame[0] != '>' && frame[0] != '%') {
		return 0, nil
	}
	n, at, state := lengthLine(frame, 1)
	if state != lineGood || n < 0 {
		return 0, nil
	}
	if frame[0] == '%' {
		n *= 2
	}
	return n, frame[at:]
}

// CutBulk splits a bulk string off frames. It fails on a null or another type.
func CutBulk(frames []byte) (text, rest []byte, ok bool) {
	if len(frames) == 0 || frames[0] != '$' {
		return nil, frames, false
	}
	n, at, state := lengthLine(frames, 1)
	if state != lineGood || n < 0 || at+n+2 > len(frames) {
		return nil, frames, false
	}
	return frames[at : at+n], frames[at+n+2:], true
}

// Integer returns the number in an integer frame, and 0 for any other.
func Integer(frame []byte) int64 {
	if len(frame) < 4 || frame[0] != ':' {
		return 0
	}
	n, _ := ParseInt(frame[1 : len(frame)-2])
	return n
}

// IsError reports whether a frame, or its first line, is an error.
func IsError(frame []byte) bool { return len(frame) > 0 && (frame[0] == '-' || frame[0] == '!') }

// IsNull reports whether a frame, or its first line, is a null of any kind.
func IsNull(frame []byte) bool {
	return len(frame) > 1 && (frame[0] == '_' || (frame[1] == '-' && (frame[0] == '$' || frame[0] == '*')))
}
