package natstest

import "syscall"

// tied ends the server with this process, even when a timeout skips the cleanups.
func tied() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
