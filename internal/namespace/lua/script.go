package lua

import (
	"bytes"
	"crypto/sha1"
	"encoding/hex"
	"errors"
	"strings"
	"sync/atomic"
)

// MaxSize bounds a script or a library. The largest that frameworks send are
// under 100 KiB.
const MaxSize = 4 << 20

// The errors of this package are for clients, and start with their code.
var errTooLarge = errors.New("ERR a script or library may be at most 4 MiB")

// A Digest is a script's SHA1 in lower-case hex, by which Redis names it.
type Digest [2 * sha1.Size]byte

// Sum returns the digest of a script.
func Sum(body []byte) (d Digest) {
	sum := sha1.Sum(body)
	hex.Encode(d[:], sum[:])
	return d
}

// ParseDigest reads a digest as a client gives it, in either letter case.
func ParseDigest(text []byte) (d Digest, ok bool) {
	if len(text) != len(d) {
		return d, false
	}
	for i, c := range text {
		d[i] = lowerHex[c]
	}
	return d, bytes.IndexByte(d[:], '.') < 0
}

// lowerHex has each hex digit in lower case at the digit's own place, and dots at the others. Each run of a script reads its digest several times.
const lowerHex = "................................................0123456789.......abcdef..........................abcdef........................." +
	"................................................................................................................................"

// A Form is a wrapped script as the backend knows it.
type Form struct {
	Text   []byte
	Digest Digest
}

// A Script is a client's script and what is sent in its place.
type Script struct {
	Body    string
	Digest  Digest
	Globals string // the server's, for which it was wrapped
	// Servers evict a script that first came by EVAL, even if SCRIPT LOAD brings
	// it again. So the form for each differs, by a space.
	Evaluated, Loaded Form
	// Sound is set once a server has been seen to compile it. No other exported field ever changes.
	Sound atomic.Bool

	lists    Lists
	listing  atomic.Pointer[Script] // made when first needed
	shebang  shebang
	bodySize int // of what follows the prelude

	unwrapped *Script // nil if it needs a prelude
	keys      int     // how many of KEYS an unwrapped script uses
}

// New wraps a script for a server with the given globals.
func New(body, globals string) (*Script, error) { return newScript(body, globals, false) }

func newScript(body, globals string, listing bool) (*Script, error) {
	if len(body) > MaxSize {
		return nil, errTooLarge
	}
	first, code := shebang{check: "#!lua flags=no-writes\n", usual: true}, body
	if strings.HasPrefix(body, "#!") {
		line, rest, whole := strings.Cut(body, "\n")
		if !whole || strings.Contains(line, "\x00") {
			return nil, errors.New("ERR Invalid script shebang")
		}
		// The wrapper means nothing to another engine.
		if engine := strings.Fields(line)[0]; !strings.EqualFold(engine, "#!lua") {
			return nil, errors.New("ERR Unexpected engine in script shebang: " + engine[:min(len(engine), 128)])
		}
		var err error
		first, err = parseShebang(line + "\n")
		if err != nil {
			return nil, err
		}
		code = rest
	}
	digest := Sum([]byte(body))
	sentAs := func(text string, bodySize int) *Script {
		loaded := []byte(first.line + text + " ")
		evaluated := loaded[:len(loaded)-1]
		return &Script{
			Body: body, Digest: digest, Globals: globals, lists: ListsOf(body), shebang: first, bodySize: bodySize,
			Evaluated: Form{evaluated, Sum(evaluated)}, Loaded: Form{loaded, Sum(loaded)},
		}
	}
	script := sentAs(wrap(code, globals, listing))
	if text, keys, ok := unwrap(code, globals); ok && !listing {
		script.unwrapped = sentAs(" "+text, len(text)) // With the space, no server takes it for compiled code.
		script.unwrapped.keys = keys
	}
	return script, nil
}

// Size returns about how much memory the script takes.
func (s *Script) Size() int {
	size := len(s.Body) + len(s.Loaded.Text) + 256
	if s.unwrapped != nil {
		size += s.unwrapped.Size() - len(s.Body)
	}
	return size
}

// Rejected reports whether a reply says that the server would not take a script at all.
func Rejected(frame []byte) bool {
	for _, start := range []string{
		"-ERR Error compiling script", "-ERR Unexpected flag in script shebang", "-ERR Unexpected engine in script shebang",
		"-ERR Unknown lua shebang", "-ERR Invalid engine in script shebang",
	} {
		if bytes.HasPrefix(frame, []byte(start)) {
			return true
		}
	}
	return false
}
