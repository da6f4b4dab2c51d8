// Bench compares the gateway with twemproxy and with Redis itself.
//
//	go run ./bench -sublet bin/sublet
//
// It starts all three on loopback, each with its default settings. The gateway's clients log in, and their keys
// are prefixed and counted; twemproxy and Redis ask for no login. Every round measures each of the three once, in
// an order that rotates, and a ratio is the median of the rounds' own ratios, so a machine that drifts favours
// nobody. A missed target is reported, and is no failure; an error reply is.
//
// The scenario "scripts" measures Redis and not the proxies: what a script costs it when sent directly, and when
// wrapped by the gateway. The two take turns in each round.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"
)

// The scenarios that are not workloads.
const (
	idleScenario    = "idle"
	scriptsScenario = "scripts"
)

type options struct {
	programs
	rounds      int
	duration    time.Duration
	scenarios   []string
	commands    []string
	idleClients int
	jobs        int
	nodeModules string
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	opts, err := parseOptions(os.Args[1:])
	if err == nil {
		err = run(ctx, opts, os.Stdout, os.Stderr)
	}
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func parseOptions(args []string) (options, error) {
	var names []string
	for _, s := range scenarios() {
		names = append(names, s.name)
	}
	names = append(names, scriptsScenario, clusterScenario, idleScenario)

	var o options
	flags := flag.NewFlagSet("bench", flag.ExitOnError)
	flags.StringVar(&o.sublet, "sublet", "bin/sublet", "the gateway's `binary`")
	flags.StringVar(&o.redis, "redis", installed("redis-server", "valkey-server"), "the server's `binary`")
	flags.StringVar(&o.nutcracker, "nutcracker", installed("nutcracker", "/usr/sbin/nutcracker"), "twemproxy's `binary`")
	flags.StringVar(&o.benchmark, "benchmark", installed("redis-benchmark", "valkey-benchmark"), "the load generator's `binary`")
	flags.IntVar(&o.rounds, "rounds", 9, "rounds of each workload; a multiple of 3 gives every server every turn equally often")
	flags.DurationVar(&o.duration, "time", 750*time.Millisecond, "about how long one server is measured in one round")
	flags.IntVar(&o.idleClients, "idle-clients", idleTargetClients, "connections in the idle scenario")
	flags.IntVar(&o.jobs, "jobs", 5_000, "BullMQ jobs in one turn of the scripts scenario; the one-call script runs ten times as often")
	flags.StringVar(&o.nodeModules, "node-modules", "test/frameworks/bullmq/node_modules", "the `folder` that holds BullMQ")
	chosen := flags.String("scenarios", strings.Join(names, ","), "which scenarios to run")
	commands := flags.String("commands", "set,get", "which commands to measure")
	_ = flags.Parse(args) // It exits on an error.

	if flags.NArg() > 0 {
		return o, fmt.Errorf("unexpected argument %q: see -help", flags.Arg(0))
	}
	if o.rounds < 1 || o.duration <= 0 || o.idleClients < 1 || o.jobs < 1 {
		return o, errors.New("-rounds, -time, -idle-clients and -jobs must be positive")
	}
	o.scenarios, o.commands = strings.Split(*chosen, ","), strings.Split(strings.ToLower(*commands), ",")
	return o, errors.Join(among("-scenarios", o.scenarios, names), among("-commands", o.commands, []string{"set", "get"}))
}

func among(flagName string, chosen, known []string) error {
	for _, name := range chosen {
		if !slices.Contains(known, name) {
			return fmt.Errorf("%s has no %q: choose from %s", flagName, name, strings.Join(known, ", "))
		}
	}
	return nil
}

// run writes each round to progress as it ends, and the results to out.
func run(ctx context.Context, o options, out, progress io.Writer) error {
	if err := describeSetup(ctx, out, o); err != nil {
		return err
	}
	var results []result
	for _, s := range scenarios() {
		if !slices.Contains(o.scenarios, s.name) {
			continue
		}
		for _, command := range o.commands {
			w := workload{scenario: s, command: command}
			r, err := compare(ctx, o, w, progress)
			if err != nil {
				return fmt.Errorf("%s: %w", w, err)
			}
			results = append(results, r)
		}
	}
	printResults(out, results)
	if slices.Contains(o.scenarios, scriptsScenario) {
		var costs []scriptResult
		for _, load := range scriptLoads(o) {
			r, err := compareScript(ctx, o, load, progress)
			if err != nil {
				return fmt.Errorf("%s: %w", load.title, err)
			}
			costs = append(costs, r)
		}
		printScripts(out, costs)
	}
	if slices.Contains(o.scenarios, clusterScenario) {
		if err := compareCluster(ctx, o, out); err != nil {
			return fmt.Errorf("%s: %w", clusterScenario, err)
		}
	}
	if slices.Contains(o.scenarios, idleScenario) {
		m, err := measureIdle(ctx, o.programs, o.idleClients)
		if err != nil {
			return fmt.Errorf("%s: %w", idleScenario, err)
		}
		printIdle(out, m)
	}
	return nil
}
