//go:build frameworks

package frameworks

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"github.com/sublet/sublet/test/harness/proctest"
	"github.com/sublet/sublet/test/harness/redistest"
)

// A process is a program of one copy.
type process struct {
	*instance
	*proctest.Process

	line   string
	stdout bytes.Buffer
}

// start runs the words of line. A process that is left when the test ends is
// killed with its children, and what it printed is shown if the test failed.
func (c *instance) start(line string) *process {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), redistest.Patience)
	c.t.Cleanup(cancel)
	words := strings.Fields(line)
	cmd := exec.CommandContext(ctx, words[0], words[1:]...)
	if cmd.Err != nil {
		c.t.Fatalf("%v; make test-frameworks installs what is needed", cmd.Err)
	}
	p := &process{instance: c, line: line}
	// A developer's own Redis or Celery settings must not reach the app.
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + c.t.TempDir(), "LANG=C.UTF-8"}, c.env...)
	cmd.Stdout = &p.stdout
	cmd.WaitDelay = redistest.Patience
	p.Process = proctest.Start(c.t, cmd)
	c.t.Cleanup(func() {
		p.Kill()
		if c.t.Failed() {
			c.t.Logf("%s, as %s, printed:\n%s%s", line, c.login, &p.stdout, p.Log())
		}
	})
	return p
}

// succeed waits for the process to exit with status 0.
func (p *process) succeed() {
	p.t.Helper()
	if err := p.Wait(); err != nil {
		p.t.Fatalf("%s, as %s: %v", p.line, p.login, err)
	}
}

// want checks the lines that the process prints, in which COPY stands for its login.
func (p *process) want(lines ...string) {
	p.t.Helper()
	p.succeed()
	want := strings.ReplaceAll(strings.Join(lines, "\n"), "COPY", p.login)
	if got := strings.TrimSpace(p.stdout.String()); got != want {
		p.t.Fatalf("%s, as %s, printed:\n%s\nwant:\n%s", p.line, p.login, got, want)
	}
}

// A pair is the same program, running in both copies at once.
type pair [2]*process

func (w *world) start(line string) pair {
	w.t.Helper()
	return pair{w.app.start(line), w.tenant.start(line)}
}

func (ps pair) want(lines ...string) {
	ps[0].t.Helper()
	for _, p := range ps {
		p.want(lines...)
	}
}

// stop asks workers to shut down, which they must do cleanly.
func (ps pair) stop() {
	ps[0].t.Helper()
	for _, p := range ps {
		p.Signal(syscall.SIGTERM)
	}
	for _, p := range ps {
		p.succeed()
	}
}
