package proctest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
)

// A Process is a child in a process group of its own. When it ends, so does the rest of that group.
type Process struct {
	Cmd *exec.Cmd

	t       TB
	crash   syscall.Signal
	logPath string
	killed  atomic.Bool
	exited  chan struct{}
	err     error // of the exit
}

// Start runs cmd until t ends. Output that cmd sends nowhere else goes to the log.
func Start(t TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p, err := launch(t, cmd, syscall.SIGKILL, t.TempDir())
	Must(t, err)
	t.Cleanup(p.Kill)
	return p
}

// Output runs cmd to its end, which must be a success, and returns its standard output.
func Output(t TB, cmd *exec.Cmd) string {
	t.Helper()
	var out strings.Builder
	cmd.Stdout = &out
	p := Start(t, cmd)
	if err := p.Wait(); err != nil {
		t.Fatalf("%s: %v\n%s%s", p.name(), err, &out, p.Log())
	}
	return out.String()
}

func launch(t TB, cmd *exec.Cmd, crash syscall.Signal, logDir string) (*Process, error) {
	log, err := os.Create(filepath.Join(logDir, "log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	if cmd.Stdout == nil {
		cmd.Stdout = log
	}
	if cmd.Stderr == nil {
		cmd.Stderr = log
	}
	endGroup, err := startTied(cmd, crash)
	if err != nil {
		return nil, err
	}
	p := &Process{t: t, Cmd: cmd, crash: crash, logPath: log.Name(), exited: make(chan struct{})}
	go func() {
		p.err = cmd.Wait()
		endGroup()
		close(p.exited)
	}()
	return p, nil
}

func (p *Process) name() string { return filepath.Base(p.Cmd.Path) }

// Pid returns the process's id.
func (p *Process) Pid() int { return p.Cmd.Process.Pid }

// Running reports whether the process is there.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// Wait waits until the process is gone. It returns an error unless the exit status was 0.
func (p *Process) Wait() error {
	<-p.exited
	return p.err
}

// State waits until the process is gone, and tells how it ended and what it used.
func (p *Process) State() *os.ProcessState {
	<-p.exited
	return p.Cmd.ProcessState
}

// Signal sends a signal, which must arrive.
func (p *Process) Signal(sig os.Signal) {
	p.t.Helper()
	Must(p.t, p.Cmd.Process.Signal(sig))
}

// Kill crashes the process if it runs, and waits until it is gone.
func (p *Process) Kill() {
	if p.Running() {
		p.killed.Store(true)
		p.sendCrash()
	}
	<-p.exited
}

// Stop asks the process to end if it runs, and waits until it is gone.
func (p *Process) Stop() {
	_ = p.Cmd.Process.Signal(syscall.SIGTERM)
	<-p.exited
}

// Log returns what the process has printed.
func (p *Process) Log() string {
	text, _ := os.ReadFile(p.logPath)
	return string(text)
}

// AwaitLog waits until the log holds text.
func (p *Process) AwaitLog(text string) {
	p.t.Helper()
	Must(p.t, p.await(func() bool { return strings.Contains(p.Log(), text) }))
}

func (p *Process) await(ready func() bool) error {
	Within(Patience, func() bool { return !p.Running() || ready() })
	switch {
	case ready():
		return nil
	case p.Running():
		return fmt.Errorf("%s never became ready:\n%s", p.name(), p.Log())
	default:
		return fmt.Errorf("%s ended with %s:\n%s", p.name(), p.State(), p.Log())
	}
}

// MustLast fails the owner, at its end, if anything but Kill has ended the process.
// After any failure it shows the log.
func (p *Process) MustLast() {
	p.t.Cleanup(func() {
		if !p.Running() && !p.killed.Load() {
			p.t.Errorf("%s ended by itself, with %s", p.name(), p.State())
		}
		if p.t.Failed() {
			p.t.Logf("%s printed:\n%s", p.name(), p.Log())
		}
	})
}
