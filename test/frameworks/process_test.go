//go:build frameworks

package frameworks

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"

	"github.com/sublet/sublet/test/harness/redistest"
)

// A process is a program of one copy.
type process struct {
	*instance

	cmd            *exec.Cmd
	stdout, stderr bytes.Buffer
	wait           func() error
}

// start runs the words of line. A process that is left when the test ends is
// killed with its children, and what it printed is shown if the test failed.
func (c *instance) start(line string) *process {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), redistest.Patience)
	words := strings.Fields(line)
	p := &process{instance: c, cmd: exec.CommandContext(ctx, words[0], words[1:]...)}
	// A developer's own Redis or Celery settings must not reach the app.
	p.cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + c.t.TempDir(), "LANG=C.UTF-8"}, c.env...)
	p.cmd.Stdout, p.cmd.Stderr = &p.stdout, &p.stderr
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	p.cmd.Cancel = func() error { return syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL) }
	p.cmd.WaitDelay = redistest.Patience
	p.wait = sync.OnceValue(p.cmd.Wait)
	if err := p.cmd.Start(); err != nil {
		cancel()
		c.t.Fatalf("%v; make test-frameworks installs what is needed", err)
	}
	c.t.Cleanup(func() {
		cancel()
		_ = p.wait()
		if c.t.Failed() {
			c.t.Logf("%s, as %s, printed:\n%s%s", line, c.login, &p.stdout, &p.stderr)
		}
	})
	return p
}

// succeed waits for the process to exit with status 0.
func (p *process) succeed() {
	p.t.Helper()
	if err := p.wait(); err != nil {
		p.t.Fatalf("%s, as %s: %v", p.cmd, p.login, err)
	}
}

// want checks the lines that the process prints, in which COPY stands for its login.
func (p *process) want(lines ...string) {
	p.t.Helper()
	p.succeed()
	want := strings.ReplaceAll(strings.Join(lines, "\n"), "COPY", p.login)
	if got := strings.TrimSpace(p.stdout.String()); got != want {
		p.t.Fatalf("%s, as %s, printed:\n%s\nwant:\n%s", p.cmd, p.login, got, want)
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
		_ = p.cmd.Process.Signal(syscall.SIGTERM)
	}
	for _, p := range ps {
		p.succeed()
	}
}
