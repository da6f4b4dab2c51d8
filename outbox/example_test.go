package outbox_test

import (
	"context"
	"fmt"
	"log"

	"github.com/jackc/pgx/v5"

	"github.com/sublet/sublet/outbox"
	"github.com/sublet/sublet/test/harness/pgtest"
	"github.com/sublet/sublet/test/harness/proctest"
)

func Example() {
	ctx := context.Background()
	db, stop := database(ctx)
	defer stop()

	// The update and its event commit together, or not at all.
	err := pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "UPDATE invoices SET paid = true WHERE id = $1", 1042); err != nil {
			return err
		}
		return outbox.WritePgx(ctx, tx, "invoice.updated", map[string]any{"tenantId": "acme", "invoiceId": 1042})
	})
	check(err)

	var eventType, data string
	check(db.QueryRow(ctx, "SELECT type, data FROM sublet_outbox").Scan(&eventType, &data))
	fmt.Println(eventType, data)
	// Output: invoice.updated {"invoiceId":1042,"tenantId":"acme"}
}

// database starts a throwaway PostgreSQL, and runs the app's migration.
func database(ctx context.Context) (db *pgx.Conn, stop func()) {
	scope := proctest.NewScope(ctx)
	var server *pgtest.Server
	check(scope.Do(func() { server = pgtest.Start(scope) }))
	db, err := pgx.Connect(ctx, server.URL)
	check(err)
	ddl, err := outbox.Default.SQL()
	check(err)
	_, err = db.Exec(ctx, ddl+"CREATE TABLE invoices (id bigint PRIMARY KEY, paid boolean)")
	check(err)
	return db, func() {
		_ = db.Close(ctx)
		check(scope.Close())
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
