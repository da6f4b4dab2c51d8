//go:build frameworks

package frameworks

import (
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sublet/sublet/internal/redis/resp"
)

// harmless reports whether a private Redis gives a framework this error too.
func harmless(text string) bool {
	return slices.ContainsFunc([]string{
		"ERR This instance has cluster support disabled", // rueidis asks whether this is a cluster.
		"ERR unknown subcommand 'SETINFO'",               // Redis 7.0 has no CLIENT SETINFO.
		"ERR unknown subcommand 'MAINT_NOTIFICATIONS'",   // ioredis tries a command of Redis Enterprise.
	}, func(start string) bool { return strings.HasPrefix(text, start) })
}

// watchErrors returns an address that passes bytes to and from the gateway
// unchanged, and fails the test on an error reply. Frameworks swallow many
// errors, and the gateway's count of refusals leaves out those inside scripts.
func watchErrors(t *testing.T, login, gateway string) string {
	ln, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var relays sync.WaitGroup
	t.Cleanup(func() {
		_ = ln.Close()
		relays.Wait()
	})
	relays.Go(func() {
		for {
			client, err := ln.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", gateway)
			if err != nil {
				t.Error(err)
				client.Close()
				continue
			}
			relays.Go(func() { relay(server, client) })
			relays.Go(func() { relay(client, io.TeeReader(server, &replyChecker{t: t, login: login})) })
		}
	})
	return ln.Addr().String()
}

func relay(to net.Conn, from io.Reader) {
	_, _ = io.Copy(to, from)
	to.Close()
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
