package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

// rigTimeout ends a measurement that hangs.
const rigTimeout = 10 * time.Minute

// A rig owns the processes and connections of one measurement. Its first error ends them all. After that, calls on
// it and its clients return at once with zero values, and withRig reports the error.
type rig struct {
	options
	ctx       context.Context
	cancel    context.CancelCauseFunc
	dir       string
	processes []*process
	running   sync.WaitGroup
}

func withRig(ctx context.Context, o options, measure func(*rig)) error {
	dir, err := os.MkdirTemp("", "sublet-bench-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	ctx, cancel := context.WithTimeout(ctx, rigTimeout)
	defer cancel()
	r := &rig{options: o, dir: dir}
	r.ctx, r.cancel = context.WithCancelCause(ctx)
	measure(r)
	err = context.Cause(r.ctx)
	r.cancel(nil)
	r.running.Wait()
	for _, p := range r.processes {
		if log := p.log(); err != nil {
			err = fmt.Errorf("%w\n%s printed:\n%s", err, p.cmd.Path, log[max(len(log)-2*kb, 0):])
		}
	}
	return err
}

// check fails the rig if there is an error, and reports whether it still works.
func (r *rig) check(err error) bool {
	if err != nil {
		r.cancel(err)
	}
	return r.ok()
}

func (r *rig) ok() bool { return r.ctx.Err() == nil }

func (r *rig) sleep(d time.Duration) {
	select {
	case <-r.ctx.Done():
	case <-time.After(d):
	}
}

func (r *rig) await(what string, done func() bool) {
	for deadline := time.Now().Add(rigTimeout / 2); r.ok() && !done(); r.sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.cancel(fmt.Errorf("still waiting for %s", what))
		}
	}
}

func (r *rig) freeAddr() string {
	listener, err := new(net.ListenConfig).Listen(r.ctx, "tcp", "127.0.0.1:0")
	if !r.check(err) {
		return ""
	}
	defer listener.Close()
	return listener.Addr().String()
}

func portOf(addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return port
}

// A process is a child that fails its rig if it ends by itself.
type process struct {
	rig     *rig
	cmd     *exec.Cmd
	logPath string
	kill    context.CancelFunc
}

func (r *rig) start(env []string, program string, args ...string) *process {
	ctx, kill := context.WithCancel(r.ctx)
	p := &process{rig: r, cmd: exec.CommandContext(ctx, program, args...), kill: kill}
	p.logPath = filepath.Join(r.dir, fmt.Sprint("log", len(r.processes)))
	log, err := os.Create(p.logPath)
	if !r.check(err) {
		return p
	}
	defer log.Close()
	p.cmd.Stdout, p.cmd.Stderr, p.cmd.Env = log, log, append(os.Environ(), env...)
	if err := p.cmd.Start(); err != nil {
		r.cancel(err)
		return p
	}
	r.processes = append(r.processes, p)
	r.running.Go(func() {
		_ = p.cmd.Wait()
		if ctx.Err() == nil {
			r.cancel(fmt.Errorf("%s ended with %s", program, p.cmd.ProcessState))
		}
	})
	return p
}

func (p *process) log() string {
	text, _ := os.ReadFile(p.logPath)
	return string(text)
}

func (p *process) awaitLog(text string) {
	p.rig.await("the log to say "+text, func() bool { return strings.Contains(p.log(), text) })
}

func (p *process) signal(sig os.Signal) {
	if p.rig.ok() {
		p.rig.check(p.cmd.Process.Signal(sig))
	}
}
