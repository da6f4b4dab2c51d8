package config_test

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/sublet/sublet/internal/gateway/readcache"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/server/config"
	"github.com/sublet/sublet/test/harness/redistest"
)

const oneApp = "apps: {prod.auth: {password: s3cret}}\n"

func parse(text string) (*config.Config, error) {
	env := map[string]string{"WORD": "a: [b] ${WORD}", "PORT": "7000", "EMPTY": "", "CRLF": "s3cret\r"}
	return config.Parse("/etc/sublet/sublet.yaml", []byte(text), func(name string) (string, bool) {
		s, ok := env[name]
		return s, ok
	})
}

func mustParse(t *testing.T, text string) *config.Config {
	t.Helper()
	c, err := parse(text)
	if err != nil {
		t.Fatalf("%v, in:\n%s", err, text)
	}
	return c
}

func equal(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("\n got %+v\nwant %+v", got, want)
	}
}

func tcp(address string) config.Address { return config.Address{Network: "tcp", Address: address} }

func TestEveryFieldHoweverSaved(t *testing.T) {
	raw, err := os.ReadFile("testdata/full.yaml")
	if err != nil {
		t.Fatal(err)
	}
	want := &config.Config{
		Listen: tcp("127.0.0.1:7380"),
		Admin:  config.Admin{Listen: tcp("127.0.0.1:7381"), Tokens: []string{"s3cret-token"}},
		Backends: map[string]client.Endpoint{
			"main":  {Network: "tcp", Address: "127.0.0.1:7379", Username: "gateway", Password: "s3cret/1"},
			"local": {Network: "unix", Address: "/run/redis/redis.sock"},
		},
		Loops:     2,
		Buffers:   256 << 20,
		ReadCache: readcache.Config{Bytes: 16 << 20, MinReads: 8},
		Timeouts:  config.Timeouts{Login: 3 * time.Second, Backend: 1500 * time.Millisecond, Drain: time.Minute},
		Apps: []config.App{
			{Listen: tcp("127.0.0.1:7390"), App: settings.App{
				Name: keyspace.Name{Env: "prod", App: "auth"}, Passwords: []string{"0123"}, Backend: "local",
				Contexts: []string{"session", "token"}, Deny: []string{"KEYS", "FLUSHALL"},
			}},
			{App: settings.App{
				Name: keyspace.Name{Env: "prod", App: "billing"}, Passwords: []string{"s3cret-né", "s3cret-old"}, Backend: "main",
				Tenants: &settings.Tenants{Secret: "s3cret-tenants", Shared: []string{"plans:"}, Overrides: map[string]settings.Override{
					"acme": {Passwords: []string{"s3cret-acme"}}, "initech": {Disabled: true},
				}},
			}},
		},
	}
	text := string(raw)
	var wide []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		wide = binary.LittleEndian.AppendUint16(wide, unit)
	}
	for name, variant := range map[string]string{
		"plain":            text,
		"BOM":              "\ufeff" + text,
		"CRLF":             strings.ReplaceAll(text, "\n", "\r\n"),
		"UTF-16":           string(wide),
		"no last newline":  strings.TrimSpace(text),
		"document markers": "---\n" + text + "---\n",
		"capitals":         strings.NewReplacer("256mb", "256MB", "true", "True", "redis://", "REDIS://").Replace(text),
	} {
		t.Run(name, func(t *testing.T) {
			got := mustParse(t, variant)
			got.Directory, got.Digests = nil, want.Digests
			equal(t, got, want)
		})
	}
}

func TestDefaults(t *testing.T) {
	for _, text := range []string{oneApp, "backends:\n" + oneApp, `{"apps": {"prod.auth": {"password": "x"}}}`} {
		c := mustParse(t, text)
		equal(t, c.Listen, tcp("127.0.0.1:6380"))
		equal(t, c.Admin, config.Admin{})
		equal(t, c.Private, &config.Private{Dir: "/etc/sublet/sublet-data", MaxMemory: 1 << 30})
		equal(t, c.Timeouts, config.Timeouts{Login: 10 * time.Second, Backend: 7 * time.Second, Drain: 10 * time.Second})
		equal(t, []any{c.Loops, c.Buffers}, []any{1, int64(2 << 30)})
		equal(t, c.Apps[0].Backend, "main")
	}
}

func TestPasswordsKeepTheirText(t *testing.T) {
	for written, want := range map[string]string{
		"0123": "0123", "1e3": "1e3", "0x1F": "0x1F", "1_000": "1_000", "1.10": "1.10", "no": "no", "True": "True",
		"2024-01-02": "2024-01-02", `"null"`: "null", "!!str 12": "12", "pa$$word$": "pa$$word$",
		"$${WORD}": "${WORD}", "<${WORD}|${PORT}>": "<a: [b] ${WORD}|7000>", `"“x”"`: "“x”",
	} {
		equal(t, mustParse(t, "apps:\n  prod.auth:\n    password: "+written).Apps[0].Passwords, []string{want})
	}
}

func TestSizes(t *testing.T) {
	for written, want := range map[string]int64{
		"2000000": 2e6, "2000000b": 2e6, "2000k": 2e6, "2000KB": 2000 << 10, "2m": 2e6, "2Mb": 2 << 20, "2 mb": 2 << 20, "2G": 2e9, "8gb": 8 << 30,
	} {
		equal(t, mustParse(t, oneApp+"buffers: "+written).Buffers, want)
	}
}

