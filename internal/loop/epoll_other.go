//go:build !linux || !(amd64 || arm64)

package loop

func newNative(l *Loop) (driver, error) { return newPortable(l), nil }
