package forwarding

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sublet/sublet/bench/internal/stat"
	"github.com/sublet/sublet/bench/internal/table"
)

// A column gives a cell for each result, which is empty if its route did not run.
type column struct {
	title string
	cell  func(result) string
}

// printResults prints two Markdown tables: the throughput, and what a request costs.
func printResults(t table.Table, results []result) {
	work := column{"Work", func(r result) string { return r.title }}
	printMarkdown(t, results, []column{
		work,
		{"Row", func(r result) string { return "`" + r.name + "`" }},
		{"sublet", func(r result) string { return formatRate(stat.Median(r.figures(gateway, rate))) }},
		{"× Redis", func(r result) string { return r.multiple(direct, r.ofRedis) }},
		{"× twemproxy", func(r result) string { return r.multiple(twemproxy, r.ofTwemproxy) }},
		{"× predixy", func(r result) string { return r.multiple(predixy, 0) }},
		{"× alone", func(r result) string { return r.multiple(alone, ofAlone) }},
		{"× cache off", func(r result) string { return r.multiple(uncached, r.ofUncached) }},
		{"× baseline", func(r result) string { return r.multiple(baseline, 0) }},
	})

	cpu := func(title, via string, of func(sample) float64) column {
		return column{title, func(r result) string { return r.microseconds(via, of) }}
	}
	ofProxy := func(s sample) float64 { return s.proxyCPU }
	ofBackend := func(s sample) float64 { return s.backendCPU }
	printMarkdown(t, results, []column{
		{"For a request", work.cell},
		{"Backend commands", result.commands},
		cpu("sublet's CPU", gateway, ofProxy),
		cpu("The baseline's", baseline, ofProxy),
		cpu("twemproxy's", twemproxy, ofProxy),
		cpu("predixy's", predixy, ofProxy),
		cpu("Redis's, behind sublet", gateway, ofBackend),
		cpu("Redis's, directly", direct, ofBackend),
	})
}

// printMarkdown leaves out the columns that are empty.
func printMarkdown(t table.Table, results []result, columns []column) {
	columns = slices.DeleteFunc(columns, func(c column) bool {
		return !slices.ContainsFunc(results, func(r result) bool { return c.cell(r) != "" })
	})
	line := func(cell func(column) string) (text string) {
		for _, c := range columns {
			text += "| " + cell(c) + " "
		}
		return text + "|"
	}
	t.Heading("%s", line(func(c column) string { return c.title }))
	t.Row("%s|", strings.Repeat("|---", len(columns)))
	for _, r := range results {
		t.Row("%s", line(func(c column) string { return c.cell(r) }))
	}
}

func rate(s sample) float64 { return s.perSecond }

func formatRate(perSecond float64) string { return fmt.Sprintf("%.1fk/s", perSecond/1000) }

// figures returns one figure of a route for each round.
func (r result) figures(via string, of func(sample) float64) (all []float64) {
	for _, s := range r.samples[via] {
		all = append(all, of(s))
	}
	return all
}

// multiple gives the gateway's throughput as a multiple of another route's in the same round.
func (r result) multiple(via string, target float64) string {
	if r.samples[via] == nil {
		return ""
	}
	ratio := stat.Median(stat.Ratios(r.figures(gateway, rate), r.figures(via, rate)))
	return withTarget(ratio, target, ratio >= target)
}

func (r result) commands() string {
	n := stat.Median(r.figures(gateway, func(s sample) float64 { return s.backendCommands }))
	return withTarget(n, r.backendCommands, n <= r.backendCommands)
}

func (r result) microseconds(via string, of func(sample) float64) string {
	figures := r.figures(via, of)
	if figures == nil || slices.Max(figures) == 0 {
		return ""
	}
	return fmt.Sprintf("%.2f µs", stat.Median(figures))
}

// withTarget puts any target in brackets, and a figure that misses it in bold.
func withTarget(figure, target float64, met bool) string {
	switch {
	case target == 0:
		return fmt.Sprintf("%.2f", figure)
	case met:
		return fmt.Sprintf("%.2f (%g)", figure, target)
	}
	return fmt.Sprintf("**%.2f** (%g)", figure, target)
}
