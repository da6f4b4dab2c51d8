//go:build unix && !linux

package supervisor

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"
)

// startTied starts cmd so that it ends when this process does, however that
// happens. Its own process group keeps the terminal's Ctrl-C from it, since it
// must outlast the drain. Call untie once cmd has exited.
//
// There is no parent-death signal here, so a shell waits for the end of a pipe
// that only this process holds open.
func startTied(cmd *exec.Cmd, lock *os.File) (untie func(), err error) {
	cmd.ExtraFiles = []*os.File{lock}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	watchdog := exec.Command("/bin/sh", "-c", `read -r line; kill -TERM "$1"`, "sublet-watchdog", strconv.Itoa(cmd.Process.Pid))
	watchdog.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	_, err = watchdog.StdinPipe()
	if err == nil { // watchdog keeps the pipe open until Wait
		err = watchdog.Start()
	}
	if err != nil {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		return nil, fmt.Errorf("starting its watchdog: %w", err)
	}
	return func() {
		_ = watchdog.Process.Kill()
		_ = watchdog.Wait()
	}, nil
}
