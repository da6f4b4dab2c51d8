//go:build unix

package pgtest

import (
	"fmt"
	"os"
	"os/user"
	"strconv"
	"syscall"
)

// handOver gives paths to the user that the server will run as, and returns how to
// start it. PostgreSQL refuses to run as root.
func handOver(paths ...string) (attr syscall.SysProcAttr, err error) {
	if os.Geteuid() != 0 {
		return attr, nil
	}
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return attr, fmt.Errorf("PostgreSQL cannot run as root: %w", err)
	}
	uid, _ := strconv.Atoi(nobody.Uid)
	gid, _ := strconv.Atoi(nobody.Gid)
	for _, path := range paths {
		if err := os.Chown(path, uid, gid); err != nil {
			return attr, err
		}
	}
	attr.Credential = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	return attr, nil
}
