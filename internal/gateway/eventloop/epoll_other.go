//go:build !linux || !(amd64 || arm64)

package eventloop

func newNative(l *Loop, _ int) (driver, error) { return newPortable(l), nil }
