package eventloop

import (
	"context"
	"net"
)

// ListenTCP is net.Listen without Multipath TCP, whose sockets TakeListener leaves alone.
func ListenTCP(network, address string) (net.Listener, error) {
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	return config.Listen(context.Background(), network, address)
}

// An Acceptor is given the connections that a loop accepts, on that loop.
type Acceptor interface {
	// Plain reports whether the next connection needs no Setup. If it needs one, it comes from the listener's Accept.
	Plain() bool
	// Accepted must pass the arrival to Loop.Adopt.
	Accepted(Arrival)
}

// An Arrival is a connection that a loop has accepted.
type Arrival struct {
	Remote, Local string // its addresses

	fd int
}
