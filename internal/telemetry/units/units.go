// Package units spells numbers for people. It does no I/O.
package units

import (
	"fmt"
	"strconv"
	"time"
)

// Number returns n, which is not negative, with commas between its thousands.
func Number[T int | int64](n T) string {
	s := strconv.FormatInt(int64(n), 10)
	for at := len(s) - 3; at > 0; at -= 3 {
		s = s[:at] + "," + s[at:]
	}
	return s
}

// Count returns "1 key" or "2,000 keys".
func Count[T int | int64](n T, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return Number(n) + " " + noun + "s"
}

// Bytes returns a size such as "512 B" or "1.5 MiB".
func Bytes(n int64) string {
	if n < 1<<10 {
		return fmt.Sprintf("%d B", n)
	}
	size, unit := float64(n)/1024, 0
	for ; size >= 1023.95 && unit < 4; unit++ {
		size /= 1024
	}
	return fmt.Sprintf("%.1f %ciB", size, "KMGTP"[unit])
}

// Percent returns a share, which reads 0% or 100% only if it is exactly that.
func Percent[T int | int64](part, whole T) string {
	share := 100 * float64(part) / float64(max(whole, 1))
	switch {
	case part > 0 && share < 1:
		return "<1%"
	case part < whole && share > 99:
		return ">99%"
	}
	return fmt.Sprintf("%.0f%%", share)
}

// Seconds returns a span in its two largest units, such as "4m10s" or "3d2h".
func Seconds(n int64) string {
	const minute, hour, day = 60, 3600, 24 * 3600
	switch {
	case n < minute:
		return fmt.Sprintf("%ds", n)
	case n < hour:
		return fmt.Sprintf("%dm%02ds", n/minute, n%minute)
	case n < day:
		return fmt.Sprintf("%dh%02dm", n/hour, n%hour/minute)
	}
	return fmt.Sprintf("%dd%02dh", n/day, n%day/hour)
}

// Elapsed is Seconds for a measured time, which keeps its tenths while it is short.
func Elapsed(d time.Duration) string {
	if d < time.Minute {
		return fmt.Sprintf("%.1fs", d.Seconds())
	}
	return Seconds(int64(d.Seconds()))
}
