//go:build unix && !linux

package pgtest

import "syscall"

func tied() *syscall.SysProcAttr { return &syscall.SysProcAttr{} }
