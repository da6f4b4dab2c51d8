package nats_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"os"
	"strings"
	"testing"

	client "github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"github.com/sublet/sublet/internal/invalidation/source"
	"github.com/sublet/sublet/internal/invalidation/source/nats"
	"github.com/sublet/sublet/test/harness/natstest"
	"github.com/sublet/sublet/test/harness/redistest"
)

func delivers(t *testing.T, c *natstest.Client, spec nats.Spec) {
	t.Helper()
	c.AddStream(spec.Stream, "invoice.>")
	c.Store("invoice.x", nil, "1")
	w := work(t, billing(t, spec))
	w.expect("invoice.x 1")
	awaitBacklog(t, billing(t, spec), 0)
}

func TestPasswordsAndPermissions(t *testing.T) {
	t.Parallel()
	server := natstest.Start(t, `authorization {users: [
		{user: admin, password: s3cret}
		{user: mute, password: s3cret, permissions: {publish: [nothing]}}
		{user: least, password: s3cret, permissions: {subscribe: ["_INBOX.>"], publish: [
			"$JS.API.STREAM.INFO.BILLING", "$JS.API.STREAM.MSG.GET.BILLING", "$JS.API.DIRECT.GET.BILLING", "$JS.ACK.BILLING.>", "$JS.ACK.*.*.BILLING.>",
			"$JS.API.CONSUMER.INFO.BILLING.*", "$JS.API.CONSUMER.CREATE.BILLING.>", "$JS.API.CONSUMER.MSG.NEXT.BILLING.*"]}}]}`)
	as := func(login string) nats.Spec {
		return nats.Spec{URL: "nats://" + login + "@" + server.Addr, Stream: "BILLING"}
	}
	delivers(t, server.Connect(client.UserInfo("admin", "s3cret")), as("least:s3cret"))
	refuses(t, as("admin:s3cret-not"), "Authorization Violation")
	refuses(t, as("admin:1/s3cret"), "percent-encode")
	refuses(t, as("mute:s3cret"), "Permissions Violation")
	server.Kill()
	refuses(t, as("admin:s3cret"), "connect to NATS")
}

func TestARefusedAcknowledgementIsAFailure(t *testing.T) {
	t.Parallel()
	server := natstest.Start(t, `authorization {users: [{user: u, password: p, permissions: {publish: {deny: ["$JS.ACK.>"]}}}]}`)
	c := server.Connect(client.UserInfo("u", "p"))
	c.AddStream("BILLING", "invoice.>")
	c.Store("invoice.x", nil, "1")
	ctx, cancel := context.WithTimeout(t.Context(), redistest.Patience)
	defer cancel()
	err := billing(t, nats.Spec{URL: "nats://u:p@" + server.Addr, Stream: "BILLING"}).Consume(ctx, func([]source.Event) error { return nil })
	if !strings.Contains(err.Error(), "$JS.ACK.*.*.BILLING.>") {
		t.Error(err)
	}
}

func TestTLS(t *testing.T) {
	t.Parallel()
	cert, key := redistest.Certificate(t)
	server := natstest.Start(t, fmt.Sprintf("tls {cert_file: %q, key_file: %q}", cert, key))
	spec := nats.Spec{URL: "tls://" + server.Addr, Stream: "BILLING"}
	refuses(t, spec, "certificate")
	spec.TLS = &tls.Config{RootCAs: x509.NewCertPool()}
	spec.TLS.RootCAs.AppendCertsFromPEM(must(os.ReadFile(cert)))
	delivers(t, server.Connect(client.Secure(spec.TLS)), spec)
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// issue returns a NATS JWT, of version 2.
func issue(issuer, subject nkeys.KeyPair, claims string) string {
	encode := base64.RawURLEncoding.EncodeToString
	text := encode([]byte(`{"typ": "JWT", "alg": "ed25519-nkey"}`)) + "." +
		encode(fmt.Appendf(nil, `{"iss": %q, "sub": %q, "nats": {"version": 2, %s}}`, must(issuer.PublicKey()), must(subject.PublicKey()), claims))
	return text + "." + encode(must(issuer.Sign([]byte(text))))
}

func TestCredentials(t *testing.T) {
	t.Parallel()
	operator, system, account, user := must(nkeys.CreateOperator()), must(nkeys.CreateAccount()), must(nkeys.CreateAccount()), must(nkeys.CreateUser())
	const unlimited = `"subs": -1, "data": -1, "payload": -1`
	server := natstest.Start(t, fmt.Sprintf("operator: %q\nsystem_account: %[2]q\nresolver: MEMORY\nresolver_preload {%[2]q: %[3]q, %[4]q: %[5]q}",
		issue(operator, operator, `"type": "operator"`),
		must(system.PublicKey()), issue(operator, system, `"type": "account", "limits": {"conn": -1, `+unlimited+`}`),
		must(account.PublicKey()), issue(operator, account, `"type": "account", "limits": {"conn": -1, "disk_storage": -1, `+unlimited+`}`)))
	spec := nats.Spec{URL: server.URL, Stream: "BILLING"}
	refuses(t, spec, "Authorization Violation")
	spec.Credentials = fmt.Appendf(nil, "-----BEGIN NATS USER JWT-----\n%s\n------END NATS USER JWT------\n\n-----BEGIN USER NKEY SEED-----\n%s\n------END USER NKEY SEED------\n",
		issue(account, user, `"type": "user", `+unlimited), must(user.Seed()))
	delivers(t, server.Connect(client.UserCredentialBytes(spec.Credentials)), spec)
}
