package cli_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/sublet/sublet/internal/cli"
	"github.com/sublet/sublet/test/harness/pgtest"
)

func outboxSQL(t *testing.T, args ...string) (sql, complaint string) {
	var stdout, stderr strings.Builder
	if status := cli.Main(t.Context(), append([]string{"outbox", "sql"}, args...), &stdout, &stderr); (status == 0) != (stderr.Len() == 0) {
		t.Fatalf("status %d with %q", status, &stderr)
	}
	return stdout.String(), stderr.String()
}

// A database is one with tables, in which the printed SQL is tried.
type database struct {
	*testing.T

	url, outbox string
}

func (d database) install(args ...string) {
	d.Helper()
	sql, complaint := outboxSQL(d.T, args...)
	if complaint != "" {
		d.Fatal(complaint)
	}
	pgtest.Exec(d, d.url, sql)
	pgtest.Exec(d, d.url, sql)
}

// emits runs sql, and empties the outbox.
func (d database) emits(sql string, want ...string) {
	d.Helper()
	pgtest.Exec(d, d.url, sql)
	got := pgtest.Texts(d, d.url, "WITH gone AS (DELETE FROM "+d.outbox+" RETURNING *) SELECT type || ' ' || (data::jsonb - '_schema' - '_table') FROM gone ORDER BY id")
	if !slices.Equal(got, want) {
		d.Errorf("%.200s\n got %q\nwant %q", sql, got, want)
	}
}

func TestOutboxSQL(t *testing.T) {
	server := pgtest.Start(t)
	for name, test := range map[string]func(database){
		"every kind of write": everyWrite,
		"chosen columns":      chosenColumns,
		"awkward values":      awkwardValues,
		"awkward names":       awkwardNames,
		"partitions":          partitions,
		"inheritance":         inheritance,
		"row security":        rowSecurity,
	} {
		t.Run(name, func(t *testing.T) { test(database{t, server.NewDatabase(t), "sublet_outbox"}) })
	}
}

func everyWrite(d database) {
	pgtest.Exec(d, d.url, "CREATE TABLE invoices (id bigint, t numeric, note text)")
	d.install("invoices")
	const (
		first  = `invoices.changed {"t": 0.10000000000000000000001, "id": 9223372036854775807, "note": null}`
		second = `invoices.changed {"t": 1.0, "id": 2, "note": null}`
		third  = `invoices.changed {"t": 1.00, "id": 2, "note": null}`
	)
	d.emits("INSERT INTO invoices VALUES (9223372036854775807, 0.10000000000000000000001)", first)
	d.emits("UPDATE invoices SET id = 2, t = 1.0", first, second)
	d.emits("UPDATE invoices SET id = 2", second)
	d.emits("SET search_path = ''; UPDATE public.invoices SET t = 1.00", second, third)
	d.emits("BEGIN; DELETE FROM invoices; ROLLBACK")
	d.emits("INSERT INTO invoices TABLE invoices; TRUNCATE invoices", third, third, third)
	d.emits("INSERT INTO invoices VALUES (2, 1.0); DELETE FROM invoices", second, second)
}

func chosenColumns(d database) {
	pgtest.Exec(d, d.url, "CREATE SCHEMA shop; CREATE TABLE shop.invoices (id bigint, carried text, total int)")
	d.install("--table", "shop.invoices")
	d.install("--table", "shop.invoices", "--event", "invoice.updated", "--columns", "id,carried")
	want := `invoice.updated {"id": 1, "carried": "` + strings.Repeat("x", 3000) + `"}`
	d.emits("INSERT INTO shop.invoices VALUES (1, repeat('x', 3000), 5)", want)
	d.emits("UPDATE shop.invoices SET total = 6", want)

	sql, _ := outboxSQL(d.T, "shop.invoices", "--columns", "id,misspelled")
	if _, err := pgtest.Connect(d, d.url).Exec(d.Context(), sql); !strings.Contains(fmt.Sprint(err), "misspelled") {
		d.Errorf("a column that does not exist gave %v", err)
	}
	d.emits("TRUNCATE shop.invoices", want)
}

