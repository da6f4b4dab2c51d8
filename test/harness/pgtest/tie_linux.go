package pgtest

import "syscall"

// tied ends the server with this process, even when a timeout skips the cleanups.
// Its own process group keeps Ctrl-C from ending it before its clients.
func tied() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGQUIT}
}
