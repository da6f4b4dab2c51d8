package gateway_test

import (
	"crypto/tls"
	"crypto/x509"
	"net"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/gateway"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/test/harness/redistest"
)

func TestTLSOnBothSides(t *testing.T) {
	eachWorld(t, func(t *testing.T, w *world) {
		certFile, keyFile := redistest.Certificate(t)
		pair, err := tls.LoadX509KeyPair(certFile, keyFile)
		if err != nil {
			t.Fatal(err)
		}
		trusting := &tls.Config{RootCAs: x509.NewCertPool()}
		trusting.RootCAs.AddCert(pair.Leaf)
		secureAddr := redistest.FreeAddr(t)
		_, port, _ := net.SplitHostPort(secureAddr)
		backend := redistest.Start(t, redistest.Default(t),
			"--tls-port", port, "--tls-cert-file", certFile, "--tls-key-file", keyFile, "--tls-auth-clients", "no")
		w.Reload(func(s *setup) {
			s.Backends["main"] = client.Endpoint{Network: "tcp", Address: secureAddr, TLS: trusting}
		})
		w.AwaitProbes(t.Context())
		addr := w.Listen(gateway.NewListener(gateway.ListenerConfig{TLS: &tls.Config{Certificates: []tls.Certificate{pair}}}))

		plain := redistest.Dial(t, addr)
		plain.Send("PING")
		wantClosed(t, plain)

		conn, err := (&tls.Dialer{Config: trusting}).DialContext(t.Context(), "tcp", addr)
		if err != nil {
			t.Fatal(err)
		}
		a, value := redistest.Wrap(t, conn), strings.Repeat("0123456789", 300_000)
		a.Write(commands("AUTH prod.auth auth-password", "SET k "+value) + strings.Repeat(commands("GET k"), 10) + commands("BLPOP q 0.01", "QUIT"))
		a.Expect("+OK")
		a.Expect("+OK")
		for range 10 {
			if a.Receive().Text != value {
				t.Fatal("a value changed on its way")
			}
		}
		a.Expect("nil")
		a.Expect("+OK")
		wantClosed(t, a)
		redistest.Dial(t, backend.Addr).Want("STRLEN prod:auth:k", ":3000000")
	})
}
