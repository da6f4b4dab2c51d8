// Package pgtest starts real PostgreSQL servers for tests, benchmarks and
// examples. It knows nothing of the outbox.
package pgtest

import (
	"context"
	"crypto/rand"
	"net"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
)

// A Server is a running server that ends with its test.
type Server struct {
	*Process

	t testing.TB
}

// Start starts an empty server, with settings such as "max_connections=10". That
// takes about a second: tests that need no restart can share one, through NewDatabase.
func Start(t testing.TB, settings ...string) *Server {
	t.Helper()
	p, err := Launch(settings...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Close)
	return &Server{Process: p, t: t}
}

// Restart crashes the server if it runs, and starts it on the same address.
func (s *Server) Restart() {
	s.t.Helper()
	if err := s.Process.Restart(); err != nil {
		s.t.Fatal(err)
	}
}

// NewDatabase returns the URL of a new, empty database, made with the given options
// of CREATE DATABASE.
func (p *Process) NewDatabase(t testing.TB, options ...string) string {
	t.Helper()
	name := "test_" + strings.ToLower(rand.Text())
	Exec(t, p.URL, "CREATE DATABASE "+name+" TEMPLATE template0 "+strings.Join(options, " "))
	return p.urlOf(name)
}

// Connect returns a connection that ends with the test.
func Connect(t testing.TB, url string) *pgx.Conn {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

// Exec runs sql on a connection of its own. Without args, it may be several statements.
func Exec(t testing.TB, url, sql string, args ...any) {
	t.Helper()
	conn := Connect(t, url)
	defer func() { _ = conn.Close(t.Context()) }()
	if _, err := conn.Exec(t.Context(), sql, args...); err != nil {
		t.Fatalf("%v, in:\n%s", err, sql)
	}
}

// Texts returns the rows of a query that has one column, of text.
func Texts(t testing.TB, url, sql string, args ...any) []string {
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

func freeAddr() (string, error) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	defer ln.Close()
	return ln.Addr().String(), nil
}
