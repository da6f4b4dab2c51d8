// Invoices is a multi-tenant HTTP API that reads through a sublet cache, and
// invalidates it through the outbox. It takes DATABASE_URL, REDIS_URL and LISTEN from
// the environment; `make example` provides them.
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sublet/sublet"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	defer pool.Close()
	db := store{pool}

	client, err := sublet.Open(ctx, sublet.Config{URL: os.Getenv("REDIS_URL")})
	if err != nil {
		return err
	}
	defer client.Close()
	invoices, err := sublet.New(client, "invoice", sublet.Options[int64, invoice]{
		TTL:         time.Hour,
		NotFoundTTL: time.Hour, // Creating an invoice invalidates this too.
		Load:        db.load,
		Tags: func(_ int64, v invoice) []string {
			return []string{"customer:" + strconv.FormatInt(v.CustomerID, 10)}
		},
	})
	if err != nil {
		return err
	}

	ln, err := net.Listen("tcp", cmp.Or(os.Getenv("LISTEN"), "127.0.0.1:8080"))
	if err != nil {
		return err
	}
	fmt.Printf("http://%s\n", ln.Addr())
	server := &http.Server{Handler: api{db, invoices}.handler(), ReadTimeout: 10 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(ln) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		return server.Shutdown(context.Background())
	}
}
