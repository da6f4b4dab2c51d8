package resp

import (
	"bytes"
	"strconv"
)

const errQuotes = ProtocolError("unbalanced quotes in request")

// inline parses a command typed as one line of words.
func (p *Parser) inline(buf []byte, args [][]byte) ([][]byte, int, error) {
	end := bytes.IndexByte(buf[p.checked:], '\n')
	if end < 0 && len(buf) <= MaxInline {
		p.checked = len(buf)
		return args, 0, nil
	}
	if end < 0 || p.checked+end > MaxInline {
		return args, 0, ProtocolError("too big inline request")
	}
	end += p.checked
	*p = Parser{}
	line := bytes.TrimSuffix(buf[:end], []byte("\r"))
	for {
		line = bytes.TrimLeft(line, " \t\r\v\f")
		if len(line) == 0 {
			return args, end + 1, nil
		}
		word, rest, err := inlineWord(line)
		if err != nil {
			return args, 0, err
		}
		args, line = append(args, word), rest
	}
}

// inlineWord takes one word off line. A quote may open anywhere in a word, and
// its closing quote must end the word.
func inlineWord(line []byte) (word, rest []byte, err error) {
	at := bytes.IndexAny(line, " \t\r\"'")
	if at < 0 {
		at = len(line)
	}
	word = line[:at:at] // Appending copies, so the stream stays as it came.
	if at == len(line) || (line[at] != '"' && line[at] != '\'') {
		return word, line[at:], nil
	}
	quote := line[at]
	for rest = line[at+1:]; len(rest) > 0; {
		if rest[0] == quote {
			if len(rest) > 1 && bytes.IndexByte([]byte(" \t\r\v\f"), rest[1]) < 0 {
				break
			}
			return word, rest[1:], nil
		}
		c, size := unescape(rest, quote)
		word, rest = append(word, c), rest[size:]
	}
	return nil, nil, errQuotes
}

// unescape decodes the first character of quoted text.
func unescape(text []byte, quote byte) (c byte, size int) {
	if text[0] != '\\' || len(text) < 2 || (quote == '\'' && text[1] != '\'') {
		return text[0], 1
	}
	if len(text) >= 4 && text[1] == 'x' {
		if n, err := strconv.ParseUint(string(text[2:4]), 16, 8); err == nil {
			return byte(n), 4
		}
	}
	if i := bytes.IndexByte([]byte("nrtba"), text[1]); i >= 0 {
		return "\n\r\t\b\a"[i], 2
	}
	return text[1], 2
}
