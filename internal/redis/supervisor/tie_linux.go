package supervisor

import (
	"os"
	"os/exec"
	"syscall"
)

// startTied starts cmd so that it ends when this process does, however that
// happens. Its own process group keeps the terminal's Ctrl-C from it, since it
// must outlast the drain. Call untie once cmd has exited.
func startTied(cmd *exec.Cmd, lock *os.File) (untie func(), err error) {
	cmd.ExtraFiles = []*os.File{lock}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
	return func() {}, cmd.Start()
}
