// Library compares the cache library with plain GET/SET, go-redis/cache and
// rueidisaside. All have their default settings and the same string values. It is a
// module of its own, so that the rivals are no dependencies of sublet.
//
// `go run ./bench -scenarios library` starts a Redis, and runs it with that server's
// address and the values of -rounds, -expiries and -time. It empties the server.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"
	"time"

	"github.com/sublet/sublet/bench/internal/table"
	"github.com/sublet/sublet/internal/redis/client"
)

// A plan says where and how long to measure.
type plan struct {
	addr           string
	rounds         int
	expiries, hits time.Duration
}

func main() {
	if err := run(context.Background(), os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func parsePlan(args []string) (p plan, err error) {
	if len(args) != 4 {
		return p, errors.New("run `go run ./bench -scenarios library` at the root of the repository")
	}
	p.addr = args[0]
	p.rounds, _ = strconv.Atoi(args[1])
	p.expiries, _ = time.ParseDuration(args[2])
	p.hits, _ = time.ParseDuration(args[3])
	if p.rounds < 1 || p.hits <= 0 || p.expiries <= hotTTL+longestLoad {
		return p, fmt.Errorf("-rounds and -time must be positive, and -expiries over %v", hotTTL+longestLoad)
	}
	return p, nil
}

func run(ctx context.Context, args []string) error {
	p, err := parsePlan(args)
	if err != nil {
		return err
	}
	server, err := (&client.Endpoint{Network: "tcp", Address: p.addr}).Open(ctx, time.Minute)
	if err != nil {
		return err
	}
	defer server.Close()

	all, measured := contenders(), results{}
	for round := range p.rounds {
		for i := range all {
			c := all[(i+round*len(all)/p.rounds)%len(all)] // Each round starts with another.
			if err := measure(ctx, server, c, p, measured); err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
		}
	}
	return report(table.New(os.Stdout), p, all, measured)
}

func measure(ctx context.Context, server *client.Conn, c contender, p plan, into results) error {
	if _, err := server.Call("FLUSHALL"); err != nil {
		return err
	}
	var s sample
	var err error
	if !c.hitsOnly {
		if s, err = measureExpiries(ctx, p.addr, c, p.expiries); err != nil {
			return err
		}
	}
	s.hitRate, err = measureHits(ctx, p.addr, c, p.hits)
	into[c.name] = append(into[c.name], s)
	return err
}
