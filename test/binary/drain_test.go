//go:build unix

package binary_test

import (
	"strings"
	"syscall"
	"testing"

	"github.com/sublet/sublet/test/harness/redistest"
)

// holdWrite sends an INCR through c, and returns once the backend holds it
// unanswered. CLIENT UNPAUSE on direct lets it go.
func holdWrite(t *testing.T, c, direct *redistest.Client) {
	t.Helper()
	direct.Want("CLIENT PAUSE 3600000 WRITE", "+OK")
	c.Send("INCR", "n")
	redistest.Eventually(t, "the write to reach the backend", func() bool {
		return strings.Contains(direct.Do("INFO", "clients").Text, "blocked_clients:1")
	})
}

func TestDrainFinishesWhatIsInFlight(t *testing.T) {
	s := newSite(t)
	redis, backends := backend(t)
	s.configure("listen: unix:sublet.sock", anyAdmin, backends, oneApp, "timeouts: {backend: 1h, drain: 1h}")
	p := s.serve()
	busy, idle, direct := p.login("prod.auth", "s3cret-auth"), p.login("prod.auth", "s3cret-auth"), redistest.Dial(t, redis.Addr)
	holdWrite(t, busy, direct)

	p.Signal(syscall.SIGTERM)
	p.await("draining", 1)
	equal(t, p.get("/readyz"), "503 draining")
	equal(t, p.get("/healthz"), "200 ok")
	equal(t, s.exists("sublet.sock"), false)
	wantClosed(t, idle)

	direct.Want("CLIENT UNPAUSE", "+OK")
	busy.Expect(":1")
	wantClosed(t, busy)
	p.awaitCleanExit()
	equal(t, len(p.logged("stopped")), 1)
}

func TestDrainEndsAtItsTimeout(t *testing.T) {
	s := newSite(t)
	redis, backends := backend(t)
	s.configure(anyPort, backends, oneApp, "timeouts: {backend: 1h, drain: 50ms}")
	p := s.serve()
	c := p.login("prod.auth", "s3cret-auth")
	holdWrite(t, c, redistest.Dial(t, redis.Addr))
	p.stop()
	wantClosed(t, c)
}

func TestASecondSignalEndsTheDrain(t *testing.T) {
	s := newSite(t)
	redis, backends := backend(t)
	s.configure(anyPort, backends, oneApp, "timeouts: {backend: 1h, drain: 1h}")
	p := s.serve()
	c := p.login("prod.auth", "s3cret-auth")
	holdWrite(t, c, redistest.Dial(t, redis.Addr))
	p.Signal(syscall.SIGINT)
	p.await("draining", 1)
	p.Signal(syscall.SIGINT)
	p.awaitCleanExit()
	wantClosed(t, c)
}
