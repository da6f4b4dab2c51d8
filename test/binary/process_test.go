//go:build unix

package binary_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sublet/sublet/test/harness/proctest"
	"github.com/sublet/sublet/test/harness/redistest"
)

// Lines of configuration. The system picks the ports, and the log tells them.
const (
	anyPort  = "listen: 127.0.0.1:0"
	anyAdmin = "admin: {listen: '127.0.0.1:0', token: s3cret-token}"
	oneApp   = "apps: {prod.auth: {password: s3cret-auth}}"
)

// backend starts a Redis, and returns it with the line that names it.
func backend(t *testing.T, args ...string) (*redistest.Server, string) {
	redis := redistest.Start(t, redistest.Default(t), args...)
	return redis, "backends: {main: 'redis://" + redis.Addr + "'}"
}

// A process is a running `sublet serve`. When its test ends, it must stop
// cleanly, and its log must show no secret.
type process struct {
	*site
	*proctest.Process

	stdout, stderr string // names of files
	killed         bool
}

type record map[string]any

func (r record) text(key string) string { return fmt.Sprint(r[key]) }

func (s *site) serve(args ...string) *process {
	s.t.Helper()
	create := func() (*os.File, string) {
		f, err := os.CreateTemp(s.dir, "output")
		s.must(err)
		return f, strings.TrimPrefix(f.Name(), s.dir)
	}
	stdout, stdoutName := create()
	defer stdout.Close()
	stderr, stderrName := create()
	defer stderr.Close()

	// t.Context would end before the drain.
	cmd := s.command(context.Background(), append([]string{"serve", "--log-format", "json", "--log-level", "debug"}, args...)...)
	cmd.Stdout, cmd.Stderr = stdout, stderr
	p := &process{site: s, Process: proctest.Start(s.t, cmd), stdout: stdoutName, stderr: stderrName}
	s.t.Cleanup(p.finish)
	p.await("serving", 1)
	return p
}

func (p *process) finish() {
	defer func() {
		log := p.read(p.stderr)
		lacks(p.t, log, secret)
		if p.t.Failed() {
			p.t.Logf("the gateway's log:\n%s", log)
		}
	}()
	if !p.killed {
		p.stop()
	}
}

func (p *process) stop() {
	p.t.Helper()
	if p.Running() {
		p.Signal(syscall.SIGTERM)
	}
	p.awaitCleanExit()
}

func (p *process) awaitCleanExit() {
	p.t.Helper()
	redistest.Eventually(p.t, "the gateway to exit", func() bool { return !p.Running() })
	equal(p.t, p.State().String(), "exit status 0")
}

func (p *process) kill() {
	p.t.Helper()
	p.killed = true
	p.Signal(syscall.SIGKILL) // Not to its group: its children must end by themselves.
	_ = p.Wait()
}

// logged returns the records whose message starts with one of starts.
func (p *process) logged(starts ...string) (found []record) {
	p.t.Helper()
	for line := range strings.Lines(p.read(p.stderr)) {
		if !strings.HasSuffix(line, "\n") {
			break
		}
		r := decode[record](p.t, line)
		if slices.ContainsFunc(starts, func(s string) bool { return strings.HasPrefix(r.text("msg"), s) }) {
			found = append(found, r)
		}
	}
	return found
}

// await waits for the nth record that logged(start, more...) finds.
func (p *process) await(start string, nth int, more ...string) record {
	p.t.Helper()
	var found []record
	redistest.Eventually(p.t, "the log to say "+start, func() bool {
		running := p.Running()
		found = p.logged(append(more, start)...)
		if len(found) < nth && !running {
			p.t.Fatalf("the gateway ended with %s before it logged %q", p.State(), start)
		}
		return len(found) >= nth
	})
	return found[nth-1]
}

// tryReload rewrites the configuration, sends SIGHUP, and returns why the
// reload failed, if it did.
func (p *process) tryReload(lines ...string) (cause string) {
	p.t.Helper()
	const done, failed = "configuration reloaded", "reload failed"
	before := len(p.logged(done, failed))
	p.configure(lines...)
	p.Signal(syscall.SIGHUP)
	cause, _ = p.await(done, before+1, failed)["error"].(string)
	return cause
}

func (p *process) reload(lines ...string) {
	p.t.Helper()
	if cause := p.tryReload(lines...); cause != "" {
		p.t.Fatalf("reload: %s", cause)
	}
}

// address returns where `listen` was last bound, as redistest.Dial spells it.
func (p *process) address() string {
	p.t.Helper()
	var address string
	for _, r := range p.logged("listening") {
		if r["app"] == nil {
			address = r.text("address")
		}
	}
	if strings.HasPrefix(address, "/") {
		return "unix:" + address
	}
	return address
}

func (p *process) dial() *redistest.Client {
	p.t.Helper()
	return redistest.Dial(p.t, p.address())
}

func (p *process) dialSocket(name string) *redistest.Client {
	p.t.Helper()
	return redistest.Dial(p.t, "unix:"+p.path(name))
}

func (p *process) login(user, password string) *redistest.Client {
	p.t.Helper()
	c := p.dial()
	c.Send("AUTH", user, password)
	c.Expect("+OK")
	return c
}

// get returns the status and body from the admin listener, as in "200 ok".
func (p *process) get(path string) string {
	p.t.Helper()
	return p.getAs("", path)
}

// getAs is get with an Authorization header, unless that is empty.
func (p *process) getAs(authorization, path string) string {
	p.t.Helper()
	listeners := p.logged("admin listening")
	client := http.Client{Timeout: redistest.Patience, Transport: &http.Transport{DisableKeepAlives: true}}
	request, err := http.NewRequestWithContext(p.t.Context(), http.MethodGet, "http://"+listeners[len(listeners)-1].text("address")+path, nil)
	p.must(err)
	if authorization != "" {
		request.Header.Set("Authorization", authorization)
	}
	response, err := client.Do(request)
	p.must(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	p.must(err)
	return fmt.Sprintf("%d %s", response.StatusCode, strings.TrimSpace(string(body)))
}

func wantClosed(t *testing.T, c *redistest.Client) {
	t.Helper()
	if !c.Closed() {
		t.Fatal("the connection is still open")
	}
}

// awaitValue reads key until its backend is back. Only errors may come first.
func awaitValue(t *testing.T, c *redistest.Client, key, want string) {
	t.Helper()
	redistest.Eventually(t, "the backend to return", func() bool { return !c.Do("GET", key).IsError() })
	c.Want("GET "+key, want)
}