func inheritance(d database) {
	pgtest.Exec(d, d.url, "CREATE TABLE invoices (id int); CREATE SCHEMA acme; CREATE TABLE acme.bills () INHERITS (invoices)")
	for _, args := range [][]string{{"invoices"}, {"invoices", "--columns", "id"}} {
		d.install(args...)
		pgtest.Exec(d, d.url, "INSERT INTO invoices VALUES (1); INSERT INTO acme.bills VALUES (2); TRUNCATE invoices")
		got := pgtest.Texts(d, d.url, `WITH gone AS (DELETE FROM sublet_outbox RETURNING *)
			SELECT concat_ws(' ', type, data->>'_schema', data->>'_table', data->>'id') FROM gone ORDER BY id`)
		if parent, child := "invoices.changed public invoices 1", "invoices.changed acme bills 2"; !slices.Equal(got, []string{parent, child, parent, child}) {
			d.Errorf("%q: got %q", args, got)
		}
	}
}

func rowSecurity(d database) {
	pgtest.Exec(d, d.url, "CREATE TABLE invoices (id int); INSERT INTO invoices VALUES (1); ALTER TABLE invoices ENABLE ROW LEVEL SECURITY")
	d.install("invoices")
	pgtest.Exec(d, d.url, "CREATE ROLE clerk; GRANT ALL ON invoices, sublet_outbox TO clerk")
	if _, err := pgtest.Connect(d, d.url).Exec(d.Context(), "SET ROLE clerk; TRUNCATE invoices"); !strings.Contains(fmt.Sprint(err), "row security hides rows of invoices") {
		d.Errorf("a truncate of hidden rows gave %v", err)
	}
	d.emits("TRUNCATE invoices", `invoices.changed {"id": 1}`)
}

func awkwardValues(d database) {
	pgtest.Exec(d, d.url, "CREATE TABLE docs (key int[], value text, data json, old bytea)")
	d.install("docs")
	d.emits(`INSERT INTO docs VALUES ('{1,2}', repeat('x', 2000000), '{"a": "\u0000\uD800 \\u0000 \ud83d\ude00"}', repeat('x', 2000)::bytea)`,
		`docs.changed {"key": [1, 2], "data": {"a": " \\u0000 😀"}}`)
}

func awkwardNames(d database) {
	const text = `'"; $$ $sublet$ $emit$ $all$ $1 %s \ :x` + "\n-- $type"
	table, outbox := pgx.Identifier{"a.b", text}, pgx.Identifier{"a.b", strings.Repeat("ü", 31)}
	d.outbox = outbox.Sanitize()
	column := pgx.Identifier{text}.Sanitize()
	pgtest.Exec(d, d.url, `CREATE SCHEMA "a.b"; CREATE TABLE `+table.Sanitize()+" ("+column+" int)")
	d.install(table.Sanitize(), "--outbox", d.outbox, "--event", text, "--columns", column)
	want := fmt.Sprintf("%s {%q: 1}", text, text)
	d.emits("INSERT INTO "+table.Sanitize()+" VALUES (1); TRUNCATE "+table.Sanitize(), want, want)
}

func partitions(d database) {
	pgtest.Exec(d, d.url, "CREATE TABLE p (id int) PARTITION BY LIST (id); CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1)")
	d.install("p")
	const one, two = `p.changed {"id": 1}`, `p.changed {"id": 2}`
	d.emits("INSERT INTO p1 VALUES (1)", one)
	d.emits("CREATE TABLE p2 PARTITION OF p FOR VALUES IN (2); UPDATE p SET id = 2", one, two)
	d.emits("TRUNCATE p", two)
}

func TestOutboxSQLRefusals(t *testing.T) {
	for args, want := range map[string]string{
		"--event a":                   "--table",
		"a.b.c":                       "SCHEMA.TABLE",
		"--outbox a.":                 "--outbox",
		"public.sublet_outbox":        "events would emit events",
		"a --columns b,,c":            "column's name",
		"a --event sublet.invalidate": "other than",
	} {
		if sql, complaint := outboxSQL(t, strings.Fields(args)...); sql != "" || !strings.Contains(complaint, want) {
			t.Errorf("%s printed %q and %q, want only %q", args, sql, complaint, want)
		}
	}
}
