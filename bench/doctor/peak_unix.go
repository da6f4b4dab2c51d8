//go:build unix

package doctor

import (
	"os"
	"runtime"
	"syscall"
)

func peakMiB(state *os.ProcessState) float64 {
	peak := float64(state.SysUsage().(*syscall.Rusage).Maxrss)
	if runtime.GOOS == "darwin" { // It counts bytes, and the others KiB.
		peak /= 1024
	}
	return peak / 1024
}
