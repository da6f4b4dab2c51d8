// Invalidation measures how soon a worker deletes what an event outdates, and how fast it works off a backlog.
//
//	go run ./bench/invalidation -sublet bin/sublet
//
// It starts its own Redis, PostgreSQL, NATS and workers on loopback, and sees a worker only by what that does to Redis.
// A missed target is reported, and is no failure.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"text/tabwriter"
	"time"
)

type options struct {
	sublet, redis   string
	rounds, backlog int
	duration        time.Duration
}

func main() {
	redis, err := exec.LookPath("redis-server")
	if err != nil {
		redis = "valkey-server"
	}
	var o options
	flag.StringVar(&o.sublet, "sublet", "bin/sublet", "the worker's `binary`")
	flag.StringVar(&o.redis, "redis", redis, "the server's `binary`")
	flag.IntVar(&o.rounds, "rounds", 5, "rounds of each measurement")
	flag.IntVar(&o.backlog, "backlog", 200_000, "`events` in the backlog")
	flag.DurationVar(&o.duration, "time", 2*time.Second, "one turn of the lag's measurement")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err = run(ctx, o, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "invalidation:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options, out io.Writer) error {
	if flag.NArg() > 0 || o.rounds < 1 || o.backlog < 1 || o.duration < 100*time.Millisecond {
		return errors.New("it takes no arguments, -rounds and -backlog must be positive, and -time at least 100ms")
	}
	r := &rig{options: o}
	defer r.close()
	if err := r.start(ctx); err != nil {
		return fmt.Errorf("%w; make bench builds and installs all that is needed", err)
	}
	fmt.Fprintf(out, "%s/%s, %d CPUs; medians of %d interleaved rounds\n", runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), o.rounds)
	for _, measure := range []func(context.Context, io.Writer) error{r.lag, r.drain} {
		fmt.Fprintln(out)
		table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
		if err := errors.Join(measure(ctx, table), table.Flush()); err != nil {
			return err
		}
	}
	return nil
}
