// Bench measures sublet. It starts every server itself, on loopback.
//
//	go run ./bench -scenarios forwarding,limits
//
// A ratio is the median of the rounds' own ratios, and the contenders take turns in each round, so a
// machine that drifts favours nobody. A missed target is reported, and is no failure; an error reply
// that the documentation does not promise is.
package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/sublet/sublet/bench/forwarding"
	"github.com/sublet/sublet/bench/internal/rig"
	"github.com/sublet/sublet/bench/internal/table"
	"github.com/sublet/sublet/bench/invalidation"
	"github.com/sublet/sublet/bench/jobs"
	"github.com/sublet/sublet/bench/limits"
	"github.com/sublet/sublet/bench/node"
	"github.com/sublet/sublet/test/harness/binarytest"
	"github.com/sublet/sublet/test/harness/proctest"
)

// A scenario is one benchmark. -scenarios takes its name, or that of its group.
type scenario struct {
	name, group string
	// rounds and time are the defaults of -rounds and -time, or zero if the scenario does not use them.
	rounds int
	time   time.Duration
	run    func(*rig.Rig)
}

func scenarios() []scenario {
	return []scenario{
		{"forwarding", "proxy", 6, 250 * time.Millisecond, forwarding.Compare},
		{"scripts", "proxy", 9, 0, forwarding.Scripts},
		{"idle", "proxy", 0, 20 * time.Second, forwarding.Idle},
		{"survival", "limits", 3, 0, limits.Survival},
		{"hitrate", "limits", 0, 3 * time.Second, limits.HitRate},
		{"usage", "limits", 0, 0, limits.Usage},
		{"ledger", "limits", 0, 0, limits.Ledger},
		{"ownkeys", "limits", 21, 0, limits.OwnKeys},
		{"overhead", "limits", 0, 3 * time.Second, limits.Overhead},
		{"neighbour", "limits", 3, 3 * time.Second, limits.Neighbour},
		{"slow", "limits", 3, time.Second, limits.SlowCommands},
		{"shared", "limits", 5, 3 * time.Second, limits.SharedConnection},
		{"invalidation", "invalidation", 5, 2 * time.Second, invalidation.Lag},
		{"library", "library", 3, 400 * time.Millisecond, library},
		{"node", "node", 3, time.Second, node.Compare},
		{"jobs", "jobs", 1, 0, jobs.Measure},
	}
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	o, chosen, err := parseFlags(os.Args[1:])
	if err == nil {
		err = proctest.Run(ctx, func(t proctest.TB) { run(t, o, chosen) })
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(t proctest.TB, o rig.Options, chosen []scenario) {
	if o.Sublet == "" {
		o.Sublet = binarytest.Build(t)
	}
	r := &rig.Rig{TB: t, Options: o, Table: table.New(os.Stdout), Progress: os.Stderr}
	fmt.Println(r.Version(o.Sublet, "version"))
	fmt.Println(r.Version(o.Redis, "--version"))
	fmt.Printf("%s/%s, %d CPUs\n", runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	for _, s := range chosen {
		r.Rounds = cmp.Or(o.Rounds, s.rounds)
		r.Time = cmp.Or(o.Time, s.time)
		title := s.name
		if s.rounds > 0 {
			title += fmt.Sprintf(" -rounds %d", r.Rounds)
		}
		if s.time > 0 {
			title += fmt.Sprintf(" -time %s", r.Time)
		}
		fmt.Printf("\n== %s\n", title)
		err := r.Try(r.Context(), s.run)
		r.Must(r.Table.Flush())
		if err != nil {
			t.Fatalf("%s: %v", s.name, err)
		}
	}
}

// library runs the program in bench/library, which is a module of its own.
func library(r *rig.Rig) {
	cmd := exec.Command(binarytest.BuildDir(r, "bench/library"), r.StartRedis().Addr, strconv.Itoa(r.Rounds), r.Expiries.String(), r.Time.String())
	r.Table.Heading("%s", strings.TrimSpace(proctest.Output(r, cmd)))
}
