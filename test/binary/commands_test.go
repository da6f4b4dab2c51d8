//go:build unix

package binary_test

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"os"
	"runtime"
	"strings"
	"testing"
)

// derived is a tenant's password, worked out as an app would.
func derived(key, login string) string {
	mac := hmac.New(sha256.New, []byte(key))
	mac.Write([]byte(login))
	return hex.EncodeToString(mac.Sum(nil))
}

func TestInitWritesAPrivateValidFile(t *testing.T) {
	s := newSite(t)
	said := s.output("init", "prod.auth", "prod.billing", "--tenants", "prod.billing")
	contains(t, said, "sublet serve")
	info, err := os.Stat(s.path("sublet.yaml"))
	s.must(err)
	equal(t, info.Mode(), 0o600)
	contains(t, s.output("check"), "prod.auth, prod.billing")
	lacks(t, said, decode[record](t, s.output("url", "prod.auth", "--json")).text("password"))
	contains(t, s.output("url", "prod.billing.acme"), "@127.0.0.1:6380")
}

func TestInitNeverOverwrites(t *testing.T) {
	s := newSite(t)
	s.write("sublet.yaml", "mine")
	s.refuses("already exists", "init", "prod.auth")
	equal(t, s.read("sublet.yaml"), "mine")

	s.must(os.Symlink("elsewhere", s.path("link.yaml")))
	s.refuses("already exists", "init", "prod.auth", "--config", "link.yaml")
	equal(t, s.exists("elsewhere"), false)
}

func TestInitRefusesBadArgumentsAndWritesNothing(t *testing.T) {
	s := newSite(t)
	for args, cause := range map[string]string{
		"":                                     "usage: sublet init",
		"billing":                              "ENV.APP",
		"redis://:s3cret@localhost":            "ENV.APP",
		"sublet.x":                             "reserved",
		"a.b a.b":                              "named twice",
		"a.b --tenants a.c":                    "not one of the apps",
		"a.b --listen 6380":                    "--listen: must be HOST:PORT",
		"a.b --admin-listen 127.0.0.1:6380":    "--admin-listen: 127.0.0.1:6380 is already used",
		"a.b --redis redis://:s3cret@host/2":   "--redis: only database 0",
		"a.b --redis=":                         "--redis: is empty",
		"a.b --rediss=redis://:s3cret@host:80": "unknown flag",
	} {
		s.refuses(cause, strings.Fields("init "+args)...)
		equal(t, s.exists("sublet.yaml"), false)
	}
}

func TestCheckReportsWhatItUnderstood(t *testing.T) {
	s := newSite(t)
	s.env = append(s.env, "PASSWORD=s3cret-env")
	lines := []string{
		anyAdmin, "buffers: 256mb", "backends: {main: 'redis://:s3cret@127.0.0.1:7379'}",
		`apps: {prod.auth: {password: "${PASSWORD}", tenants: {secret: s3cret, overrides: {acme: {password: s3cret}}}}}`,
	}
	s.configure(lines...)
	text, clean := s.output("check"), s.output("check", "--json")
	contains(t, text, "sublet.yaml is valid")
	lacks(t, text+clean, secret)
	report := decode[struct {
		OK       bool
		Buffers  int
		Backends map[string]struct{ Address string }
	}](t, clean)
	equal(t, report.OK, true)
	equal(t, report.Buffers, 256<<20)
	equal(t, report.Backends["main"].Address, "127.0.0.1:7379")

	s.write("windows.yaml", "\ufeff"+strings.Replace(strings.Join(lines, "\r\n"), "256mb", "256MB", 1))
	equal(t, s.output("check", "--json", "--config", "windows.yaml"), clean)
}

func TestABadFileGivesLineAndCause(t *testing.T) {
	s := newSite(t)
	commands := [][]string{{"check"}, {"serve"}, {"url", "prod.auth"}}
	for _, args := range commands {
		s.refuses("sublet.yaml: no such file; write one with `sublet init", args...)
	}
	s.configure(anyPort, "apps:", "  prod.auth:", "    pasword: s3cret")
	for _, args := range commands {
		s.refuses(`sublet.yaml:4: apps.prod.auth: unknown field "pasword"`, args...)
	}
	stdout, _ := s.run(1, "check", "--json")
	lacks(t, stdout, secret)
	report := decode[struct {
		OK    bool
		Error struct{ Line int }
	}](t, stdout)
	equal(t, report.OK, false)
	equal(t, report.Error.Line, 4)
}

func TestURL(t *testing.T) {
	s := newSite(t)
	apps := []string{
		"apps:",
		"  prod.auth: {password: [0123, older]}",
		"  prod.billing:",
		"    password: 'a b/@+$'",
		"    tenants: {secret: key, overrides: {own: {password: mine}, gone: {disabled: true}}}",
	}
	s.configure(append(apps, "listen: :7000")...)
	for login, password := range map[string]string{
		"prod.auth":         "0123",
		"prod.billing":      "a%20b%2F%40%2B%24",
		"prod.billing.own":  "mine",
		"prod.billing.acme": derived("key", "prod.billing.acme"),
	} {
		equal(t, s.output("url", login), "redis://"+login+":"+password+"@127.0.0.1:7000")
	}
	equal(t, decode[record](t, s.output("url", "prod.billing", "--json")).text("password"), "a b/@+$")
	for login, cause := range map[string]string{
		"prod.other":        "no such app",
		"prod.auth.acme":    "has no tenants",
		"prod.billing.gone": "disabled",
		"s3cret":            "env.app",
	} {
		s.refuses(cause, "url", login)
	}

	s.configure(append(apps, "listen: unix:/run/sublet.sock")...)
	equal(t, s.output("url", "prod.auth"), "unix://prod.auth:0123@/run/sublet.sock")
	s.configure(append(apps, anyPort)...)
	s.refuses("port 0", "url", "prod.auth")
}

func TestVersion(t *testing.T) {
	s := newSite(t)
	report := decode[map[string]string](t, s.output("version", "--json"))
	if report["version"] == "" {
		t.Errorf("no version in %v", report)
	}
	equal(t, report["platform"], runtime.GOOS+"/"+runtime.GOARCH)
	equal(t, s.output("version"), "sublet "+report["version"]+" ("+report["go"]+", "+report["platform"]+")")
	equal(t, s.output("--version"), "sublet version "+report["version"])
}

func TestUsageErrors(t *testing.T) {
	s := newSite(t)
	s.refuses("unknown command", "serv")
	s.refuses("usage: sublet url LOGIN", "url")
	s.refuses("usage: sublet serve", "serve", "redis://:s3cret@localhost")
	s.refuses("text or json", "serve", "--log-format", "xml")
	s.refuses("debug, info, warn or error", "serve", "--log-level", "loud")
}

func TestAGroupRefusesAnUnknownCommand(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	for _, group := range []string{"tenant", "dead-letters", "outbox", "completion"} {
		s.refuses("unknown command", group, "foo")
		contains(t, s.output(group), "Available Commands")
	}
	for word, instead := range map[string]string{"suspend": "set LOGIN --suspend", "resume": "set LOGIN --resume", "delete": "erase LOGIN"} {
		s.refuses("sublet tenant "+instead, "tenant", word, "prod.billing.acme")
	}
}
