package upstream

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"math/rand/v2"

	"github.com/sublet/sublet/internal/ring"
)

const (
	// maxStrays is how many unasked replies a fence discards before it gives up.
	maxStrays = 10_000
	// echoStart is followed by a secret in 16 hex digits.
	echoStart = "$22\r\nsublet"
)

var errOutOfStep = errors.New("the server's replies are out of step with the commands")

// A fence keeps one sender's replies from reaching the next. Replies are matched
// to commands by counting, and servers have had bugs by which a command gets two
// replies, or none: every later reply would then go to the wrong client. So an
// ECHO of a secret stands between senders, and nothing after it is delivered until
// that secret has come back.
type fence struct {
	link    *Link
	secrets ring.Queue[uint64] // those yet to come back

	sender Receiver // of the last command
	party  any
	doubt  bool
	// blind is set when a busy server has refused the ECHO. Until one is
	// answered, only replies that hold no data are delivered.
	blind  bool
	strays int
	seen   [len(echoStart) + 16 + 3]byte // the start of the frame that is being read
	size   int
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
// unless the earlier one's commands were all plain: without options, which is
// where such bugs have been.
func (l *Link) Reserve(sender Receiver, party any, plain bool, size int) []byte {
	f := &l.fence
	if f.blind || (f.sender != sender && f.sender != nil && (f.doubt || f.party != party)) {
		f.sender, f.doubt = f, false
		secret := rand.Uint64() // The runtime's generator is ChaCha8.
		*f.secrets.Push() = secret
		l.Send(appendEcho(append(l.conn.Reserve(64), "*2\r\n$4\r\nECHO\r\n"...), secret), 1)
	}
	f.sender, f.party, f.doubt = sender, party, f.doubt || !plain
	return l.conn.Reserve(size)
}

// Reply gets what the server sends where the secret is due.
func (f *fence) Reply(part []byte, last bool) {
	if f.size += copy(f.seen[f.size:], part); !last {
		return
	}
	var due [len(f.seen)]byte
	seen := f.seen[:f.size]
	switch f.size = 0; {
	case bytes.Equal(seen, appendEcho(due[:0], *f.secrets.Front())):
		f.blind, f.strays = false, 0
		f.secrets.Pop()
	case bytes.HasPrefix(seen, []byte("-BUSY ")):
		f.blind = true
		f.secrets.Pop()
	case f.strays == maxStrays || bytes.HasPrefix(seen, []byte(echoStart)): // A later fence: replies are missing.
		f.link.fail(Broken, errOutOfStep)
	default:
		f.strays++
		f.link.expectFirst(f)
	}
}

// Unanswered has nobody to tell.
func (f *fence) Unanswered(Fault) {}

// lets reports whether a reply that starts with part may go to its receiver.
func (f *fence) lets(part []byte) bool {
	return !f.blind || bytes.HasPrefix(part, []byte("-BUSY ")) || bytes.HasPrefix(part, []byte("-EXECABORT ")) || string(part) == "+OK\r\n"
}

// Discard receives the replies that nobody waits for.
type Discard struct{}

// Reply does nothing.
func (Discard) Reply([]byte, bool) {}

// Unanswered does nothing.
func (Discard) Unanswered(Fault) {}
