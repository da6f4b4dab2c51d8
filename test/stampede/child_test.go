package stampede

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sublet/sublet"
	"github.com/sublet/sublet/test/harness/redistest"
)

const (
	childVariable = "SUBLET_STAMPEDE_CHILD"
	missLine      = "miss"
	readPause     = 50 * time.Millisecond
)

// A child is the test binary run as a process of readers. For each generation
// that it is sent, they all read until they see it, and it prints how many reads
// that took. It also prints a line for each miss that the library reports.
type child struct {
	Route         route
	URL, Database string
	TTL           time.Duration
}

func TestMain(m *testing.M) {
	settings := os.Getenv(childVariable)
	if settings == "" {
		os.Exit(m.Run())
	}
	var c child
	exitOn(json.Unmarshal([]byte(settings), &c))
	c.run(sublet.WithTenant(context.Background(), tenant))
}

func exitOn(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "a process of readers:", err)
		os.Exit(1)
	}
}

func (c child) run(ctx context.Context) {
	open := c.libraryReaders
	if c.Route == shielded {
		open = c.plainReaders
	}
	readers := open(ctx)
	for {
		var wanted int
		if _, err := fmt.Scanln(&wanted); err != nil {
			return
		}
		var reads atomic.Int64
		var running sync.WaitGroup
		for _, read := range readers {
			running.Go(func() {
				for ; ; time.Sleep(readPause) {
					generation, err := read()
					exitOn(err)
					reads.Add(1)
					if generation >= wanted {
						return
					}
				}
			})
		}
		running.Wait()
		fmt.Println(reads.Load())
	}
}

func (c child) libraryReaders(ctx context.Context) (readers []func() (int, error)) {
	client, err := sublet.Open(ctx, sublet.Config{URL: c.URL, App: app, Timeout: redistest.Patience, Observe: func(e sublet.Event) {
		if e.Kind == sublet.Miss {
			fmt.Println(missLine)
		}
	}})
	exitOn(err)
	cache, err := sublet.New(client, "invoice", sublet.Options[int, int]{
		TTL: c.TTL, LoadTimeout: redistest.Patience,
		Load: func(context.Context, int) (int, error) { return c.load() },
	})
	exitOn(err)
	for range readersPerProcess {
		readers = append(readers, func() (int, error) { return cache.Get(ctx, 1) })
	}
	return readers
}

func (c child) plainReaders(ctx context.Context) (readers []func() (int, error)) {
	client, err := newRedis(c.URL)
	exitOn(err)
	for range readersPerProcess {
		conn := client.Conn()
		exitOn(conn.Ping(ctx).Err())
		readers = append(readers, func() (int, error) { return getThenSet(ctx, conn, appKey(tenant, 1), c.TTL, c.load) })
	}
	return readers
}

func (c child) load() (generation int, err error) {
	response, err := http.Get(c.Database)
	if err != nil {
		return 0, err
	}
	err = json.NewDecoder(response.Body).Decode(&generation)
	return generation, errors.Join(err, response.Body.Close())
}
