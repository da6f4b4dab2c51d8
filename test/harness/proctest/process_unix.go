//go:build unix

package proctest

import (
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"syscall"
)

// CanFreeze tells whether this system can stop a process.
const CanFreeze = true

// The watchdog waits for the end of its input, and then signals its own process group. SIGCONT lets
// a frozen process act on a signal that it catches. Signals meant for the others must not end the watchdog.
const watchdogScript = `trap '' HUP INT QUIT TERM; echo; read -r line; kill -"$1" 0; kill -CONT 0`

// startTied starts cmd in a process group that gets the signal crash when endGroup is called, or when
// this program ends in any way. The group's leader is a shell that reads a pipe which only this program
// holds open. The shell starts first, so cmd is never without it.
//
// Linux's parent-death signal would not do: it fires when the starting thread ends, which Go may let
// happen at any time, and it reaches no grandchild.
func startTied(cmd *exec.Cmd, crash syscall.Signal) (endGroup func(), err error) {
	watchdog := exec.Command("/bin/sh", "-c", watchdogScript, "watchdog", strconv.Itoa(int(crash)))
	watchdog.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	lifeline, err := watchdog.StdinPipe()
	if err != nil {
		return nil, err
	}
	armed, err := watchdog.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := watchdog.Start(); err != nil {
		return nil, fmt.Errorf("start a watchdog: %w", err)
	}
	endGroup = func() {
		_ = lifeline.Close()
		_ = watchdog.Wait()
	}
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = new(syscall.SysProcAttr)
	}
	cmd.SysProcAttr.Setpgid = true
	cmd.SysProcAttr.Pgid = watchdog.Process.Pid
	_, err = io.ReadFull(armed, make([]byte, 1))
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		endGroup()
		return nil, err
	}
	return endGroup, nil
}

// sendCrash signals the whole group, since a child that outlived the process could hold its output open.
func (p *Process) sendCrash() {
	_ = syscall.Kill(-p.Cmd.SysProcAttr.Pgid, p.crash)
	_ = p.Cmd.Process.Signal(syscall.SIGCONT)
}

// SignalGroup sends a signal to the process and its children, as a terminal does.
func (p *Process) SignalGroup(sig syscall.Signal) {
	p.t.Helper()
	Must(p.t, syscall.Kill(-p.Cmd.SysProcAttr.Pgid, sig))
}

// Freeze stops the process, and leaves its connections open.
func (p *Process) Freeze() { p.Signal(syscall.SIGSTOP) }

// Thaw lets a frozen process go on.
func (p *Process) Thaw() { p.Signal(syscall.SIGCONT) }
