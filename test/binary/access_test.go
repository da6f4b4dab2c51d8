//go:build unix

package binary_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"

	"github.com/sublet/sublet/test/harness/redistest"
)

func TestSecretsRotateByTheirFilesAlone(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	_, backends := backend(t)
	lines := []string{
		"listen: " + redistest.FreeAddr(t), backends, `admin: {listen: "127.0.0.1:0", token: ["${file:new}", "${file:old}"]}`,
		`apps: {prod.billing: {password: s3cret-app, tenants: {secret: ["${file:new}", "${file:old}"]},`,
		`  users: {support: {password: "${file:user}", access: read}}}}`,
	}
	s.configure(lines...)
	s.write("new", "s3cret-1\n")
	s.write("old", "s3cret-1\n")
	s.write("user", "s3cret-user\n")
	password := func(args ...string) string {
		return decode[map[string]any](t, s.output(append([]string{"url", "--json"}, args...)...))["password"].(string)
	}
	p, first := s.serve(), password("prod.billing.acme")
	early := p.login("prod.billing.acme", first)
	equal(t, s.output("url", "support~prod.billing.acme"), "redis://support~prod.billing.acme:s3cret-user@"+p.address())
	equal(t, s.output("url", "support~prod.billing", "--password-only"), "redis://:support~prod.billing%3As3cret-user@"+p.address())
	p.dial().Want("AUTH "+password("prod.billing.acme", "--password-only"), "+OK")
	s.refuses("no such user", "url", "nobody~prod.billing")
	lacks(t, s.output("check", "--json"), secret)
	status := func(token string) string { return p.getAs("Bearer "+token, "/metrics")[:3] }

	s.write("new", "s3cret-2\n")
	s.run(0, "reload")
	late := p.login("prod.billing.acme", password("prod.billing.acme"))
	early.Want("PING", "+PONG")
	equal(t, status("s3cret-1")+" "+status("s3cret-2")+" "+status("s3cret-3"), "200 200 401")

	s.write("old", "")
	s.refuses("it is empty", "reload")
	early.Want("PING", "+PONG")

	s.write("old", "s3cret-2\n")
	s.run(0, "reload")
	wantClosed(t, early)
	late.Want("PING", "+PONG")
	p.dial().Want("AUTH prod.billing.acme "+first, "-WRONGPASS...")
	equal(t, status("s3cret-1")+" "+status("s3cret-2"), "401 200")
}

func TestBothListenersAskForAClientsCertificate(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	_, backends := backend(t)
	s.configure(anyPort, anyAdmin, backends, oneApp)
	p := s.serve()
	admin := p.await("admin listening", 1).text("address")
	// enrol returns the settings of a client whose certificate is now the only one that the file trusts.
	enrol := func() (lines []string, client *tls.Config) {
		cert, key := redistest.Certificate(t)
		pair, err := tls.LoadX509KeyPair(cert, key)
		s.must(err)
		client = s.certify()
		client.Certificates = []tls.Certificate{pair}
		settings := fmt.Sprintf("tls: {cert: server.crt, key: server.key, client_ca: %q}", cert)
		return []string{anyPort, settings, "admin: {listen: '127.0.0.1:0', " + settings + "}", backends, oneApp}, client
	}
	answers := func(transport *http.Transport, scheme string) bool {
		t.Cleanup(transport.CloseIdleConnections)
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, scheme+"://"+admin+"/healthz", nil)
		s.must(err)
		response, err := (&http.Client{Timeout: redistest.Patience, Transport: transport}).Do(request)
		if err != nil {
			return false
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		return string(body) == "ok\n"
	}
	wantRefused := func(client *tls.Config) {
		t.Helper()
		equal(t, answers(&http.Transport{TLSClientConfig: client}, "https"), false)
		conn, err := tls.DialWithDialer(&net.Dialer{Timeout: redistest.Patience}, "tcp", p.address(), client)
		s.must(err) // In TLS 1.3 the client's part ends before the server's verdict.
		defer func() { _ = conn.Close() }()
		_, _ = conn.Write([]byte("PING\r\n"))
		if _, err := conn.Read(make([]byte, 1)); err == nil {
			t.Error("a client with no trusted certificate was answered")
		}
	}
	plain := new(http.Transport)
	equal(t, answers(plain, "http"), true)

	lines, first := enrol()
	p.reload(lines...)
	p.loginTLS(first).Want("PING", "+PONG")
	equal(t, answers(&http.Transport{TLSClientConfig: first}, "https"), true)
	redistest.Eventually(t, "the plain connection to end", func() bool { return !answers(plain, "http") })
	wantRefused(&tls.Config{RootCAs: first.RootCAs})

	lines, second := enrol()
	p.reload(lines...)
	p.loginTLS(second).Want("PING", "+PONG")
	equal(t, answers(&http.Transport{TLSClientConfig: second}, "https"), true)
	wantRefused(&tls.Config{RootCAs: second.RootCAs, Certificates: first.Certificates})
}
