package resp

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
)

// parseAll feeds stream to a parser in pieces of step bytes, and describes what came out.
func parseAll(stream []byte, step int, limits Limits) (requests [][][]byte, err error) {
	var p Parser
	for start, end := 0, 0; ; {
		args, size, err := p.Next(stream[start:end], limits, nil)
		switch {
		case err != nil || (size == 0 && end == len(stream)):
			return requests, err
		case size == 0:
			end = min(end+step, len(stream))
		case len(args) > 0:
			requests = append(requests, args)
		}
		start += size
	}
}

func TestRequests(t *testing.T) {
	for stream, want := range map[string]string{
		"*2\r\n$3\r\nGET\r\n$0\r\n\r\n":         `[["GET" ""]] <nil>`,
		"*0\r\n*-1\r\n\r\n \t\nPING\n":          `[["PING"]] <nil>`,
		"*1\r\n$4\r\na\r\nb\r\n*1\r\n$1\r\n":    `[["a\r\nb"]] <nil>`,
		`set "a\x41\n\"" 'it\'s\n' k"v"` + "\n": `[["set" "aA\n\"" "it's\\n" "kv"]] <nil>`,
		"a 'b'c\n":                              `[] Protocol error: unbalanced quotes in request`,
		"*01\r\n":                               `[] Protocol error: invalid multibulk length`,
		"*+1\r\n":                               `[] Protocol error: invalid multibulk length`,
		"*99999999999999999999\r\n":             `[] Protocol error: invalid multibulk length`,
		"*1\r\n$-1\r\n":                         `[] Protocol error: invalid bulk length`,
		"*1\r\n$536870912\r\n":                  `[] <nil>`,
		"*1\r\n$536870913\r\n":                  `[] Protocol error: invalid bulk length`,
		"*1\r\n$1\r\nabc":                       `[] Protocol error: invalid CRLF in request`,
		"*1\r\n*1\r\n":                          `[] Protocol error: expected '$', got '*'`,
		"*1\r\n$" + strings.Repeat("1", 70000):  `[] Protocol error: too big bulk count string`,
	} {
		for _, step := range []int{1 + len(stream)/100, len(stream)} {
			requests, err := parseAll([]byte(stream), step, LoggedIn())
			if got := fmt.Sprintf("%q %v", requests, err); got != want {
				t.Errorf("%.60q in steps of %d\n got %s\nwant %s", stream, step, got, want)
			}
		}
	}
}

// However a stream is cut, it parses the same and is left unchanged, and what is
// written back out parses to the same requests.
func FuzzRequest(f *testing.F) {
	for _, seed := range []string{
		"*2\r\n$3\r\nGET\r\n$1\r\nk\r\n", "set 'a b' \"\\x41\"\r\nPING\n", "*1\r\n$-1\r\n", "*11\r\n", "*-5\r\n*1\r\n$0\r\n\r\n", "a\"\\", "*1\r\r\n",
	} {
		f.Add([]byte(seed), uint8(0), false)
		f.Add([]byte(seed), uint8(3), true)
	}
	f.Fuzz(func(t *testing.T, stream []byte, step uint8, anonymous bool) {
		if len(stream) > MaxInline { // Past it, the cut decides which error comes first.
			t.Skip()
		}
		limits, original := LoggedIn(), bytes.Clone(stream)
		if anonymous {
			limits = Anonymous()
		}
		whole, wholeErr := parseAll(stream, len(stream), limits)
		cut, cutErr := parseAll(stream, int(step)+1, limits)
		if a, b := fmt.Sprintf("%q %v", whole, wholeErr), fmt.Sprintf("%q %v", cut, cutErr); a != b || !bytes.Equal(stream, original) {
			t.Fatalf("whole: %s\n  cut: %s", a, b)
		}
		var written []byte
		for _, args := range whole {
			written = AppendCommand(written, args...)
		}
		if again, err := parseAll(written, len(written), LoggedIn()); err != nil || fmt.Sprintf("%q", again) != fmt.Sprintf("%q", whole) {
			t.Fatalf("%q came back as %q, %v", whole, again, err)
		}
	})
}

func TestParseInt(t *testing.T) {
	for text, want := range map[string]bool{
		"0": true, "-1": true, "9223372036854775807": true, "-9223372036854775808": true,
		"": false, "-": false, "-0": false, "01": false, "+1": false, "1x": false, "9223372036854775808": false, "18446744073709551617": false,
	} {
		if n, ok := ParseInt([]byte(text)); ok != want || (ok && fmt.Sprint(n) != text) {
			t.Errorf("ParseInt(%q) = %d, %v", text, n, ok)
		}
	}
}

func TestIsKeywordReadsAsRedisDoes(t *testing.T) {
	for arg, want := range map[string]bool{"StOrE": true, "store\x00x": true, "stor": false, "stores": false, "\u017ftore": false} {
		if IsKeyword([]byte(arg), "store") != want {
			t.Errorf("%q: want %v", arg, want)
		}
	}
}
