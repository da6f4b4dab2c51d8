package resp

import (
	"bytes"
	"reflect"
	"strconv"
	"strings"
	"testing"
)

// readReply is a second reader of replies, which is recursive and needs the whole stream.
// It fails on a reply that is malformed or unfinished.
func readReply(stream string) (v Value, rest string, ok bool) {
	line, rest, ok := strings.Cut(stream, "\n")
	if !ok || line == "" {
		return v, "", false
	}
	v.Kind = line[0]
	text := strings.TrimSuffix(line[1:]+"\n", "\r\n")
	n, err := strconv.Atoi(text)
	switch {
	case v.Kind == '_' || (text == "-1" && (v.Kind == '$' || v.Kind == '*')):
		v.Null = true
		return v, rest, true
	case strings.IndexByte("+-:,#(", v.Kind) >= 0:
		v.Text = text
		return v, rest, true
	case err != nil || strconv.Itoa(n) != text || n < 0 || n > len(rest):
		return v, "", false
	}
	switch v.Kind {
	case '$', '=', '!':
		if n+2 > len(rest) {
			return v, "", false
		}
		v.Text = rest[:n]
		return v, rest[n+2:], true
	case '%', '|':
		n *= 2
	case '*', '~', '>':
	default:
		return v, "", false
	}
	v.Elems = make([]Value, n)
	for i := range v.Elems {
		v.Elems[i], rest, ok = readReply(rest)
		if !ok {
			return v, "", false
		}
	}
	if v.Kind == '|' {
		return readReply(rest)
	}
	return v, rest, true
}

// scanReply offers stream to a Scanner in pieces of step bytes.
func scanReply(stream []byte, step int) (size int, done bool, err error) {
	var s Scanner
	for end := 0; end < len(stream) && !done && err == nil; {
		end = min(end+step, len(stream))
		var n int
		n, done, err = s.Scan(stream[size:end])
		size += n
	}
	return size, done, err
}

// However a stream is cut, the Scanner ends a reply where readReply does, and Decode finds the same value.
func FuzzReply(f *testing.F) {
	for _, seed := range []string{
		"+OK\r\n:1\r\n", "$-1\r\n", "*-1\r\n", "_\r\n", "$4\r\n\r\n\r\n\r\n", "=7\r\ntxt:a\r\n\r\n", "$01\r\na\r\n", "HTTP/1.1 400\r\n",
		"%1\r\n,1.5\r\n~2\r\n#t\r\n(12\r\n", ">2\r\n*1\r\n*1\r\n:1\r\n!3\r\nERR\r\n", "*2\r\n|1\r\n+k\r\n+v\r\n:1\r\n-ERR\r\n",
		"!-1\r\n", "%-1\r\n", "$9223372036854775807\r\n", "%4611686018427387904\r\n", "*2\r\n*9223372036854775807\r\n",
	} {
		f.Add([]byte(seed), uint8(0))
	}
	f.Fuzz(func(t *testing.T, stream []byte, step uint8) {
		size, done, err := scanReply(stream, len(stream))
		if cutSize, cutDone, cutErr := scanReply(stream, int(step)+1); cutSize != size || cutDone != done || (cutErr == nil) != (err == nil) {
			t.Fatalf("whole: %d, %v, %v; cut: %d, %v, %v", size, done, err, cutSize, cutDone, cutErr)
		}
		want, rest, ok := readReply(string(stream))
		if done != ok || (ok && size != len(stream)-len(rest)) {
			t.Fatalf("the scanner took %d bytes, done %v; want %d, %v", size, done, len(stream)-len(rest), ok)
		}
		if !ok {
			return
		}
		frame := stream[:size]
		if got := Decode(frame); !reflect.DeepEqual(got, want) {
			t.Fatalf("decoded %#v, want %#v", got, want)
		}
		if frame[0] != '|' {
			checkParts(t, frame, want)
		}
	})
}

// checkParts compares what the functions that decode nothing see in a frame with its value.
func checkParts(t *testing.T, frame []byte, want Value) {
	if IsNull(frame) != want.Null || IsError(frame) != want.IsError() {
		t.Fatalf("IsNull is %v and IsError is %v for %s", IsNull(frame), IsError(frame), want)
	}
	if text, _, ok := CutBulk(frame); ok != (want.Kind == '$' && !want.Null) || (ok && !bytes.Equal(text, []byte(want.Text))) {
		t.Fatalf("CutBulk gives %q, %v for %s", text, ok, want)
	}
	n, values := Elements(frame)
	for _, element := range want.Elems {
		var value []byte
		value, values = Cut(values)
		if got := Decode(value); !reflect.DeepEqual(got, element) {
			t.Fatalf("an element is %s, want %s", got, element)
		}
	}
	if n != len(want.Elems) || len(values) > 0 {
		t.Fatalf("Elements gives %d, and leaves %q of %s", n, values, want)
	}
}
