package lua

import (
	"iter"
	"strings"
)

type tokenKind uint8

const (
	word   tokenKind = iota // a name, keyword or number
	quoted                  // a string, with its quotes
	sign                    // any other character
)

type token struct {
	kind tokenKind
	text string
	at   int
}

// tokens splits Lua source, and leaves out space and comments. What it finds
// only makes a wrapper faster or its errors better: isolation never rests on
// its agreeing with the server's lexer.
func tokens(source string) iter.Seq[token] {
	return func(yield func(token) bool) {
		for at := 0; at < len(source); {
			rest := source[at:]
			kind, size := sign, 1
			switch c := rest[0]; {
			case c <= ' ':
				at++
				continue
			case strings.HasPrefix(rest, "--"):
				size = longBracket(rest[2:])
				if size == 0 {
					size = upTo(rest[2:], strings.IndexAny(rest[2:], "\r\n"))
				}
				at += 2 + size
				continue
			case isWordByte(c):
				kind = word
				for size < len(rest) && isWordByte(rest[size]) {
					size++
				}
			case c == '"' || c == '\'':
				kind, size = quoted, shortString(rest)
			default:
				if long := longBracket(rest); long > 0 {
					kind, size = quoted, long
				}
			}
			if !yield(token{kind, rest[:size], at}) {
				return
			}
			at += size
		}
	}
}

func isWordByte(c byte) bool { return (c|0x20)-'a' <= 'z'-'a' || c-'0' <= 9 || c == '_' }

// upTo returns index, or the length of text if nothing was found.
func upTo(text string, index int) int {
	if index < 0 {
		return len(text)
	}
	return index
}

func shortString(text string) int {
	for i := 1; i < len(text); i++ {
		switch text[i] {
		case '\\':
			i++
		case text[0]:
			return i + 1
		}
	}
	return len(text)
}

// longBracket returns the size of the [[...]] or [=[...]=] that starts text, or 0.
func longBracket(text string) int {
	inner, ok := strings.CutPrefix(text, "[")
	if !ok {
		return 0
	}
	level := len(inner) - len(strings.TrimLeft(inner, "="))
	if !strings.HasPrefix(inner[level:], "[") {
		return 0
	}
	closer := "]" + inner[:level] + "]"
	return min(upTo(text, strings.Index(text, closer))+len(closer), len(text))
}

// oneLine puts the gateway's own Lua on one line, so that the lines of the
// script after it keep their numbers.
func oneLine(source string) string {
	var line strings.Builder
	var last token
	for t := range tokens(source) {
		apart := last.text != "" && last.at+len(last.text) < t.at
		// Only these would run together: two words, a number and a dot, or two minus signs.
		if apart && ((last.kind == word && (t.kind == word || (t.text == "." && last.text[0] <= '9'))) || (t.text == "-" && last.text == "-")) {
			line.WriteByte(' ')
		}
		line.WriteString(t.text)
		last = t
	}
	return line.String()
}
