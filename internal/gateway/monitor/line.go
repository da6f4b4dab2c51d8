package monitor

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// maxShown is how many bytes of one command a line shows. Each argument counts for argumentCost more.
const maxShown, argumentCost = 64 << 10, 3

// A line is one command.
type line struct {
	At   int64  `json:"at"`   // in microseconds since 1970
	Text string `json:"text"` // what follows the time; it is ASCII
}

// size is about what the line takes in memory, and in a message.
func (l line) size() int { return len(l.Text) + 48 }

// appendTo appends the line as Redis sends it.
func (l line) appendTo(out []byte) []byte {
	return fmt.Appendf(out, "+%d.%06d %s\r\n", l.At/1e6, l.At%1e6, l.Text)
}

// A Source is where a command came from.
type Source struct {
	DB   int
	Addr string // as in CLIENT LIST
}

func newLine(from Source, args [][]byte) line {
	text := strconv.AppendInt(append(make([]byte, 0, 128), '['), int64(from.DB), 10)
	text = append(text, ' ')
	if strings.HasPrefix(from.Addr, "/") {
		from.Addr = "unix:" + strings.TrimSuffix(from.Addr, ":0")
	}
	text = append(appendEscaped(text, []byte(from.Addr)), ']')
	room := maxShown
	for i, arg := range args {
		if room <= 0 {
			text = fmt.Appendf(text, ` "... (%d more arguments)"`, len(args)-i)
			break
		}
		text = appendEscaped(append(text, ' ', '"'), arg[:min(len(arg), room)])
		if len(arg) > room {
			text = fmt.Appendf(text, "... (%d more bytes)", len(arg)-room)
		}
		text = append(text, '"')
		room -= len(arg) + argumentCost
	}
	return line{time.Now().UnixMicro(), string(text)}
}

// skippedLine stands for commands that a monitor is not shown. It has the form of a command, for the programs that parse lines.
func skippedLine(at, commands int64) line {
	return line{at, fmt.Sprintf(`[0 sublet] "skipped" "%d"`, commands)}
}

// appendEscaped escapes as Redis does, so that no byte can end the line or act on a terminal.
func appendEscaped(out, text []byte) []byte {
	const special, escapes, digits = "\\\"\n\r\t\a\b", `\"nrtab`, "0123456789abcdef"
	for _, c := range text {
		if c >= ' ' && c <= '~' && c != '\\' && c != '"' {
			out = append(out, c)
		} else if i := strings.IndexByte(special, c); i >= 0 {
			out = append(out, '\\', escapes[i])
		} else {
			out = append(out, '\\', 'x', digits[c>>4], digits[c&15])
		}
	}
	return out
}
