package demo

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sublet/sublet/internal/redis/client"
)

const (
	auth    = "demo.auth"
	search  = "demo.search"
	reports = "demo.reports"
	billing = "demo.billing"
	acme    = billing + ".acme"
	globex  = billing + ".globex"
)

// A Failure is one thing that goes wrong on a shared Redis.
type Failure struct {
	ID    string `json:"id"`
	Title string `json:"title"`
	Story string `json:"story"`
	// Measure is what is counted, out of Of. Fewer is better.
	Measure string `json:"measure"`
	Of      int    `json:"of"`

	run func(a *run, of int) int
}

// A Result is what a failure came to.
type Result struct {
	Failure

	Without int `json:"without"`
	With    int `json:"with"`
}

// Failures returns them all, in the order in which they are shown.
func Failures() []Failure {
	return []Failure{
		{"collision", "Key collision", "Two apps both write user:ID", "values overwritten by another app", 500, collision},
		{"cross-tenant-read", "Cross-tenant read", "One tenant scans for invoices", "invoices read by another tenant", 500, crossTenantRead},
		{"flush", "Flush", "A neighbour runs FLUSHALL", "sessions lost to a neighbour's FLUSHALL", 1000, flush},
		{"noisy-neighbour", "Noisy neighbour", "A neighbour writes 3 times maxmemory", "sessions evicted by a neighbour's flood", 1000, noisyNeighbour},
		{"stampede", "Stampede", "A crowd misses one key at once", "readers of a cold key query the database", 200, stampede},
		{"stale-fill", "Stale fill", "A row changes while it is being loaded", "loads that race a write cache the old row", 100, staleFill},
	}
}

// Compare runs a failure on each side, from an empty Redis.
func (s *Stage) Compare(ctx context.Context, f Failure) (r Result, err error) {
	run := func(where endpoints, count *int) error {
		return where.run(ctx, func(a *run) {
			empty(a)
			*count = f.run(a, f.Of)
		})
	}
	r.Failure = f
	err = run(s.without, &r.Without)
	if err != nil {
		return r, fmt.Errorf("%s, without sublet: %w", f.ID, err)
	}
	if err := run(s.with, &r.With); err != nil {
		return r, fmt.Errorf("%s, with sublet: %w", f.ID, err)
	}
	return r, nil
}

func empty(a *run) {
	for _, login := range []string{auth, search, reports, acme, globex} {
		a.connect(login).do("FLUSHALL")
	}
}

func collision(a *run, users int) int {
	first, second := a.connect(auth), a.connect(search)
	first.fill("user:", users, "a password hash")
	second.fill("user:", users, "recent searches")
	return first.changed("user:", users, "a password hash")
}

func crossTenantRead(a *run, invoices int) int {
	const private = "acme's figures"
	owner, other := a.connect(acme), a.connect(globex)
	owner.fill("invoice:acme-", invoices, private)
	other.fill("invoice:globex-", invoices, "globex's figures")
	read := map[string]bool{}
	var keys []string
	for scan := (client.Scan{Match: "invoice:*"}); !scan.Done() && a.ctx.Err() == nil; {
		if err := scan.Step(other.conn, 100, func(key []byte) { keys = append(keys, string(key)) }); err != nil {
			a.fail(err)
		}
	}
	for _, key := range keys {
		if other.do("GET", key).Text == private {
			read[key] = true
		}
	}
	return len(read)
}

func flush(a *run, sessions int) int {
	victim := a.connect(auth)
	victim.fill("session:", sessions, "logged in")
	a.connect(search).do("FLUSHALL")
	return victim.changed("session:", sessions, "logged in")
}

func noisyNeighbour(a *run, sessions int) int {
	const reportSize = 4 << 10
	victim, session := a.connect(auth), strings.Repeat("s", 1<<10)
	victim.fill("session:", sessions, session)
	a.connect(reports).fill("report:", 3*serverMemory/reportSize, strings.Repeat("r", reportSize))
	return victim.changed("session:", sessions, session)
}

// readThrough is the cache-aside code that most apps have.
func (c *connection) readThrough(key string, ttl time.Duration, load func() string) string {
	if cached := c.do("GET", key); !cached.Null {
		return cached.Text
	}
	value := load()
	c.do("SET", key, value, "PX", fmt.Sprint(ttl.Milliseconds()))
	return value
}

func stampede(a *run, readers int) int {
	const queryTime, row = 200 * time.Millisecond, "the invoice"
	var queries atomic.Int64
	var crowd sync.WaitGroup
	start := make(chan struct{})
	for range readers {
		c := a.connect(acme)
		crowd.Go(func() {
			<-start
			got := c.readThrough("invoice:hot", time.Minute, func() string {
				queries.Add(1)
				a.wait(queryTime)
				return row
			})
			if got != row {
				a.fail(fmt.Errorf("a reader got %q", got))
			}
		})
	}
	close(start)
	crowd.Wait()
	return int(queries.Load())
}

func staleFill(a *run, races int) (stale int) {
	reader, writer, later := a.connect(acme), a.connect(acme), a.connect(acme)
	for i := range races {
		key, row := fmt.Sprint("invoice:", i), "unpaid"
		reader.readThrough(key, time.Minute, func() string {
			loaded := row
			row = "paid" // The writer commits and invalidates before the reader can fill.
			writer.do("DEL", key)
			return loaded
		})
		if later.readThrough(key, time.Minute, func() string { return row }) != row {
			stale++
		}
	}
	return stale
}
