package forwarding

import (
	"fmt"
	"slices"

	"github.com/sublet/sublet/bench/internal/stat"
	"github.com/sublet/sublet/bench/internal/table"
)

func printResults(t table.Table, results []result) {
	t.Heading("Against twemproxy\tRedis\tsublet\tIts range\tTarget")
	for _, r := range results {
		ratios, bound := r.ratios(gateway, twemproxy), "at least"
		if r.timesLatency() {
			bound = "at most"
		}
		t.Row("%s\t%.2fx\t%.3fx\t%.2f-%.2f\t%s %.2fx: %s", r.workload, stat.Median(r.ratios(direct, twemproxy)),
			stat.Median(ratios), slices.Min(ratios), slices.Max(ratios), bound, r.target, stat.Verdict(r.meets(stat.Median(ratios))))
	}

	routes := results[0].routes
	if len(routes) > baseline {
		t.Heading("Against the baseline\tOf\tsublet\tIts range\tCPU per request")
		for _, r := range results {
			ratios, figure := r.ratios(gateway, baseline), "throughput"
			if r.timesLatency() {
				figure = "latency"
			}
			t.Row("%s\t%s\t%.3fx\t%.2f-%.2f\t%.3fx", r.workload, figure, stat.Median(ratios), slices.Min(ratios), slices.Max(ratios), r.cpu[gateway]/r.cpu[baseline])
		}
	}

	// cells has one cell for each route from the first on.
	cells := func(first int, cell func(via int) string) (row string) {
		for via := first; via < len(routes); via++ {
			row += "\t" + cell(via)
		}
		return row
	}
	name := func(via int) string { return routes[via].name }
	t.Heading("Medians%s", cells(direct, name))
	for _, r := range results {
		t.Row("%s%s", r.workload, cells(direct, func(via int) string { return r.format(stat.Median(r.figures[via])) }))
	}
	t.Heading("Proxy CPU per request%s", cells(twemproxy, name))
	for _, r := range results {
		t.Row("%s%s", r.workload, cells(twemproxy, func(via int) string { return fmt.Sprintf("%.2f µs", r.cpu[via]) }))
	}
}
