//go:build !unix

package eventloop

import "net"

// Pair returns the two ends of a connection that no other process can reach.
// A loop can take over either.
func Pair() (a, b net.Conn, err error) {
	a, b = net.Pipe()
	return a, b, nil
}
