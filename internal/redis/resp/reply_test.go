package resp

import (
	"errors"
	"testing"
)

func TestRepliesEndInTheSamePlaceHoweverTheyAreCut(t *testing.T) {
	for frame, want := range map[string]string{
		"+OK\r\n":                                "+OK",
		"$-1\r\n":                                "nil",
		"*-1\r\n":                                "nil",
		"_\r\n":                                  "nil",
		"*0\r\n":                                 "[]",
		"$4\r\n\r\n\r\n\r\n":                     `"\r\n\r\n"`,
		"=7\r\ntxt:a\r\n\r\n":                    `="txt:a\r\n"`,
		"%1\r\n,1.5\r\n~2\r\n#t\r\n(12\r\n":      "%[,1.5 ~[#t (12]]",
		">2\r\n*1\r\n*1\r\n:1\r\n!3\r\nERR\r\n":  `>[[[:1]] !"ERR"]`,
		"*2\r\n|1\r\n+k\r\n+v\r\n:1\r\n-ERR\r\n": "[:1 -ERR]",
	} {
		stream := []byte(frame + "+next\r\n")
		for step := 1; step <= len(stream); step++ {
			var s Scanner
			at, done := 0, false
			for end := step; !done; end = min(end+step, len(stream)) {
				n, last, err := s.Scan(stream[at:end])
				at, done = at+n, last
				if err != nil || (!done && end == len(stream)) {
					t.Fatalf("%q in steps of %d never ended: %v", frame, step, err)
				}
			}
			if at != len(frame) {
				t.Fatalf("%q in steps of %d ended at %d", frame, step, at)
			}
		}
		if got := Decode([]byte(frame)).String(); got != want {
			t.Errorf("%q decoded to %s, want %s", frame, got, want)
		}
	}
}

func TestWhatIsNotAReply(t *testing.T) {
	for _, text := range []string{"HTTP/1.1 400\r\n", "$x\r\n", "*-2\r\n", "$?\r\n"} {
		if _, _, err := new(Scanner).Scan([]byte(text)); !errors.Is(err, ErrBadReply) {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func TestAnErrorCannotForgeAFrame(t *testing.T) {
	if got := string(AppendError(nil, "ERR a\r\n+OK")); got != "-ERR a  +OK\r\n" {
		t.Fatalf("got %q", got)
	}
}
