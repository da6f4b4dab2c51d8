//go:build !linux || !(amd64 || arm64)

package eventloop

import "net"

func newNative(l *Loop, _ int) (driver, error) { return newPortable(l), nil }

// TakeListener returns ln, since no loop accepts connections on this system.
func TakeListener(ln net.Listener) net.Listener { return ln }

// Listen does nothing on this system.
func (*Loop) Listen(net.Listener, Acceptor) {}

// Adopt has no arrival to take on this system.
func (*Loop) Adopt(Arrival) *Socket { return nil }
