// Command move takes an app from one Redis to another under writes through two
// gateways, and reports what its clients saw.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"sync"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/sublet/sublet/internal/telemetry/units"
)

const stallTarget = 250 * time.Millisecond

type options struct {
	sublet, from, to string
	keys, writers    int
}

func main() {
	var o options
	flag.StringVar(&o.sublet, "sublet", "bin/sublet", "the `program` to measure")
	flag.StringVar(&o.from, "from", "", "the source's server `program`, if not the one on PATH")
	flag.StringVar(&o.to, "to", "", "the target's server `program`, if not the one on PATH")
	flag.IntVar(&o.keys, "keys", 1_000_000, "how many keys to move")
	flag.IntVar(&o.writers, "writers", 8, "how many clients write meanwhile")
	flag.Parse()
	if err := run(o); err != nil {
		fmt.Fprintln(os.Stderr, "move:", err)
		os.Exit(1)
	}
}

func run(o options) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	r, err := newRig(ctx, o)
	defer r.close()
	if err != nil {
		return err
	}
	writers := make([]*writer, o.writers)
	for i := range writers {
		if writers[i], err = r.newWriter(i); err != nil {
			return err
		}
	}
	writing, enough := context.WithCancel(ctx)
	var running sync.WaitGroup
	for _, w := range writers {
		running.Go(func() { w.run(writing) })
	}
	move := exec.CommandContext(ctx, o.sublet, "move", app, "--to", "big", "--yes", "--json", "--config", r.config)
	move.Stderr = os.Stderr
	began := time.Now()
	said, err := move.Output()
	took := time.Since(began)
	time.Sleep(time.Second) // The gateways' first commands on the target count too.
	enough()
	running.Wait()
	var report struct {
		PauseMS float64 `json:"pause_ms"`
	}
	if err == nil {
		err = json.Unmarshal(said, &report)
	}
	if err != nil {
		return fmt.Errorf("sublet move: %w", err)
	}
	return judge(r, writers, took, report.PauseMS)
}

func judge(r *rig, writers []*writer, took time.Duration, pauseMS float64) error {
	var rounds int
	var stall time.Duration
	var failures []error
	for _, w := range writers {
		rounds, stall = rounds+w.rounds, max(stall, w.stall)
		if w.failure != nil {
			failures = append(failures, w.failure)
		}
	}
	size, err := r.count()
	if err != nil {
		return err
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "Moving %s\t%s\n", units.Count(r.keys, "key"), units.Elapsed(took))
	fmt.Fprintf(table, "Writes meanwhile\t%s a second\n", units.Number(int(float64(2*rounds)/(took+time.Second).Seconds())))
	fmt.Fprintf(table, "Failed commands\t%d\ttarget 0\n", len(failures))
	fmt.Fprintf(table, "Pause, as the mover timed it\t%.0f ms\n", pauseMS)
	fmt.Fprintf(table, "Longest wait of any client\t%d ms\ttarget under %d\n", stall.Milliseconds(), stallTarget.Milliseconds())
	if want := r.keys + len(writers); size != want {
		failures = append(failures, fmt.Errorf("the target has %d keys of %d", size, want))
	}
	return errors.Join(append(failures, table.Flush())...)
}
