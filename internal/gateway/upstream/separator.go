package upstream

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/sublet/sublet/internal/gateway/ring"
)

// echoStart is followed by a secret in 16 hex digits, and a line end.
const (
	echoStart = "$22\r\nsublet"
	echoSize  = len(echoStart) + 16 + 2
)

var errOutOfStep = errors.New("the server's replies are out of step with the commands")

// A separator keeps one sender's replies from reaching the next. Replies are matched
// to commands by parsing and counting, and servers have had bugs by which a
// command gets two replies, or a client's text breaks out of an error. Every later
// reply would then go to the wrong client. So an ECHO of a secret stands between
// senders, and the stream is cut where that secret is found, before any parsing.
type separator struct {
	secrets ring.Queue[uint64] // those yet to come back
	tail    []byte             // the last bytes that were searched

	sender Receiver // of the last command
	party  any
	risky  bool // its commands were not all plain

	skipping bool          // nothing is parsed until the next secret
	skipped  time.Duration // for how long
	// refused is how long ago a busy server seemed to refuse the ECHO, plus 1.
	refused time.Duration
}

func appendEcho(dst []byte, secret uint64) []byte {
	var raw [8]byte
	binary.BigEndian.PutUint64(raw[:], secret)
	return append(hex.AppendEncode(append(dst, echoStart...), raw[:]), "\r\n"...)
}

// Reserve returns an empty slice with room for size bytes of sender's commands,
// to append to and pass to Send.
//
// Senders of different parties are always separated. Those of one party are
// unless the earlier one's commands were all plain: without options or scripts,
// which is where such bugs have been.
func (c *Conn) Reserve(sender Receiver, party any, plain bool, size int) []byte {
	if c.multi != nil {
		return c.multi.reserve(sender, party, plain, size)
	}
	if c.front != nil {
		return c.front.Reserve(sender, size)
	}
	s := &c.separator
	if s.sender != sender && s.sender != nil && (s.risky || s.party != party) {
		s.sender, s.risky = s, false
		secret := rand.Uint64() // The runtime's generator is ChaCha8.
		*s.secrets.Push() = secret
		c.Send(appendEcho(append(c.transport.Reserve(64), "*2\r\n$4\r\nECHO\r\n"...), secret), 1)
	}
	s.sender = sender
	s.party = party
	s.risky = s.risky || !plain
	return c.transport.Reserve(size)
}

// sendUnseparated sends one command of the gateway's own with no separator, and leaves the last sender as it was.
func (c *Conn) sendUnseparated(receiver Receiver, command string) {
	sender := c.separator.sender
	c.separator.sender = receiver
	c.Send(append(c.transport.Reserve(len(command)), command...), 1)
	c.separator.sender = sender
}

// cut splits data round the next secret, if that ends in it.
func (s *separator) cut(data []byte) (before, after []byte, found bool) {
	if s.secrets.Len() == 0 {
		return data, nil, false
	}
	var space [echoSize]byte
	echo := appendEcho(space[:0], *s.secrets.Front())
	if had := len(s.tail); had > 0 {
		s.tail = append(s.tail, data[:min(len(data), echoSize-1)]...)
		if at := bytes.Index(s.tail, echo); at >= 0 {
			return nil, data[at+echoSize-had:], true
		}
		s.tail = s.tail[:had]
	}
	before, after, found = bytes.Cut(data, echo)
	if !found {
		s.tail = append(s.tail, data[max(len(data)-echoSize, 0):]...)
		s.tail = s.tail[:copy(s.tail, s.tail[max(len(s.tail)-echoSize, 0):])]
	}
	return before, after, found
}

// shouldSkip reports whether data lies beyond the last reply that is due before a separator.
func (c *Conn) shouldSkip(data []byte) bool {
	s := &c.separator
	switch {
	case s.skipping:
	case c.pending.Len() > 0 && c.pending.Front().receiver == s:
		s.skipping = true
		if bytes.HasPrefix(data, []byte("-BUSY ")) {
			s.refused = 1
		}
	case c.pending.Len() == 0 && c.owner == nil: // Whoever sends next gets a separator.
		s.sender, s.risky = s, true
	default:
		return false
	}
	return true
}

// desync gives up on the replies before the next separator. With none, all that the
// connection owes is to the party at fault.
func (c *Conn) desync(cause error) {
	c.separator.skipping = true
	if c.separator.secrets.Len() == 0 {
		c.fail(Broken, cause)
	}
}

// passSeparator starts afresh behind a secret.
func (c *Conn) passSeparator() {
	s := &c.separator
	s.secrets.Pop()
	s.tail, s.skipping, s.skipped, s.refused = s.tail[:0], false, 0, 0
	c.scanner.Reset()
	c.state, c.line, c.frame, c.pushScanner = between, nil, nil, nil
	for !c.closed && c.pending.Front().receiver != s {
		c.next(true).Unanswered(Broken)
	}
	if !c.closed {
		c.next(true)
	}
}

// Reply is never called: a secret is not parsed.
func (s *separator) Reply([]byte, bool) {}

// Unanswered has nobody to tell.
func (s *separator) Unanswered(Fault) {}

// Discard receives the replies that nobody waits for.
type Discard struct{}

// Reply does nothing.
func (Discard) Reply([]byte, bool) {}

// Unanswered does nothing.
func (Discard) Unanswered(Fault) {}
