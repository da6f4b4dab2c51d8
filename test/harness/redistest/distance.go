package redistest

import (
	"bytes"
	"context"
	"net"
	"testing"
	"time"
)

// Distant returns an address at which a server is a round trip away. Bandwidth is not limited.
func Distant(t testing.TB, server string, roundTrip time.Duration) string {
	t.Helper()
	return listen(t, func(client net.Conn) {
		conn, err := new(net.Dialer).DialContext(context.Background(), "tcp", server)
		if err != nil {
			_ = client.Close()
			return
		}
		go delay(client, conn, roundTrip/2)
		delay(conn, client, roundTrip/2)
	})
}

func delay(to, from net.Conn, by time.Duration) {
	type packet struct {
		data []byte
		due  time.Time
	}
	packets := make(chan packet, 1024)
	go func() {
		defer close(packets)
		for buf := make([]byte, 64<<10); ; {
			n, err := from.Read(buf)
			if err != nil {
				return
			}
			packets <- packet{bytes.Clone(buf[:n]), time.Now().Add(by)}
		}
	}()
	defer to.Close()
	for p := range packets {
		time.Sleep(time.Until(p.due))
		if _, err := to.Write(p.data); err != nil {
			_ = from.Close()
		}
	}
}
