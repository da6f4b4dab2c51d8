// Package postgres takes events from an outbox table.
//
// There is no cursor, since ids are given out before commit: row 1 may appear after
// row 2 was applied. A worker deletes the first rows that no other holds, and commits
// once it has applied them. Nothing outlives a transaction but LISTEN, which only
// saves waiting for the next poll, so a pooler may stand in between.
package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/sublet/sublet/internal/invalidation/outboxsql"
	"github.com/sublet/sublet/internal/invalidation/source"
)

// patience bounds each exchange. One may have to outwait another worker's locks.
const patience = 3 * source.ReclaimAfter

// Spec names the database and its outbox.
type Spec struct {
	URL   string
	Table outboxsql.Name
}

// Kind is for source.Spec.
func (Spec) Kind() string { return "postgres" }

// Open is for source.Spec.
func (s Spec) Open(env source.Env) source.Source {
	s.Table = s.table()
	return &outbox{Spec: s, logger: env.Logger}
}

// table is in the URL's schema, as Prisma spells that, unless it has its own.
func (s Spec) table() outboxsql.Name {
	_, query, _ := strings.Cut(s.URL, "?")
	parameters, _ := url.ParseQuery(query)
	return outboxsql.Name{Schema: cmp.Or(s.Table.Schema, parameters.Get("schema")), Table: s.Table.Table}
}

// isClientsOwn reports whether a URL's parameter is for pgxpool or Prisma, which may share the URL. The server would refuse it.
func isClientsOwn(name, _ string) bool {
	return strings.HasPrefix(name, "pool_") || slices.Contains([]string{
		"schema", "connection_limit", "pgbouncer", "socket_timeout", "statement_cache_size", "sslaccept",
		"max_connection_lifetime", "max_idle_connection_lifetime",
	}, name)
}

// A Location is equal for specs that, as far as their text tells, name one table.
type Location struct {
	host, database, schema, table string
	port                          uint16
}

// Locate checks the URL without connecting. Its error repeats none of it.
func (s Spec) Locate() (Location, error) {
	config, err := s.parse()
	if err != nil {
		return Location{}, err
	}
	host := strings.ToLower(config.Host)
	if host == "127.0.0.1" || host == "::1" || strings.HasPrefix(host, "/") {
		host = "localhost"
	}
	path := config.RuntimeParams["search_path"]
	if options := config.RuntimeParams["options"]; strings.Contains(options, "search_path") {
		path = cmp.Or(path, options)
	}
	return Location{
		host: host, port: config.Port, database: cmp.Or(config.Database, config.User),
		schema: cmp.Or(s.table().Schema, path, "public"), table: s.Table.Table,
	}, nil
}

func (s Spec) parse() (*pgx.ConnConfig, error) {
	scheme, rest, _ := strings.Cut(s.URL, "://")
	if scheme != "postgres" && scheme != "postgresql" {
		return nil, errors.New("must be a URL such as postgres://USER:PASSWORD@HOST:5432/DATABASE")
	}
	// Part of such a password would be taken for the host or the database, which errors show.
	if at := strings.LastIndex(rest, "@"); at >= 0 && strings.ContainsAny(rest[:at], "@/?") {
		return nil, errors.New("in the URL's user, password and parameters, write @ as %40, / as %2F and ? as %3F")
	}
	config, err := pgx.ParseConfig(s.URL)
	if err != nil { // It quotes the URL, and does not always find the password to hide.
		return nil, errors.New("the URL is not valid: check its port, its % escapes, its parameters and the files that they name")
	}
	if config.RuntimeParams["sslaccept"] == "strict" || config.RuntimeParams["sslidentity"] != "" {
		return nil, errors.New("in the URL, write sslmode=verify-full for Prisma's sslaccept=strict, and sslcert and sslkey for its sslidentity")
	}
	maps.DeleteFunc(config.RuntimeParams, isClientsOwn)
	config.RuntimeParams["application_name"] = cmp.Or(config.RuntimeParams["application_name"], "sublet")
	config.RuntimeParams["client_encoding"] = "UTF8"
	config.DefaultQueryExecMode = pgx.QueryExecModeExec // A pooler may not keep prepared statements.
	// So that a host which does not answer leaves time for the next in the URL.
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, source.ReclaimAfter)
	return config, nil
}

type outbox struct {
	Spec

	applied []rowID   // Consume's: rows that are applied, and may not be deleted yet
	watcher *pgx.Conn // Backlog's

	logger    *slog.Logger
	unwatched error     // Backlog's: what checkChildren last found
	checkedAt time.Time // and when
}

func (o *outbox) Close() { hangUp(o.watcher) }

func (o *outbox) connect(ctx context.Context, notified func()) (*pgx.Conn, error) {
	config, err := o.parse()
	if err != nil {
		return nil, err
	}
	config.OnNotification = func(*pgconn.PgConn, *pgconn.Notification) { notified() }
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return pgx.ConnectConfig(ctx, config)
}

// hangUp also rolls back.
func hangUp(conn *pgx.Conn) {
	if conn != nil {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = conn.Close(ctx)
	}
}

// begin returns a batch that opens a transaction, whatever the role's defaults.
//
// The server ends it when its worker has been silent, or has not read, for
// ReclaimAfter. Its commit need not reach the disk: a lost one only repeats events.
// The table's size swings too fast for statistics, so the plan is held to the index.
// Row security is off, which makes a policy that could hide events an error.
func begin() *pgx.Batch {
	batch := &pgx.Batch{}
	batch.Queue("BEGIN ISOLATION LEVEL READ COMMITTED")
	batch.Queue(`SELECT set_config('idle_in_transaction_session_timeout', $1, true), set_config('tcp_user_timeout', $1, true),
		set_config('statement_timeout', $2, true), set_config('lock_timeout', '0', true), set_config('synchronous_commit', 'off', true),
		set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true), set_config('jit', 'off', true),
		set_config('row_security', 'off', true)`,
		source.ReclaimAfter.String(), (patience - time.Second).String())
	return batch
}

func send(ctx context.Context, conn *pgx.Conn, batch *pgx.Batch) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return conn.SendBatch(ctx, batch).Close()
}

func (o *outbox) explain(err error) error {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Code == outboxsql.UndefinedTable {
		return fmt.Errorf("the outbox %s does not exist: %s", o.Table.SQL(), outboxsql.Remedy(o.Table))
	}
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Routine == "check_enable_rls" {
		return fmt.Errorf("row security may hide events in the outbox %s: disable it there, or give the worker's role BYPASSRLS", o.Table.SQL())
	}
	return fmt.Errorf("the outbox %s: %w", o.Table.SQL(), err)
}

// ageSQL is the seconds since a time by the server's clock, within what a Duration holds.
func ageSQL(since string) string {
	return "least(greatest(extract(epoch FROM clock_timestamp()) - extract(epoch FROM " + since + "), 0), 1e9)::float8"
}

func seconds(n float64) time.Duration { return time.Duration(n * float64(time.Second)) }
