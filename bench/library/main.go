// Library compares the cache library with plain GET/SET, go-redis/cache and
// rueidisaside, on one Redis that it starts. All have their default settings and
// the same string values. It is a module of its own, so that the rivals are no
// dependencies of sublet.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// A plan says how long to measure.
type plan struct {
	rounds         int
	expiries, hits time.Duration
}

func main() {
	var p plan
	flag.IntVar(&p.rounds, "rounds", 3, "how often to measure each contender")
	flag.DurationVar(&p.expiries, "expiries", 2300*time.Millisecond, "how long to read the hot key in each round")
	flag.DurationVar(&p.hits, "hits", 400*time.Millisecond, "how long to count hits in each round")
	flag.Parse()
	if err := run(p); err != nil {
		fmt.Fprintln(os.Stderr, "bench/library:", err)
		os.Exit(1)
	}
}

func run(p plan) error {
	if p.rounds < 1 || p.hits <= 0 || p.expiries <= hotTTL+longestLoad {
		return fmt.Errorf("-rounds and -hits must be positive, and -expiries over %v", hotTTL+longestLoad)
	}
	ctx, cancel := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer cancel()
	server, err := startRedis(ctx)
	if err != nil {
		return err
	}
	defer server.stop()

	all, measured := contenders(), results{}
	for round := range p.rounds {
		for i := range all {
			c := all[(i+round*len(all)/p.rounds)%len(all)] // Each round starts with another.
			if err := measure(ctx, server, c, p, measured); err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
		}
	}
	return report(os.Stdout, server.version, p, all, measured)
}

func measure(ctx context.Context, server *redisServer, c contender, p plan, into results) error {
	if err := server.client.FlushAll(ctx).Err(); err != nil {
		return err
	}
	var s sample
	var err error
	if !c.hitsOnly {
		if s, err = measureExpiries(ctx, server.addr, c, p.expiries); err != nil {
			return err
		}
	}
	s.hitRate, err = measureHits(ctx, server.addr, c, p.hits)
	into[c.name] = append(into[c.name], s)
	return err
}
