package redistest

import (
	"context"
	"io"
	"net"
	"testing"
)

// Overlap is how many earlier bytes a relay shows again, since a key may lie across two reads.
const Overlap = 128

// Relay returns an address that stands for the network in front of a server, so that something can
// happen at a known point instead of by luck. What a client sends waits for lets, which sees it
// with the bytes just before it, and ends the connection by returning false.
func Relay(t testing.TB, server string, lets func(sent []byte) bool) string {
	t.Helper()
	return listen(t, func(client net.Conn) { carry(client, server, lets) })
}

func listen(t testing.TB, serve func(client net.Conn)) string {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go serve(client)
		}
	}()
	return listener.Addr().String()
}

func carry(client net.Conn, addr string, lets func([]byte) bool) {
	defer client.Close()
	server, err := new(net.Dialer).DialContext(context.Background(), "tcp", addr)
	if err != nil {
		return
	}
	defer server.Close()
	go func() {
		defer client.Close()
		_, _ = io.Copy(client, server)
	}()
	for buf := make([]byte, Overlap+64<<10); ; {
		n, err := client.Read(buf[Overlap:])
		if err != nil || !lets(buf[:Overlap+n]) {
			return
		}
		if _, err := server.Write(buf[Overlap : Overlap+n]); err != nil {
			return
		}
		copy(buf, buf[n:Overlap+n])
	}
}
