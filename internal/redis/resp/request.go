// Package resp reads and writes the frames of the Redis protocol, versions 2
// and 3. It works on byte slices alone and knows nothing of I/O or commands.
package resp

import "bytes"

// MaxInline bounds an inline command and a length line, as in Redis.
const MaxInline = 64 << 10

// Limits bounds one request. A length is checked when it is announced, before
// any of its bytes arrive.
type Limits struct {
	args, bulk int
	anonymous  bool
}

// LoggedIn returns the limits for a client that has logged in.
func LoggedIn() Limits { return Limits{args: 8 << 20, bulk: 512 << 20} }

// Anonymous returns the limits before login: room for HELLO and little else.
func Anonymous() Limits { return Limits{args: 10, bulk: 16 << 10, anonymous: true} }

// A ProtocolError reports a malformed request in Redis's words. The stream
// cannot be read past one.
type ProtocolError string

func (e ProtocolError) Error() string { return "Protocol error: " + string(e) }

// A Parser splits a client's stream into requests. It remembers how far it got
// in a request that is still arriving, so each byte is examined at most twice.
// The zero value is ready.
type Parser struct {
	checked int // bytes of the open request known to be well formed
	left    int // its arguments after those bytes
	need    int // its least possible size
}

// Need returns the least size that the unfinished request can have.
func (p *Parser) Need() int { return p.need }

// Next parses the request at the start of buf, reusing the space of args, and
// returns its size. A size of 0 asks for another call with the same bytes and
// more. An empty request has a size and no arguments. The arguments alias buf,
// which is never modified.
func (p *Parser) Next(buf []byte, limits Limits, args [][]byte) ([][]byte, int, error) {
	args = args[:0]
	if len(buf) == 0 || len(buf) < p.need {
		return args, 0, nil
	}
	if buf[0] != '*' {
		return p.inline(buf, args)
	}
	if p.left > 0 {
		if _, size, err := p.bulks(buf, p.checked, p.left, limits, nil, false); size == 0 {
			return args, 0, err
		}
	}
	count, at, state := lengthLine(buf, 1)
	switch {
	case state == lineOpen && len(buf) > MaxInline:
		return args, 0, ProtocolError("too big mbulk count string")
	case state == lineOpen:
		return args, 0, nil
	case state == lineGood && count > limits.args && limits.anonymous:
		return args, 0, ProtocolError("unauthenticated multibulk length")
	case state == lineBad || count > limits.args:
		return args, 0, ProtocolError("invalid multibulk length")
	}
	return p.bulks(buf, at, count, limits, args, true)
}

// bulks walks left arguments from offset at, and collects them if keep is set.
func (p *Parser) bulks(buf []byte, at, left int, limits Limits, args [][]byte, keep bool) ([][]byte, int, error) {
	for ; left > 0; left-- {
		if at == len(buf) {
			*p = Parser{checked: at, left: left}
			return args, 0, nil
		}
		if buf[at] != '$' {
			return args, 0, ProtocolError("expected '$', got '" + string(buf[at:at+1]) + "'")
		}
		size, start, state := lengthLine(buf, at+1)
		if state != lineGood || uint(size) > uint(limits.bulk) {
			*p = Parser{checked: at, left: left}
			return args, 0, bulkError(state, size, len(buf)-at, limits)
		}
		end := start + size
		if end+2 > len(buf) {
			*p = Parser{checked: at, left: left, need: end + 2}
			return args, 0, nil
		}
		if buf[end] != '\r' || buf[end+1] != '\n' {
			return args, 0, ProtocolError("invalid CRLF in request")
		}
		if keep {
			args = append(args, buf[start:end:end])
		}
		at = end + 2
	}
	*p = Parser{}
	return args, at, nil
}

func bulkError(state lineState, size, seen int, limits Limits) error {
	switch {
	case state == lineOpen && seen > MaxInline:
		return ProtocolError("too big bulk count string")
	case state == lineOpen:
		return nil
	case state == lineGood && size > 0 && size <= LoggedIn().bulk && limits.anonymous:
		return ProtocolError("unauthenticated bulk length")
	}
	return ProtocolError("invalid bulk length")
}

type lineState uint8

const (
	lineGood lineState = iota
	lineOpen           // no line end yet
	lineBad
)

// lengthLine reads the number and CRLF at buf[at:], and returns the offset
// after them.
func lengthLine(buf []byte, at int) (n, next int, state lineState) {
	i := at
	for ; i < len(buf) && i < at+9 && buf[i]-'0' <= 9; i++ {
		n = n*10 + int(buf[i]-'0')
	}
	if i > at && i+1 < len(buf) && buf[i] == '\r' && buf[i+1] == '\n' && (buf[at] != '0' || i == at+1) {
		return n, i + 2, lineGood
	}
	end := bytes.IndexByte(buf[at:], '\r')
	if end < 0 || at+end+1 == len(buf) {
		return 0, 0, lineOpen
	}
	wide, ok := ParseInt(buf[at : at+end])
	if !ok || buf[at+end+1] != '\n' || int64(int(wide)) != wide {
		return 0, 0, lineBad
	}
	return int(wide), at + end + 2, lineGood
}

// ParseInt reads a decimal integer as strictly as Redis does: no sign but a
// minus, no leading zero and no space.
func ParseInt(b []byte) (int64, bool) {
	if len(b) == 1 && b[0] == '0' {
		return 0, true
	}
	negative := len(b) > 0 && b[0] == '-'
	if negative {
		b = b[1:]
	}
	if len(b) == 0 || len(b) > 19 || b[0] == '0' {
		return 0, false
	}
	var n uint64
	for _, c := range b {
		if c-'0' > 9 {
			return 0, false
		}
		n = n*10 + uint64(c-'0')
	}
	if negative {
		return int64(-n), n <= 1<<63
	}
	return int64(n), n < 1<<63
}
