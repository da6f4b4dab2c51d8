// Package outbox writes an invalidation event in the caller's PostgreSQL
// transaction. The event exists if and only if the transaction commits, so no crash
// can leave a write without its invalidation. A worker with a `postgres` source
// applies it.
//
// The package knows nothing of Redis. `sublet outbox sql`, or [Table.SQL], gives the
// table's definition.
package outbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/sublet/sublet/internal/invalidation/event"
	"github.com/sublet/sublet/internal/invalidation/outboxsql"
)

// A Table names an outbox, as TABLE or SCHEMA.TABLE. Letter case counts. Each app
// needs its own.
type Table string

// Default is the table that [Write] and [WritePgx] use, as does a worker unless told otherwise.
const Default Table = outboxsql.DefaultTable

// A Tx is a transaction of database/sql: an [sql.Tx], or a type that wraps one.
type Tx interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	// Rollback is never called. It keeps an [sql.DB] from being passed by mistake.
	Rollback() error
}

// Write adds an event to the default table. data must encode as a JSON object, of at
// most 1 MiB. After an error, roll tx back: its writes would not be invalidated.
func Write(ctx context.Context, tx Tx, eventType string, data any) error {
	return Default.Write(ctx, tx, eventType, data)
}

// WritePgx is [Write] for pgx.
func WritePgx(ctx context.Context, tx pgx.Tx, eventType string, data any) error {
	return Default.WritePgx(ctx, tx, eventType, data)
}

// Write is [Write] for this table.
func (t Table) Write(ctx context.Context, tx Tx, eventType string, data any) error {
	return t.write(eventType, data, func(insert, text string) error {
		_, err := tx.ExecContext(ctx, insert, eventType, text)
		return err
	})
}

// WritePgx is [WritePgx] for this table.
func (t Table) WritePgx(ctx context.Context, tx pgx.Tx, eventType string, data any) error {
	return t.write(eventType, data, func(insert, text string) error {
		_, err := tx.Exec(ctx, insert, eventType, text)
		return err
	})
}

// SQL returns the statements that create the table, for a migration. They need
// PostgreSQL 14 or later, and may be run again.
func (t Table) SQL() (string, error) {
	name, err := outboxsql.ParseName(string(t))
	if err != nil {
		return "", fmt.Errorf("outbox: %w", err)
	}
	return outboxsql.Table(name), nil
}

func (t Table) write(eventType string, data any, exec func(insert, text string) error) error {
	name, err := outboxsql.ParseName(string(t))
	if err != nil {
		return fmt.Errorf("outbox: %w", err)
	}
	text, err := event.Encode(eventType, data)
	if err != nil {
		return fmt.Errorf("outbox: %w", err)
	}
	if !outboxsql.IsText(eventType) || !outboxsql.IsText(string(text)) {
		return errors.New("outbox: an event's type and data must be UTF-8 text, with no zero byte")
	}
	err = exec(fmt.Sprintf("INSERT INTO %s (version, type, data) VALUES (%d, $1, $2)", name.SQL(), outboxsql.Version), string(text))
	var refusal interface{ SQLState() string }
	switch {
	case err == nil:
		return nil
	case errors.As(err, &refusal) && refusal.SQLState() == outboxsql.UndefinedTable:
		return fmt.Errorf("outbox: %w; %s", err, outboxsql.Remedy(name))
	}
	return fmt.Errorf("outbox: write to %s: %w", name.SQL(), err)
}
