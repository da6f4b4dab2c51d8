package redistest

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// newAlarm returns a sleep for one goroutine, and what frees it. Go's own timers wait in
// whole milliseconds on Linux, which would more than double a round trip of 1 ms.
func newAlarm() (sleep func(time.Duration), free func()) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return time.Sleep, func() {}
	}
	timer := os.NewFile(uintptr(fd), "timer")
	expiries := make([]byte, 8)
	sleep = func(d time.Duration) {
		if d > 0 && unix.TimerfdSettime(fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil) == nil {
			_, _ = timer.Read(expiries)
		}
	}
	return sleep, func() { _ = timer.Close() }
}
