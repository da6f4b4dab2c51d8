//go:build unix

package main

import (
	"os"
	"syscall"
)

func pauseSignals() (pause, resume os.Signal) { return syscall.SIGSTOP, syscall.SIGCONT }
