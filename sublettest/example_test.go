package sublettest_test

import (
	"context"
	"fmt"
	"time"

	"github.com/sublet/sublet"
	"github.com/sublet/sublet/sublettest"
)

func Example() {
	// In a test, sublettest.Open(t, events.Attach) gives the client in one line.
	var events sublettest.Recorder
	server, err := sublettest.StartServer()
	if err != nil {
		panic(err)
	}
	defer server.Close()
	config := server.Config()
	events.Attach(&config)
	client, err := sublet.Open(context.Background(), config)
	if err != nil {
		panic(err)
	}
	defer client.Close()

	squares, err := sublet.New(client, "square", sublet.Options[int, int]{
		TTL:  time.Hour,
		Load: func(_ context.Context, n int) (int, error) { return n * n, nil },
	})
	if err != nil {
		panic(err)
	}
	for _, tenant := range []string{"acme", "acme", "globex"} {
		if _, err := squares.Get(sublet.WithTenant(context.Background(), tenant), 7); err != nil {
			panic(err)
		}
	}
	fmt.Println("loads:", events.Count(sublet.Load))
	fmt.Println("hits of acme:", events.Count(sublet.Hit, "acme"))
	// Output:
	// loads: 2
	// hits of acme: 1
}
