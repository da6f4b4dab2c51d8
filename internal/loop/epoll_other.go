//go:build !linux || !(amd64 || arm64)

package loop

func newNative(l *Loop, _ int) (driver, error) { return newPortable(l), nil }
