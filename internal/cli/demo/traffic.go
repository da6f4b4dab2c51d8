package demo

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"github.com/sublet/sublet/internal/retry"
)

// A Role is one login's part in the live traffic.
type Role struct {
	Login string `json:"login"`
	Story string `json:"story"`

	clients int
	pause   time.Duration // between one client's steps
	step    func(c *connection)
}

// Roles returns the live traffic: some hundreds of commands a second, with troubles
// for the dashboard to find.
func Roles() []Role {
	const ms = time.Millisecond
	return []Role{
		{auth, "Healthy: reads sessions", 2, 15 * ms, func(c *connection) { c.lookUp("session:", popular(500), 200) }},
		{acme, "Healthy, with one hot key", 2, 10 * ms, func(c *connection) { c.lookUp("invoice:", popular(300)*rand.IntN(2), 600) }},
		{globex, "Healthy, with one big key", 1, 20 * ms, browseAndExport},
		{billing + ".initech", "Broken: has the time in its keys, and never hits", 1, 25 * ms, func(c *connection) { c.lookUp("quote:", int(time.Now().UnixMicro()), 200) }},
		{billing + ".hooli", "Outgrown its 256 KiB, and evicts its own keys", 1, 15 * ms, func(c *connection) { c.lookUp("statement:", rand.IntN(400), 2000) }},
		{billing + ".umbrella", "Flushes every 45 s, and starts cold", 8, 30 * ms, func(c *connection) { c.lookUp("invoice:", rand.IntN(300), 400) }},
		{billing + ".umbrella", "", 1, 45 * time.Second, func(c *connection) { c.do("FLUSHALL") }},
		{billing, "Publishes the events that invalidate invoices", 1, 200 * ms, func(c *connection) {
			c.do("XADD", "events", "*", "type", "invoice.updated", "data", fmt.Sprintf(`{"tenant": "acme", "id": %d}`, 1+popular(300)))
		}},
	}
}

// popular returns a number below n, most often a small one.
func popular(n int) int { return int(float64(n) * rand.Float64() * rand.Float64() * rand.Float64()) }

func (c *connection) lookUp(stem string, id, size int) {
	c.readThrough(fmt.Sprint(stem, id), 2*time.Minute, func() string {
		c.wait(20 * time.Millisecond)
		return strings.Repeat("x", size)
	})
}

func browseAndExport(c *connection) {
	if rand.IntN(100) == 0 {
		c.lookUp("export:", 1, 1<<20)
	}
	c.lookUp("customer:", popular(200), 300)
}

// Live plays the roles through the gateway until ctx ends.
func (s *Stage) Live(ctx context.Context) error {
	if err := s.with.run(ctx, empty); err != nil && ctx.Err() == nil {
		return err
	}
	var cast sync.WaitGroup
	for _, role := range Roles() {
		for range role.clients {
			cast.Go(func() { s.runClient(ctx, role) })
		}
	}
	cast.Wait()
	return nil
}

// runClient connects again after an error, as an app would: the user is welcome to
// tamper with the gateway meanwhile.
func (s *Stage) runClient(ctx context.Context, role Role) {
	retry.Loop(ctx, func() time.Duration {
		_ = s.with.run(ctx, func(a *run) {
			for c := a.connect(role.Login); a.wait(role.pause); {
				role.step(c)
			}
		})
		return time.Second
	})
}
