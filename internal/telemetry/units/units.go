// Package units formats numbers and names for people. It does no I/O.
package units

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// Number returns n, which is not negative, with commas between its thousands.
func Number[T int | int64 | uint64](n T) string {
	s := strconv.FormatInt(int64(n), 10)
	for at := len(s) - 3; at > 0; at -= 3 {
		s = s[:at] + "," + s[at:]
	}
	return s
}

// Count returns "1 key" or "2,000 keys". It drops a fraction.
func Count[T int | int64 | uint64 | float32](n T, noun string) string {
	if int64(n) == 1 {
		return "1 " + noun
	}
	return Number(int64(n)) + " " + noun + "s"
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

// Escape makes a user's text safe to show on one line: it escapes the bytes that are not
// text, or that a terminal would act on.
func Escape(name string) string {
	var b strings.Builder
	for len(name) > 0 {
		r, size := utf8.DecodeRuneInString(name)
		if strconv.IsGraphic(r) && (r != utf8.RuneError || size > 1) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.Quote(name[:size]), `"`))
		}
		name = name[size:]
	}
	return b.String()
}

// Duration formats seconds to two or three digits, as in 85 µs, 1.2 ms or 340 ms.
func Duration(seconds float64) string {
	unit, value := "s", seconds
	if seconds < 0.0009995 {
		unit, value = "µs", seconds*1e6
	} else if seconds < 0.9995 {
		unit, value = "ms", seconds*1e3
	}
	if value < 9.95 {
		return strconv.FormatFloat(value, 'f', 1, 64) + " " + unit
	}
	return strconv.FormatFloat(value, 'f', 0, 64) + " " + unit
}
