// Limits measures how well the gateway keeps namespaces from harming each other, and what that costs.
//
//	go run ./bench/limits -sublet bin/sublet
//
// Every measurement starts its own Redis and gateways on loopback, and sees them only as a client or an operator
// would. A missed target is reported, and is no failure; an error that the documentation does not promise is.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"
)

const (
	kb = 1 << 10
	mb = 1 << 20
)

type options struct {
	sublet, redis, benchmark string
	scenarios, floods        []string
	rounds                   int
	duration                 time.Duration
	large                    bool
}

// A scenario writes one table, with tabs between its cells.
type scenario struct {
	name string
	run  func(ctx context.Context, o options, table io.Writer) error
}

func scenarios() []scenario {
	return []scenario{
		{"survival", survival}, {"hitrate", hitRate}, {"usage", usage}, {"ledger", ledger}, {"idle", idle}, {"latency", latency},
	}
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	o, err := parseOptions(os.Args[1:])
	if err == nil {
		err = run(ctx, o, os.Stdout)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "limits:", err)
		os.Exit(1)
	}
}

func parseOptions(args []string) (options, error) {
	var names, floodNames []string
	for _, s := range scenarios() {
		names = append(names, s.name)
	}
	for _, f := range floods() {
		floodNames = append(floodNames, f.name)
	}

	var o options
	flags := flag.NewFlagSet("limits", flag.ExitOnError)
	flags.StringVar(&o.sublet, "sublet", "bin/sublet", "the gateway's `binary`")
	flags.StringVar(&o.redis, "redis", installed("redis-server", "valkey-server"), "the server's `binary`")
	flags.StringVar(&o.benchmark, "benchmark", installed("redis-benchmark", "valkey-benchmark"), "the `binary` that floods in the latency scenario")
	flags.IntVar(&o.rounds, "rounds", 3, "rounds of survival and latency")
	flags.DurationVar(&o.duration, "time", 3*time.Second, "one turn of latency; hitrate and idle measure for five times as long")
	flags.BoolVar(&o.large, "large", false, "also build ledgers of 10 million keys and of 100,000 tenants, which takes about 3 GB")
	chosen := flags.String("scenarios", strings.Join(names, ","), "which scenarios to run")
	chosenFloods := flags.String("floods", strings.Join(floodNames, ","), "which floods the survival scenario runs")
	_ = flags.Parse(args) // It exits on an error.

	if flags.NArg() > 0 {
		return o, fmt.Errorf("unexpected argument %q: see -help", flags.Arg(0))
	}
	if o.rounds < 1 || o.duration < 100*time.Millisecond {
		return o, errors.New("-rounds must be positive, and -time at least 100ms")
	}
	o.scenarios, o.floods = strings.Split(*chosen, ","), strings.Split(*chosenFloods, ",")
	return o, errors.Join(among("-scenarios", o.scenarios, names), among("-floods", o.floods, floodNames))
}

func installed(program, otherwise string) string {
	path, _ := exec.LookPath(program)
	return cmp.Or(path, otherwise)
}

func among(flagName string, chosen, known []string) error {
	for _, name := range chosen {
		if !slices.Contains(known, name) {
			return fmt.Errorf("%s has no %q: choose from %s", flagName, name, strings.Join(known, ", "))
		}
	}
	return nil
}

func run(ctx context.Context, o options, out io.Writer) error {
	for _, args := range [][2]string{{o.sublet, "version"}, {o.redis, "--version"}} {
		version, err := exec.CommandContext(ctx, args[0], args[1]).Output()
		if err != nil {
			return fmt.Errorf("%s: %w; make bench builds and installs all that is needed", args[0], err)
		}
		fmt.Fprint(out, string(version))
	}
	fmt.Fprintf(out, "%s/%s, %d CPUs; %d rounds\n", runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), o.rounds)
	for _, s := range scenarios() {
		if !slices.Contains(o.scenarios, s.name) {
			continue
		}
		fmt.Fprintln(out)
		table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
		if err := errors.Join(s.run(ctx, o, table), table.Flush()); err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
	}
	return nil
}
