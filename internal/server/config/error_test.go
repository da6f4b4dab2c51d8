package config_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/server/config"
)

func TestErrorsGiveLineAndCauseButNoSecret(t *testing.T) {
	const (
		password = "apps:\n  prod.auth:\n    password: "
		app      = password + "s3cret\n    "
		backend  = oneApp + "backends:\n  main: "
	)
	for _, c := range []struct {
		text  string
		line  int
		cause string
	}{
		{"", 1, "the file is empty"},
		{"# nothing\n", 1, "the file is empty"},
		{"s3cret", 1, "must be a mapping"},
		{"listen: :7000", 1, "`apps` is missing"},
		{"apps:", 1, "at least one app"},
		{oneApp + "---\n" + oneApp, 2, "second YAML document"},
		{oneApp + "lisen: s3cret", 2, `unknown field "lisen"`},
		{oneApp + oneApp, 2, "duplicate key; it is already on line 1"},
		{oneApp + "# caf\xe9 x\n", 2, "UTF-8"},
		{"apps:\n\tprod.auth: s3cret", 2, "line 2 is indented with a tab"},
		{"\ufeff```yaml\n" + oneApp + "```", 1, "Markdown fence on line 1"},
		{"version:\u00a01\n" + oneApp, 2, "line 1 holds a no-break space"},
		{"version:\u00a0 1\n\n# Apps\n" + oneApp, 4, "line 1 holds a no-break space"},
		{"future: 1\nversion: 2", 2, "upgrade sublet"},
		{oneApp + "version: one", 2, "must be 1"},
		{oneApp + "loops: 0", 2, "from 1 to"},
		{oneApp + "buffers: 1.5gb", 2, "a size such as"},
		{oneApp + "buffers: 99999999999gb", 2, "a size such as"},
		{oneApp + "buffers: 256", 2, "at least 1mb"},
		{oneApp + "read_cache: 64", 2, "at least 1mb"},
		{oneApp + "read_cache: off", 2, "0 to turn"},
		{oneApp + "timeouts: {drain: 10}", 2, "with a unit"},
		{oneApp + "timeouts: {login: -1s}", 2, "above zero"},
		{oneApp + "listen: 6380", 2, "HOST:PORT"},
		{oneApp + "listen: redis://:s3cret@localhost:1", 2, "HOST:PORT"},
		{oneApp + "listen: localhost:65536", 2, "up to 65535"},
		{oneApp + "listen: unix:" + strings.Repeat("x", 100), 2, "the limit is 103"},
		{oneApp + "admin: {listen: '127.0.0.1:6380'}", 2, "already used by listen"},
		{oneApp + "admin: {token: s3cret}", 2, "`listen` is missing"},
		{oneApp + "tls:", 2, "`cert` is missing"},
		{oneApp + "tls: {key: s3cret}", 2, "cannot read the file"},
		{oneApp + "listen: unix:s\ntls: {}", 3, "not a Unix socket"},
		{oneApp + "private: {dir: ~/data}", 2, "${HOME}"},

		{password, 3, "has no value"},
		{password + "#s3cret", 3, "has no value"},
		{password + "&s3cret", 3, "has no value"},
		{password + "[]", 3, "has no value"},
		{password + "''", 3, "is empty"},
		{password + "*s3cret", 3, "starts with *"},
		{password + "!s3cret x", 3, "starts with !"},
		{password + "!!int s3cret", 3, "starts with !"},
		{password + "@s3cret", 3, "not valid YAML"},
		{password + "“s3cret”", 3, "curly quote"},
		{password + "s3cret\u00a0", 3, "invisible character"},
		{password + "\u200bs3cret", 3, "invisible character"},
		{password + "{s3cret}", 3, "single value"},
		{password + "\"s3cret\n\n", 5, "starts on line 3"},
		{password + "|\n      s3cret\n", 3, "line break"},
		{password + "${CRLF}", 3, "control character"},
		{password + "${EMPTY}", 3, "is empty"},
		{password + "${UNSET}", 3, "variable UNSET is not set"},
		{password + "${s3cret", 3, "write $${"},
		{password + "${UNSET:-s3cret}", 3, "write $${"},
		{password + "[${PORT}]", 3, `"${NAME}" in quotes`},
		{"apps: {prod.auth: {password:s3cret}}", 1, "space after each colon"},
		{"apps: {prod.auth: {password: a,s3cret}}", 1, "holds a comma"},

		{"apps: {prod.auth:s3cret}", 1, "ENV.APP"},
		{"apps: {billing: {}}", 1, "ENV.APP"},
		{"apps: {a.b.c: {}}", 1, "ENV.APP"},
		{"apps: {sublet.x: {}}", 1, "reserved"},
		{"apps:\n  prod.auth:", 2, "`password` is missing"},
		{app + "password: s3cret", 4, "duplicate key"},
		{app + "backend: other", 4, `no backend is named "other"`},
		{app + "backend: redis://:s3cret@localhost", 4, "name of an entry"},
		{app + "listen: 0.0.0.0:7000", 4, "loopback"},
		{app + "listen: :7000", 4, "loopback"},
		{app + "listen: 127.0.0.1:6380", 4, "already used"},
		{app + "contexts: []", 4, "is empty"},
		{app + "contexts: ['a:b']", 4, "no colon"},
		{app + "deny:\n    - KEYS\n    - KEZS", 6, "no such command"},
		{app + "tenants: {shared: a}", 4, "`secret` is missing"},
		{app + "tenants:\n      shared:\n      - plans:", 6, "ends in a colon"},
		{app + "tenants: {shared: ['t:']}", 4, "overlap"},
		{app + "tenants: {secret: s3cret, overrides: {'a:b': {}}}", 4, "a tenant's id"},
		{app + "tenants: {secret: s3cret, overrides: {a: {disabled: maybe}}}", 4, "true or false"},

		{app + "limits: {memory: 1mb}", 4, "`memory` needs `eviction`"},
		{app + "limits: {eviction: lru}", 4, "must be allkeys-lru"},
		{app + "limits: {memory: 256, eviction: noeviction}", 4, "at least 64kb"},
		{app + "needs: {version: new}", 4, "must be a version"},
		{app + "shield: [{max_wait: 1s}]", 4, "`match` is missing"},
		{app + "shield: [{match: a, max_wait: 1h}]", 4, "at most 1m"},
		{app + "invalidation: {sources: [{pulsar: x}]}", 4, `unknown field "pulsar"`},
		{app + "invalidation: {sources: [{stream: a}, {stream: a}]}", 4, "same source twice"},
		{app + "invalidation: {sources: {stream: 't:acme:events'}}", 4, "not a tenant's"},
		{app + "invalidation: {rules: [{event: a}]}", 4, "needs `keys` or `tags`"},
		{app + "invalidation: {rules: [{event: a, keys: 'k:{id'}]}", 4, "a field is written {name}"},
		{app + "invalidation: {rules: [{event: a, tags: 'k:*'}]}", 4, "cannot be a pattern"},
		{app + "invalidation: {rules: [{event: a, tenant: {tenantId}, keys: k}]}", 4, "quote it"},
		{app + "invalidation: {rules: [{event: a, keys: '{key}'}]}\n    tenants: {secret: s3cret}", 4, "needs `tenant`"},
		{app + "placement: wide", 4, "must be pinned or spread"},
		{app + "placement: spread\n    shield: {match: a}", 2, "allows neither `shield`"},
		{app + "tenants: {secret: s3cret, limits: {ops: 0}}", 4, "ops: must be"},
		{app + "tenants: {secret: s3cret, overrides: {a: {limits: {memory: 1mb}}}}", 4, "`memory` needs `eviction`"},
		{backend + "redis+sentinel://:s3cret@a:1,b:2", 3, "/SERVICE"},

		{backend + "localhost:6379", 3, "must be redis://"},
		{backend + "redis://:s3cret@localhost/1", 3, "only database 0"},
		{backend + "unix://:s3cret@/r.sock?db=1", 3, "only database 0"},
		{backend + "redis://:s3cret/x@localhost", 3, "percent-encode"},
		{backend + "redis://u:1/s3cret@localhost", 3, "percent-encode"},
		{backend + "redis://u:1#s3cret@localhost", 3, "percent-encode"},
		{backend + "redis://:%s3cret@localhost", 3, "percent-encode"},
		{backend + "redis://s3cret@localhost", 3, "no password"},
		{backend + "redis://:s3cret@localhost:0", 3, "port"},
		{backend + "unix://r.sock", 3, "three slashes"},
		{backend + "redis://127.0.0.1:6380", 3, "gateway's own address"},
		{backend + "{url: 'redis://localhost', tls: {}}", 3, "rediss://"},
		{backend + "redis://localhost\nprivate: {}", 4, "no effect beside backends"},
		{oneApp + "backends: {'redis://:s3cret@localhost'}", 2, "a backend's name"},
		{oneApp + "backends: {other: 'redis://localhost'}", 1, "`backend` is missing"},

		{"apps: &a {<<: *a}", 1, "refers to itself"},
		{aliasBomb(), 1, "once its aliases are expanded"},
	} {
		_, err := parse(c.text)
		fault, ok := errors.AsType[*config.Error](err)
		if !ok {
			t.Errorf("%q: got %v, want an *Error", c.text, err)
			continue
		}
		text := fault.Error()
		if !strings.HasPrefix(text, fmt.Sprintf("/etc/sublet/sublet.yaml:%d: ", c.line)) || !strings.Contains(text, c.cause) || strings.Contains(text, "s3cret") {
			t.Errorf("%q\n got %s\nwant line %d, %q and no secret", c.text, text, c.line, c.cause)
		}
	}
}

