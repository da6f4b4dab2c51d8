package main

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sublet/sublet"
	"github.com/sublet/sublet/outbox"
)

type invoice struct {
	ID         int64     `json:"id"`
	CustomerID int64     `json:"customer_id"`
	Customer   string    `json:"customer"`
	Cents      int64     `json:"cents"`
	LoadedAt   time.Time `json:"loaded_at"` // stays the same while the cache answers
}

var errNoCustomer = errors.New("no such customer")

// A store is the database, as the context's tenant may see it.
type store struct{ pool *pgxpool.Pool }

func (s store) load(ctx context.Context, id int64) (v invoice, err error) {
	err = s.pool.QueryRow(ctx, `
		SELECT i.id, c.id, c.name, i.cents, now()
		FROM invoices i JOIN customers c ON (c.tenant_id, c.id) = (i.tenant_id, i.customer_id)
		WHERE i.tenant_id = $1 AND i.id = $2`, sublet.Tenant(ctx), id,
	).Scan(&v.ID, &v.CustomerID, &v.Customer, &v.Cents, &v.LoadedAt)
	if errors.Is(err, pgx.ErrNoRows) {
		return v, sublet.ErrNotFound
	}
	return v, err
}

func (s store) save(ctx context.Context, id, customerID, cents int64) error {
	err := s.change(ctx, "invoice.updated", id, `
		INSERT INTO invoices (tenant_id, id, customer_id, cents) VALUES ($1, $2, $3, $4)
		ON CONFLICT (tenant_id, id) DO UPDATE SET customer_id = $3, cents = $4`,
		sublet.Tenant(ctx), id, customerID, cents)
	const foreignKeyViolation = "23503"
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Code == foreignKeyViolation {
		return errNoCustomer
	}
	return err
}

func (s store) remove(ctx context.Context, id int64) error {
	return s.change(ctx, "invoice.deleted", id, "DELETE FROM invoices WHERE tenant_id = $1 AND id = $2", sublet.Tenant(ctx), id)
}

// change commits a write and its event together. It never talks to Redis.
func (s store) change(ctx context.Context, eventType string, id int64, sql string, args ...any) error {
	return pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		result, err := tx.Exec(ctx, sql, args...)
		if err != nil {
			return err
		}
		if result.RowsAffected() == 0 {
			return sublet.ErrNotFound
		}
		return outbox.WritePgx(ctx, tx, eventType, map[string]any{"tenantId": sublet.Tenant(ctx), "invoiceId": id})
	})
}
