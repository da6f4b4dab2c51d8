//go:build !linux

package natstest

import "syscall"

func tied() *syscall.SysProcAttr { return nil }
