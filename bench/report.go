package main

import (
	"context"
	"fmt"
	"io"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/sublet/sublet/bench/internal/stat"
)

// describeSetup prints what is measured and where. It is also the check that every program is installed.
func describeSetup(ctx context.Context, w io.Writer, o options) error {
	for _, args := range [][]string{
		{o.sublet, "version"}, {o.redis, "--version"}, {o.nutcracker, "--version"}, {o.benchmark, "--version"},
	} {
		out, err := exec.CommandContext(ctx, args[0], args[1]).CombinedOutput()
		if err != nil {
			return fmt.Errorf("%s: %w; make bench builds and installs all that is needed", args[0], err)
		}
		version, _, _ := strings.Cut(string(out), "\n")
		fmt.Fprintln(w, strings.TrimPrefix(version, "This is "))
	}
	fmt.Fprintf(w, "%s/%s, %d CPUs; %d rounds of %s for each server\n", runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), o.rounds, o.duration)
	return nil
}

func (s scenario) format(figure float64) string {
	if s.timesLatency() {
		return fmt.Sprintf("p50 %.1f µs", figure)
	}
	return fmt.Sprintf("%.1fk/s", figure/1000)
}

func printRound(w io.Writer, r result, round int) {
	fmt.Fprintf(w, "%s, round %d:", r.workload, round+1)
	for _, via := range order(round) {
		fmt.Fprintf(w, "  %s %s", via, r.format(r.figures[via][round]))
	}
	fmt.Fprintln(w)
}

func printResults(w io.Writer, results []result) {
	if len(results) == 0 {
		return
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nAgainst twemproxy\tRedis\tsublet\tIts range\tTarget")
	for _, r := range results {
		ratios, bound := r.ratios(gateway), "at least"
		if r.timesLatency() {
			bound = "at most"
		}
		fmt.Fprintf(table, "%s\t%.2fx\t%.3fx\t%.2f-%.2f\t%s %.2fx: %s\n", r.workload, stat.Median(r.ratios(direct)),
			stat.Median(ratios), slices.Min(ratios), slices.Max(ratios), bound, r.target, stat.Verdict(r.meets(stat.Median(ratios))))
	}

	fmt.Fprintln(table, "\nMedians\tRedis\ttwemproxy\tsublet")
	for _, r := range results {
		fmt.Fprint(table, r.workload)
		for via := range routes {
			fmt.Fprint(table, "\t", r.format(stat.Median(r.figures[via])))
		}
		fmt.Fprintln(table)
	}

	fmt.Fprintln(table, "\nProxy CPU per request\ttwemproxy\tsublet")
	for _, r := range results {
		fmt.Fprintf(table, "%s\t%.2f µs\t%.2f µs\n", r.workload, r.cpu[twemproxy], r.cpu[gateway])
	}
	_ = table.Flush()
}

func printIdle(w io.Writer, f footprint) {
	fmt.Fprintf(w, "\nsublet's RSS: %.1f MiB with no clients, %.1f MiB with %d idle and logged in", f.before, f.after, f.clients)
	if f.clients == idleTargetClients {
		fmt.Fprintf(w, "; target under %d MiB: %s", idleTargetMiB, stat.Verdict(f.after < idleTargetMiB))
	}
	fmt.Fprintln(w)
}

func printScriptRound(w io.Writer, r scriptResult, round int) {
	fmt.Fprintf(w, "%s, round %d:  plain %.2f µs  wrapped %.2f µs\n", r.title, round+1, r.costs[direct][round].script, r.costs[gateway][round].script)
}

func printScripts(w io.Writer, results []scriptResult) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nRedis's time in a script\tPlain\tWrapped\tAdded\tRatio\tIts range\tTarget")
	for _, r := range results {
		added := stat.Median(r.each(func(plain, wrapped cost) float64 { return wrapped.script - plain.script }))
		ratios := r.each(func(plain, wrapped cost) float64 { return wrapped.script / plain.script })
		target := fmt.Sprintf("%.2fx: %s", r.maxRatio, stat.Verdict(stat.Median(ratios) <= r.maxRatio))
		if r.maxAdded > 0 {
			target = fmt.Sprintf("%+.0f µs: %s", r.maxAdded, stat.Verdict(added <= r.maxAdded))
		}
		fmt.Fprintf(table, "%s\t%.2f µs\t%.2f µs\t%+.2f µs\t%.3fx\t%.2f-%.2f\tat most %s\n", r.title,
			stat.Median(r.each(func(plain, _ cost) float64 { return plain.script })),
			stat.Median(r.each(func(_, wrapped cost) float64 { return wrapped.script })),
			added, stat.Median(ratios), slices.Min(ratios), slices.Max(ratios), target)
	}

	fmt.Fprintln(table, "\nRedis's whole CPU, with I/O\tPlain\tWrapped")
	for _, r := range results {
		fmt.Fprintf(table, "%s\t%.2f µs\t%.2f µs\n", r.title,
			stat.Median(r.each(func(plain, _ cost) float64 { return plain.process })),
			stat.Median(r.each(func(_, wrapped cost) float64 { return wrapped.process })))
	}
	_ = table.Flush()
}
