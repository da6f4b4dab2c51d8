package outbox_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/sublet/sublet"
	"github.com/sublet/sublet/outbox"
	"github.com/sublet/sublet/sublettest"
	"github.com/sublet/sublet/test/harness/pgtest"
)

// A driver writes one event in a transaction, which it commits or rolls back.
type driver func(t *testing.T, url string, commit bool, table outbox.Table, eventType string, data any) error

func withSQL(t *testing.T, url string, commit bool, table outbox.Table, eventType string, data any) error {
	db, err := sql.Open("pgx", url)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = db.Close() }()
	tx, err := db.BeginTx(t.Context(), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = tx.Rollback() }()
	if table == outbox.Default {
		err = outbox.Write(t.Context(), tx, eventType, data)
	} else {
		err = table.Write(t.Context(), tx, eventType, data)
	}
	if err != nil || !commit {
		return err
	}
	return tx.Commit()
}

func withPgx(t *testing.T, url string, commit bool, table outbox.Table, eventType string, data any) error {
	tx, err := pgtest.Connect(t, url).BeginTx(t.Context(), pgx.TxOptions{})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = tx.Rollback(t.Context()) }()
	if table == outbox.Default {
		err = outbox.WritePgx(t.Context(), tx, eventType, data)
	} else {
		err = table.WritePgx(t.Context(), tx, eventType, data)
	}
	if err != nil || !commit {
		return err
	}
	return tx.Commit(t.Context())
}

func create(t *testing.T, url string, table outbox.Table) {
	ddl, err := table.SQL()
	if err != nil {
		t.Fatal(err)
	}
	pgtest.Exec(t, url, ddl+ddl)
}

func invalidation(t *testing.T) sublet.Invalidation {
	cache, err := sublet.New(sublettest.Open(t), "invoice", sublet.Options[int64, string]{
		TTL: 1e9, Load: func(context.Context, int64) (string, error) { return "", nil },
	})
	if err != nil {
		t.Fatal(err)
	}
	stale, err := cache.Invalidation(sublet.WithTenant(t.Context(), "acme"), 1042)
	if err != nil {
		t.Fatal(err)
	}
	return stale.WithTags("customer:7")
}

func TestWrite(t *testing.T) {
	server, stale := pgtest.Start(t), invalidation(t)
	for name, c := range map[string]struct {
		write   driver
		options string
	}{
		"database/sql":        {withSQL, ""},
		"pgx":                 {withPgx, ""},
		"pgx, simple queries": {withPgx, "&default_query_exec_mode=simple_protocol"},
	} {
		t.Run(name, func(t *testing.T) {
			url := server.NewDatabase(t) + c.options
			err := c.write(t, url, true, outbox.Default, "a", struct{}{})
			if _, ok := errors.AsType[*pgconn.PgError](err); !ok || !strings.Contains(err.Error(), "`sublet outbox sql`") {
				t.Errorf("without the table: %v", err)
			}

			const odd = outbox.Table(`"my.app".Odd"; --`)
			pgtest.Exec(t, url, `CREATE SCHEMA "my.app"`)
			create(t, url, outbox.Default)
			create(t, url, odd)
			if err := errors.Join(
				c.write(t, url, true, outbox.Default, "it's", map[string]any{"id": uint64(1<<64 - 1), "text": "ü\x00'\\"}),
				c.write(t, url, false, outbox.Default, "rolled.back", struct{}{}),
				c.write(t, url, true, outbox.Default, sublet.InvalidationEvent, stale),
				c.write(t, url, true, odd, "odd", json.RawMessage(`{"n": 1e3}`)),
			); err != nil {
				t.Fatal(err)
			}
			got := pgtest.Texts(t, url, `SELECT concat_ws(' ', version, type, data) FROM
				(TABLE sublet_outbox UNION ALL TABLE "my.app"."Odd""; --") AS events ORDER BY created_at`)
			want := []string{
				`1 it's {"id":18446744073709551615,"text":"ü\u0000'\\"}`,
				`1 sublet.invalidate {"version":1,"tenant":"acme","keys":["invoice:1042"],"tags":["customer:7"]}`,
				`1 odd {"n":1e3}`,
			}
			if !slices.Equal(got, want) {
				t.Errorf("got %q\nwant %q", got, want)
			}
		})
	}

	for _, bad := range []struct {
		table     outbox.Table
		eventType string
		data      any
		want      string
	}{
		{outbox.Default, "", struct{}{}, "type is 1 to"},
		{outbox.Default, "a\x00", struct{}{}, "zero byte"},
		{outbox.Default, "a", []int{1}, "JSON object"},
		{outbox.Default, "a", map[string]string{"a": strings.Repeat("x", 1<<20)}, "at most"},
		{"", "a", struct{}{}, "SCHEMA.TABLE"},
		{"a.b.c", "a", struct{}{}, "SCHEMA.TABLE"},
		{outbox.Table(strings.Repeat("x", 64)), "a", struct{}{}, "63 bytes"},
	} {
		if err := withPgx(t, server.URL, true, bad.table, bad.eventType, bad.data); err == nil || !strings.Contains(err.Error(), bad.want) {
			t.Errorf("got %v, want an error with %q", err, bad.want)
		}
	}
}
