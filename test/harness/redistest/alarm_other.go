//go:build !linux

package redistest

import "time"

// newAlarm returns a sleep for one goroutine, and what frees it.
func newAlarm() (sleep func(time.Duration), free func()) { return time.Sleep, func() {} }
