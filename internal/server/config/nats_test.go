package config_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nkeys"

	"github.com/sublet/sublet/internal/invalidation/source/nats"
	"github.com/sublet/sublet/internal/server/config"
	"github.com/sublet/sublet/test/harness/redistest"
)

// loadNATS loads a file with an app for each source. Beside it are user.creds and user.seed.
func loadNATS(t *testing.T, sources ...string) (*config.Config, error) {
	user, _ := nkeys.CreateUser()
	seed, _ := user.Seed()
	dir, text := t.TempDir(), []byte("apps:\n")
	for i, s := range sources {
		text = fmt.Appendf(text, "  prod.app%d: {password: s3cret, invalidation: {sources: [nats: {%s}]}}\n", i, s)
	}
	creds := fmt.Appendf(nil, "-----BEGIN NATS USER JWT-----\na.b.c\n------END NATS USER JWT------\n-----BEGIN USER NKEY SEED-----\n%s\n------END USER NKEY SEED------\n", seed)
	for name, content := range map[string][]byte{"sublet.yaml": text, "user.seed": seed, "user.creds": creds} {
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return config.Load(filepath.Join(dir, "sublet.yaml"))
}

const natsStream = "url: 'nats://u:s3cret@127.0.0.1:4222, tls://localhost', stream: BILLING"

func TestNATSSource(t *testing.T) {
	ca, _ := redistest.Certificate(t)
	c, err := loadNATS(t, natsStream+", subject: 'a.*.>', durable: d, exclusive: true, credentials: user.creds, tls: {ca: '"+ca+"'}", natsStream, natsStream)
	if err != nil {
		t.Fatal(err)
	}
	s := c.Apps[0].Invalidation.Sources[0].(nats.Spec)
	if s.Stream != "BILLING" || s.Subject != "a.*.>" || s.Durable != "d" || !s.Exclusive || s.Credentials == nil || s.TLS.RootCAs == nil {
		t.Fatalf("got %+v", s)
	}
}

func TestNATSErrorsGiveCauseButNoSecret(t *testing.T) {
	for sources, cause := range map[string]string{
		"stream: B":                  "`url` is missing",
		"url: 'nats://h'":            "`stream` is missing",
		"url: s3cret":                "must be nats://",
		"url: 'nats://u:1/s3cret@h'": "percent-encode",
		"url: 'nats://u:1,s3cret@h'": "percent-encode",
		"url: 'nats://s3cret#@h'":    "percent-encode",
		"stream: 'nats://s3cret@h'":  "must be a name",
		"durable: prod.billing":      "must be a name",
		"subject: 'a.>.b'":           "must be one subject",
		"subject: 'a b'":             "must be one subject",
		"credentials: s3cret":        "cannot read the file",
		"credentials: user.seed":     "not a .creds file",
		"tls: {ca: user.seed}":       "no PEM certificate",
		natsStream + ", durable: d|" + natsStream + ", durable: d": "same consumer as line 2",
	} {
		_, err := loadNATS(t, strings.Split(sources, "|")...)
		if text := fmt.Sprint(err); !strings.Contains(text, cause) || strings.Contains(text, "s3cret") {
			t.Errorf("%s\n got %s\nwant %s", sources, text, cause)
		}
	}
}
