//go:build !unix

package pgtest

import (
	"errors"
	"syscall"
)

func handOver(...string) (syscall.SysProcAttr, error) {
	return syscall.SysProcAttr{}, errors.ErrUnsupported
}
