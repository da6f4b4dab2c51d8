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

// A fence keeps one sender's replies from reaching the next. Replies are matched
// to commands by parsing and counting, and servers have had bugs by which a
// command gets two replies, or a client's text breaks out of an error. Every later
// reply would then go to the wrong client. So an ECHO of a secret stands between
// senders, and the stream is cut where that secret is found, before any parsing.
type fence struct {
	secrets ring.Queue[uint64] // those yet to come back
	tail    []byte             // the last bytes that were searched

	sender Receiver // of the last command
	party  any
	doubt  bool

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
// Senders of different parties are always fenced apart. Those of one party are
// unless the earlier one's commands were all plain: without options or scripts,
// which is where such bugs have been.
func (l *Conn) Reserve(sender Receiver, party any, plain bool, size int) []byte {
	if l.span != nil {
		return l.span.reserve(sender, party, plain, size)
	}
	f := &l.fence
	if f.sender != sender && f.sender != nil && (f.doubt || f.party != party) {
		f.sender, f.doubt = f, false
		secret := rand.Uint64() // The runtime's generator is ChaCha8.
		*f.secrets.Push() = secret
		l.Send(appendEcho(append(l.conn.Reserve(64), "*2\r\n$4\r\nECHO\r\n"...), secret), 1)
	}
	f.sender, f.party, f.doubt = sender, party, f.doubt || !plain
	return l.conn.Reserve(size)
}

// cut splits data round the next secret, if that ends in it.
func (f *fence) cut(data []byte) (before, after []byte, found bool) {
	if f.secrets.Len() == 0 {
		return data, nil, false
	}
	var space [echoSize]byte
	echo := appendEcho(space[:0], *f.secrets.Front())
	if had := len(f.tail); had > 0 {
		f.tail = append(f.tail, data[:min(len(data), echoSize-1)]...)
		if at := bytes.Index(f.tail, echo); at >= 0 {
			return nil, data[at+echoSize-had:], true
		}
		f.tail = f.tail[:had]
	}
	before, after, found = bytes.Cut(data, echo)
	if !found {
		f.tail = append(f.tail, data[max(len(data)-echoSize, 0):]...)
		f.tail = f.tail[:copy(f.tail, f.tail[max(len(f.tail)-echoSize, 0):])]
	}
	return before, after, found
}

// skips reports whether data lies beyond the last reply that is due before a fence.
func (l *Conn) skips(data []byte) bool {
	f := &l.fence
	switch {
	case f.skipping:
	case l.claims.Len() > 0 && l.claims.Front().receiver == f:
		f.skipping = true
		if bytes.HasPrefix(data, []byte("-BUSY ")) {
			f.refused = 1
		}
	case l.claims.Len() == 0 && l.owner == nil: // Whoever sends next gets a fence.
		f.sender, f.doubt = f, true
	default:
		return false
	}
	return true
}

// derail gives up on the replies before the next fence. With none, all that the
// link owes is to the party at fault.
func (l *Conn) derail(cause error) {
	l.fence.skipping = true
	if l.fence.secrets.Len() == 0 {
		l.fail(Broken, cause)
	}
}

// passFence starts afresh behind a secret.
func (l *Conn) passFence() {
	f := &l.fence
	f.secrets.Pop()
	f.tail, f.skipping, f.skipped, f.refused = f.tail[:0], false, 0, 0
	l.scanner.Reset()
	l.state, l.line, l.frame, l.aside = between, nil, nil, nil
	for !l.dead && l.claims.Front().receiver != f {
		l.next(true).Unanswered(Broken)
	}
	if !l.dead {
		l.next(true)
	}
}

// Reply is never called: a secret is not parsed.
func (f *fence) Reply([]byte, bool) {}

// Unanswered has nobody to tell.
func (f *fence) Unanswered(Fault) {}

// Discard receives the replies that nobody waits for.
type Discard struct{}

// Reply does nothing.
func (Discard) Reply([]byte, bool) {}

// Unanswered does nothing.
func (Discard) Unanswered(Fault) {}
