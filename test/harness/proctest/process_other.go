//go:build !unix

package proctest

import (
	"os/exec"
	"syscall"
)

// CanFreeze tells whether this system can stop a process.
const CanFreeze = false

// There are no process groups here, so only a cleanup ends a child.
func startTied(cmd *exec.Cmd, _ syscall.Signal) (endGroup func(), err error) {
	return func() {}, cmd.Start()
}

func (p *Process) sendCrash() { _ = p.Cmd.Process.Kill() }

// Freeze skips the test.
func (p *Process) Freeze() { p.t.Skip("this system cannot freeze a process") }

// Thaw has nothing to undo.
func (p *Process) Thaw() {}
