// Package rig is what every benchmark has: the flags, its servers, connections to them, and a table
// for the results. It knows no particular benchmark. A call that fails ends the rig, as it would a test.
package rig

import (
	"context"
	"fmt"
	"io"
	"os/exec"
	"regexp"
	"strings"
	"time"

	"github.com/sublet/sublet/bench/internal/table"
	"github.com/sublet/sublet/test/harness/binarytest"
	"github.com/sublet/sublet/test/harness/proctest"
	"github.com/sublet/sublet/test/harness/redistest"
)

// Options are the flags of the bench command, whose help explains them.
type Options struct {
	Sublet, Baseline, Redis, TargetRedis, Nutcracker, Predixy, Benchmark, NodeModules string

	Rounds         int
	Time, Expiries time.Duration

	Rows                             *regexp.Regexp
	Routes, Floods, JobNames         []string
	IdleClients, Jobs, Keys, Writers int
	Large                            bool
}

// A Rig owns the processes and connections of one measurement.
type Rig struct {
	proctest.TB
	Options

	Table table.Table
	// Progress hears of each round as it ends.
	Progress io.Writer
}

// Run calls measure with a rig of its own, whose processes end when it returns. A failure is reported under title.
func (r *Rig) Run(title string, measure func(*Rig)) {
	// Far more than it takes: only a server that hangs gets this far.
	ctx, cancel := context.WithTimeout(r.Context(), 10*time.Minute+time.Duration(r.Rounds)*(time.Minute+20*r.Time+time.Duration(r.Jobs)*10*time.Millisecond))
	defer cancel()
	if err := r.Try(ctx, measure); err != nil {
		r.Fatalf("%s: %v", title, err)
	}
}

// Try is Run with the caller's own context, and returns the failure.
func (r *Rig) Try(ctx context.Context, measure func(*Rig)) error {
	cleaned := make(chan struct{})
	defer close(cleaned)
	r.Cleanup(func() { <-cleaned }) // After Ctrl-C, the program must not exit first.
	inner := *r
	return proctest.Run(ctx, func(t proctest.TB) {
		inner.TB = t
		measure(&inner)
	})
}

// Must ends the rig if there is an error.
func (r *Rig) Must(err error) { proctest.Must(r, err) }

// Await polls until done reports true. It polls often, since some waits are what is measured.
func (r *Rig) Await(what string, done func() bool) {
	for deadline := time.Now().Add(patience); !done(); time.Sleep(2 * time.Millisecond) {
		r.Must(r.Context().Err())
		if time.Now().After(deadline) {
			r.Fatalf("still waiting for %s", what)
		}
	}
}

// StartRedis starts the server that -redis names, with args added to its command line.
func (r *Rig) StartRedis(args ...string) Endpoint { return r.StartServer(r.Redis, args...) }

// StartServer is StartRedis for any Redis or Valkey.
func (r *Rig) StartServer(program string, args ...string) Endpoint {
	server := redistest.Start(r, redistest.Flavor{Path: program}, args...)
	server.MustLast()
	return Endpoint{Addr: server.Addr}
}

// StartSublet runs a subcommand of the program that -sublet names.
func (r *Rig) StartSublet(subcommand, config string, env ...string) *binarytest.Daemon {
	daemon := binarytest.Start(r, r.Sublet, subcommand, config, env...)
	daemon.MustLast()
	return daemon
}

// LoadGenerator returns a run of redis-benchmark. The arguments are the words of a formatted line.
func (r *Rig) LoadGenerator(at Endpoint, format string, args ...any) *exec.Cmd {
	cmd := exec.Command(r.Benchmark, "-h", "127.0.0.1", "-p", proctest.Port(at.Addr))
	if at.User != "" {
		cmd.Args = append(cmd.Args, "--user", at.User, "-a", at.Password)
	}
	if at.CA != "" {
		cmd.Args = append(cmd.Args, "--tls", "--cacert", at.CA)
	}
	cmd.Args = append(cmd.Args, strings.Fields(fmt.Sprintf(format, args...))...)
	return cmd
}

// Turns returns the order in which n contenders run in a round. It rotates, so a machine that drifts favours nobody.
func Turns(round, n int) []int {
	turns := make([]int, n)
	for turn := range turns {
		turns[turn] = (round + turn) % n
	}
	return turns
}

// Version returns the first line that a program prints. It is also the check that the program is installed.
func (r *Rig) Version(program, arg string) string {
	out, err := exec.CommandContext(r.Context(), program, arg).CombinedOutput()
	if err != nil {
		r.Fatalf("%s: %v; make bench installs all that is needed", program, err)
	}
	version, _, _ := strings.Cut(string(out), "\n")
	return strings.TrimPrefix(version, "This is ")
}
