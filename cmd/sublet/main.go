// Sublet is a gateway that gives each app and tenant what behaves as a private
// Redis on one shared instance.
package main

import (
	"context"
	"os"

	"github.com/sublet/sublet/internal/cli"
)

func main() {
	os.Exit(cli.Main(context.Background(), os.Args[1:], os.Stdout, os.Stderr))
}
