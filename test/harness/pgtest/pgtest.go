// Package pgtest starts real PostgreSQL servers for tests, benchmarks and
// examples. It knows nothing of the outbox.
package pgtest

import (
	"context"
	"crypto/rand"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/sublet/sublet/test/harness/proctest"
)

// NewDatabase returns the URL of a new, empty database, made with the given options
// of CREATE DATABASE.
func (s *Server) NewDatabase(t proctest.TB, options ...string) string {
	t.Helper()
	name := "test_" + strings.ToLower(rand.Text())
	Exec(t, s.URL, "CREATE DATABASE "+name+" TEMPLATE template0 "+strings.Join(options, " "))
	return s.urlOf(name)
}

// Connect returns a connection that ends with the test.
func Connect(t proctest.TB, url string) *pgx.Conn {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

// Exec runs sql on a connection of its own. Without args, it may be several statements.
func Exec(t proctest.TB, url, sql string, args ...any) {
	t.Helper()
	conn := Connect(t, url)
	defer func() { _ = conn.Close(t.Context()) }()
	if _, err := conn.Exec(t.Context(), sql, args...); err != nil {
		t.Fatalf("%v, in:\n%s", err, sql)
	}
}

// Texts returns the rows of a query that has one column, of text.
func Texts(t proctest.TB, url, sql string, args ...any) []string {
	t.Helper()
	conn := Connect(t, url)
	defer func() { _ = conn.Close(t.Context()) }()
	rows, _ := conn.Query(t.Context(), sql, args...)
	texts, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		t.Fatalf("%v, in:\n%s", err, sql)
	}
	return texts
}
