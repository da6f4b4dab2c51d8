package config_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/invalidation/outboxsql"
	"github.com/sublet/sublet/internal/invalidation/source/postgres"
	"github.com/sublet/sublet/internal/server/config"
)

func TestPostgresSource(t *testing.T) {
	const url = "postgres://app:hunter2@localhost/shop"
	parse := func(second string) (*config.Config, error) {
		const app = "  prod.%s:\n    password: x\n    invalidation:\n      sources:\n        - postgres: %s\n"
		text := "apps:\n" + fmt.Sprintf(app, "a", "${URL}") + fmt.Sprintf(app, "b", second)
		return config.Parse("sublet.yaml", []byte(text), func(string) (string, bool) { return url, true })
	}

	c, err := parse(`{url: "${URL}", table: billing.Outbox}`)
	if err != nil {
		t.Fatal(err)
	}
	for i, table := range []outboxsql.Name{{Table: "sublet_outbox"}, {Schema: "billing", Table: "Outbox"}} {
		if got := c.Apps[i].Invalidation.Sources[0]; got != (postgres.Spec{URL: url, Table: table}) {
			t.Errorf("app %d has %+v", i, got)
		}
	}

	const same = "same database and table as line 6"
	for second, want := range map[string]string{
		"${URL}2":              "",
		"${URL}?search_path=b": "",
		"${URL}":               same,
		"postgresql://shop:hunter2@127.0.0.1:5432":     same,
		`{url: "${URL}", table: public.sublet_outbox}`: same,
		`{url: "${URL}", table: a.b.c}`:                "SCHEMA.TABLE",
		"{table: a}":                                   "`url` is missing",
		"host=localhost password=hunter2":              "must be a URL",
		"postgres://app:12/hunter2@localhost/shop":     "%2F",
		"postgres://app:a@hunter2@localhost/shop":      "%40",
		"postgres://app:hunter2%zz@localhost/shop":     "not valid",
		"postgres://app:hunter2/shop":                  "not valid",
	} {
		_, err := parse(second)
		if text := fmt.Sprint(err); (err == nil) != (want == "") || !strings.Contains(text, want) || strings.Contains(text, "hunter2") {
			t.Errorf("%s: got %v, want %q", second, err, want)
		}
	}
}
