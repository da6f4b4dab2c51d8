package eventloop

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"time"
)

// A Socket is a connection that is ready for Conn.Attach.
type Socket struct {
	driverConn driverConn
	tls        *tlsLayer
}

// Close closes a socket that will not be attached.
func (s *Socket) Close() { s.driverConn.close() }

// A Setup is what happens on a new connection before a loop takes it over.
type Setup struct {
	// Secure, if set, starts TLS: pass a closure over tls.Server or tls.Client.
	Secure func(net.Conn) *tls.Conn
	// Greet, if set, runs a blocking exchange. It must read no further than the
	// answers to what it writes.
	Greet func(net.Conn) error
}

// Prepare runs setup on conn, blocking no longer than ctx allows, and readies
// conn for the loop. It closes conn if that fails.
func (l *Loop) Prepare(ctx context.Context, conn net.Conn, setup Setup) (*Socket, error) {
	s := new(Socket)
	var err error
	if setup.Secure != nil || setup.Greet != nil {
		stop := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Unix(1, 0)) })
		err = s.setUp(ctx, conn, setup)
		if !stop() {
			err = errors.Join(err, ctx.Err())
		}
	}
	if err == nil {
		s.driverConn, err = l.driver.adopt(conn)
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return s, nil
}

func (s *Socket) setUp(ctx context.Context, conn net.Conn, setup Setup) error {
	if setup.Secure != nil {
		s.tls = &tlsLayer{Conn: conn}
		s.tls.session = setup.Secure(s.tls)
		if err := s.tls.session.HandshakeContext(ctx); err != nil {
			return fmt.Errorf("TLS handshake: %w", err)
		}
		conn = s.tls.session
	}
	if setup.Greet != nil {
		return setup.Greet(conn)
	}
	return nil
}
