package main

import (
	"errors"
	"flag"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/sublet/sublet/bench/forwarding"
	"github.com/sublet/sublet/bench/internal/rig"
	"github.com/sublet/sublet/bench/jobs"
	"github.com/sublet/sublet/bench/limits"
	"github.com/sublet/sublet/test/harness/proctest"
)

func parseFlags(args []string) (o rig.Options, chosen []scenario, err error) {
	var names, known []string
	for _, s := range scenarios() {
		if !slices.Contains(known, s.group) {
			known = append(known, s.group)
		}
		if s.name != s.group {
			known = append(known, s.name)
		}
	}
	flags := flag.NewFlagSet("bench", flag.ExitOnError)
	listVar(flags, &names, "scenarios", known, "what to run; proxy and limits stand for those that follow them")
	pathVar(flags, &o.Sublet, "sublet", "the `program` to measure (default: built from this source)")
	pathVar(flags, &o.Baseline, "baseline", "forwarding: another sublet `program`, measured in the same rounds")
	flags.StringVar(&o.Redis, "redis", proctest.Find("redis-server", "valkey-server"), "the server's `program`")
	flags.StringVar(&o.TargetRedis, "target-redis", "", "jobs: the move's target server `program` (default: that of -redis)")
	flags.StringVar(&o.Nutcracker, "nutcracker", proctest.Find("nutcracker", "/usr/sbin/nutcracker"), "forwarding: twemproxy's `program`")
	pathVar(flags, &o.Predixy, "predixy", "forwarding: predixy's `program`, to measure that too")
	flags.StringVar(&o.Benchmark, "benchmark", proctest.Find("redis-benchmark", "valkey-benchmark"), "the load generator's `program`")
	flags.StringVar(&o.NodeModules, "node-modules", "test/frameworks/bullmq/node_modules", "scripts: the `folder` that holds BullMQ")
	flags.IntVar(&o.Rounds, "rounds", 0, "how often to measure each contender (default: the scenario's own)")
	flags.DurationVar(&o.Time, "time", 0, "about how long one turn takes; hitrate and overhead take five times as long (default: the scenario's own)")
	flags.DurationVar(&o.Expiries, "expiries", 2300*time.Millisecond, "library, node: how long to read the hot key in each round")
	o.Rows = regexp.MustCompile("")
	flags.TextVar(o.Rows, "rows", o.Rows, "forwarding: a `regexp` that chooses from "+strings.Join(forwarding.RowNames(), ","))
	listVar(flags, &o.Routes, "routes", forwarding.RouteNames(), "forwarding: what to measure beside sublet and any -baseline")
	listVar(flags, &o.Floods, "floods", limits.FloodNames(), "survival: the floods")
	flags.IntVar(&o.IdleClients, "idle-clients", forwarding.IdleTargetClients, "idle: how many connections")
	flags.IntVar(&o.Jobs, "jobs", 5_000, "scripts: BullMQ jobs in one turn; the one-call script runs ten times as often")
	listVar(flags, &o.JobNames, "job-names", jobs.Names(), "jobs: the rows")
	flags.IntVar(&o.Keys, "keys", 1_000_000, "jobs: the larger size, of which the smaller is a tenth; ownkeys: the neighbour has 2 and 10 times as many")
	flags.IntVar(&o.Writers, "writers", 8, "jobs: how many clients write during the move")
	flags.BoolVar(&o.Large, "large", false, "ledger: also 10 million keys and 100,000 tenants, which takes about 3 GB")
	_ = flags.Parse(args) // It exits on an error.

	switch {
	case flags.NArg() > 0:
		err = fmt.Errorf("unexpected argument %q: see -help", flags.Arg(0))
	case o.Rounds < 0 || min(o.IdleClients, o.Jobs, o.Keys, o.Writers) < 1:
		err = errors.New("-rounds, -idle-clients, -jobs, -keys and -writers must be positive")
	case !slices.ContainsFunc(forwarding.RowNames(), o.Rows.MatchString):
		err = fmt.Errorf("-rows matches none of %s", strings.Join(forwarding.RowNames(), ", "))
	case o.Time != 0 && o.Time < 100*time.Millisecond:
		err = errors.New("-time must be at least 100ms")
	}
	chosen = slices.DeleteFunc(scenarios(), func(s scenario) bool { return !slices.Contains(names, s.name) && !slices.Contains(names, s.group) })
	return o, chosen, err
}

// listVar defines a flag that takes some of the known names, and defaults to all.
func listVar(flags *flag.FlagSet, chosen *[]string, name string, known []string, usage string) {
	*chosen = known
	flags.Func(name, usage+": a `list` from "+strings.Join(known, ",")+" (default: all)", func(text string) error {
		*chosen = strings.Split(strings.ToLower(text), ",")
		for _, one := range *chosen {
			if !slices.Contains(known, one) {
				return fmt.Errorf("there is no %q: choose from %s", one, strings.Join(known, ", "))
			}
		}
		return nil
	})
}

// pathVar defines a flag for a program that will be run in another directory.
func pathVar(flags *flag.FlagSet, path *string, name, usage string) {
	flags.Func(name, usage, func(text string) (err error) {
		*path, err = filepath.Abs(proctest.Find(text))
		return err
	})
}