func TestAddresses(t *testing.T) {
	for written, want := range map[string]string{
		":7000": ":7000", "[::1]:7000": "[::1]:7000", "localhost:${PORT}": "localhost:7000",
		"unix:run/s.sock": "unix:/etc/sublet/run/s.sock", "unix:/s.sock": "unix:/s.sock", "unix:///s.sock": "unix:/s.sock",
	} {
		equal(t, mustParse(t, fmt.Sprintf("%slisten: %q", oneApp, written)).Listen.String(), want)
	}
	equal(t, mustParse(t, "apps: {a.b: {password: x, listen: 'localhost:7000'}}").Apps[0].Listen, tcp("127.0.0.1:7000"))
}

func TestBackendURLs(t *testing.T) {
	for written, want := range map[string]client.Endpoint{
		"redis://localhost":             {Network: "tcp", Address: "localhost:6379"},
		"redis://:p@ss@[::1]:7000/":     {Network: "tcp", Address: "[::1]:7000", Password: "p@ss"},
		"valkey://localhost/0?family=0": {Network: "tcp", Address: "localhost:6379"},
		"unix://u:p@/run/r.sock?db=0":   {Network: "unix", Address: "/run/r.sock", Username: "u", Password: "p"},
	} {
		equal(t, mustParse(t, oneApp+"backends:\n  main: "+written).Backends["main"], want)
	}
}

func TestAliasesAndMerges(t *testing.T) {
	c := mustParse(t, `
apps:
  prod.a: &base {password: one, deny: &deny [KEYS]}
  prod.b: {<<: *base, password: two}
  prod.c: {password: three, deny: *deny}`)
	for i, password := range []string{"one", "two", "three"} {
		equal(t, c.Apps[i].Passwords, []string{password})
		equal(t, c.Apps[i].Deny, []string{"KEYS"})
	}
}

func TestCertificatesAreFoundBesideTheFile(t *testing.T) {
	cert, key := redistest.Certificate(t)
	pair := fmt.Sprintf("cert: %s, key: %s", filepath.Base(cert), filepath.Base(key))
	path := filepath.Join(filepath.Dir(cert), "sublet.yaml")
	text := oneApp + "tls: {" + pair + "}\nbackends:\n  plain: rediss://localhost\n" +
		"  main: {url: 'rediss://127.0.0.1', tls: {ca: " + filepath.Base(cert) + ", server_name: localhost, " + pair + "}}"
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	c, err := config.Load(path)
	if err != nil {
		t.Fatal(err)
	}
	main, plain := c.Backends["main"].TLS, c.Backends["plain"].TLS
	equal(t, len(c.TLS.Certificates), 1)
	equal(t, []any{main.ServerName, len(main.Certificates), main.RootCAs != nil}, []any{"localhost", 1, true})
	equal(t, []any{plain.ServerName, len(plain.Certificates), plain.RootCAs != nil}, []any{"localhost", 0, false})

	for text, want := range map[string]string{
		"tls: {cert: key.pem, key: cert.pem}":                                "not a PEM certificate and its key",
		"backends: {main: {url: 'rediss://localhost', tls: {ca: key.pem}}}":  "holds no PEM certificate",
		"backends: {main: {url: 'rediss://localhost', tls: {key: key.pem}}}": "both or neither",
	} {
		if _, err := config.Parse(path, []byte(oneApp+text), nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestFingerprints(t *testing.T) {
	const backend = oneApp + "backends:\n  main:\n    url: rediss://localhost\n    tls:\n      fingerprint: "
	first, second := client.Fingerprint{0xab, 31: 1}, client.Fingerprint{2}
	openssl := "sha256 Fingerprint=AB:" + strings.Repeat("00:", 30) + "01"
	equal(t, mustParse(t, backend+openssl).Backends["main"].Fingerprints, []client.Fingerprint{first})
	equal(t, mustParse(t, fmt.Sprintf("%s[%s, %s]", backend, first, second)).Backends["main"].Fingerprints, []client.Fingerprint{first, second})

	cert, _ := redistest.Certificate(t)
	for text, want := range map[string]string{
		"sha1:" + strings.Repeat("ab", 20):      "64 hex digits",
		"[]":                                    "empty",
		"":                                      "fingerprint",
		first.String() + ", " + second.String(): "as a list",
		first.String() + "\n      ca: " + cert:  "only one",
	} {
		if _, err := parse(backend + text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}

	starter := config.Starter{Apps: []string{"a.b"}, Redis: "rediss://localhost", Fingerprints: []client.Fingerprint{first}, Listen: "127.0.0.1:1", AdminListen: "127.0.0.1:2"}
	text, err := starter.Render("sublet.yaml")
	if err != nil {
		t.Fatal(err)
	}
	equal(t, mustParse(t, string(text)).Backends["main"].Fingerprints, starter.Fingerprints)
}

func TestStarterKeepsWhatItIsGiven(t *testing.T) {
	const socket = `/tmp/a "b" \ #c: ${WORD} $${é}`
	starter := config.Starter{
		Apps: []string{"1.10", "-.-"}, Tenants: []string{"-.-"},
		Redis: "redis://:$$%22@localhost", Listen: "unix:" + socket, AdminListen: "[::1]:7000",
	}
	secrets := map[string]bool{}
	for range 2 {
		text, err := starter.Render("sublet.yaml")
		if err != nil {
			t.Fatal(err)
		}
		c := mustParse(t, string(text))
		equal(t, c.Listen.Address, socket)
		equal(t, c.Backends["main"].Password, `$$"`)
		equal(t, []any{c.Apps[0].Name.String(), c.Apps[0].Tenants == nil}, []any{"1.10", true})
		for _, secret := range []string{c.Admin.Tokens[0], c.Apps[0].Passwords[0], c.Apps[1].Passwords[0], c.Apps[1].Tenants.Secret} {
			if secrets[secret] || len(secret) < 26 {
				t.Errorf("the secret %q is short or was used before", secret)
			}
			secrets[secret] = true
		}
	}
}
