// Local runs the invoices example with a throwaway PostgreSQL and gateway, until Ctrl-C.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/sublet/sublet/test/harness/proctest"
)

const tour = `
The API is serving. Ctrl-C stops it, and deletes its data. In another terminal:

  api() { curl -H 'Authorization: Bearer acme-token' %s/invoices/1042 "$@"; }
  api    # again, and loaded_at stays the same
  api -X PUT -d '{"customer_id": 7, "cents": 500}'
  api
  psql '%s' -c "UPDATE customers SET name = 'Ada L.' WHERE tenant_id = 'acme'"
  api

`

func main() {
	listen := flag.String("listen", "127.0.0.1:8080", "the API's `address`")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := proctest.Run(ctx, func(t proctest.TB) {
		s := startStack(t, *listen)
		fmt.Printf(tour, s.apiURL, s.databaseURL)
		s.wait()
	})
	interrupted := ctx.Err() != nil
	stop()
	if err != nil && !interrupted {
		log.Fatal(err)
	}
}