// aliasBomb is a few hundred bytes that merge into a trillion mappings.
func aliasBomb() string {
	text := "&m0 {}"
	for i := range 12 {
		text = fmt.Sprintf("&m%d {<<: [%s%s]}", i+1, text, strings.Repeat(fmt.Sprintf(", *m%d", i), 9))
	}
	return "apps: " + text
}

func TestUnreadableFiles(t *testing.T) {
	dir := t.TempDir()
	huge := filepath.Join(dir, "huge.yaml")
	if err := os.WriteFile(huge, []byte(oneApp+strings.Repeat("\n", 4<<20)), 0o600); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]string{filepath.Join(dir, "none.yaml"): "sublet init", dir: "directory", huge: "larger than 4 MiB"} {
		if _, err := config.Load(path); err == nil || !strings.HasPrefix(err.Error(), path) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", path, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	full, err := os.ReadFile("testdata/full.yaml")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(string(full))
	f.Add("apps: {a.b: &x {password: '${PORT}'}, a.c: {<<: [*x]}}")
	f.Fuzz(func(t *testing.T, text string) {
		c, err := parse(text)
		if err == nil && len(c.Apps) > 0 {
			return
		}
		if fault, ok := errors.AsType[*config.Error](err); !ok || fault.Line < 1 {
			t.Errorf("got %v, want apps or an error with a line", err)
		}
	})
}
