//go:build frameworks

package frameworks

import (
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/redis/resp"
	"github.com/sublet/sublet/test/harness/redistest"
)

// harmless reports whether a private Redis gives a framework this error too.
func harmless(text string) bool {
	return slices.ContainsFunc([]string{
		"ERR This instance has cluster support disabled", // rueidis asks whether this is a cluster.
		"ERR unknown subcommand 'SETINFO'",               // Redis 7.0 has no CLIENT SETINFO.
		"ERR unknown subcommand 'MAINT_NOTIFICATIONS'",   // ioredis tries a command of Redis Enterprise.
		"NOSCRIPT ", // Redisson tries a digest before it loads the script.
	}, func(start string) bool { return strings.HasPrefix(text, start) })
}

// watchErrors returns an address that passes bytes to and from the gateway
// unchanged, and fails the test on an error reply. Frameworks swallow many
// errors, and the gateway's count of refusals leaves out those inside scripts.
func watchErrors(t *testing.T, login, gateway string) string {
	return redistest.Observe(t, gateway, func() io.Writer { return &replyChecker{t: t, login: login} })
}

// A replyChecker is written one connection's replies.
type replyChecker struct {
	t     *testing.T
	login string

	scanner resp.Scanner
	buf     []byte
	scanned int
}

func (r *replyChecker) Write(p []byte) (int, error) {
	for r.buf = append(r.buf, p...); r.scanned < len(r.buf); {
		n, done, err := r.scanner.Scan(r.buf[r.scanned:])
		if err != nil {
			r.t.Errorf("%s got a malformed reply: %v", r.login, err)
			return 0, err
		}
		r.scanned += n
		if !done {
			break
		}
		r.check(resp.Decode(r.buf[:r.scanned]))
		r.buf, r.scanned, r.scanner = r.buf[r.scanned:], 0, resp.Scanner{}
	}
	return len(p), nil
}

func (r *replyChecker) check(v resp.Value) {
	if v.IsError() && !harmless(v.Text) {
		r.t.Errorf("%s got the error reply %q", r.login, v.Text)
	}
	for _, elem := range v.Elems {
		r.check(elem)
	}
}
