package cli

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/spf13/cobra"

	"github.com/sublet/sublet/internal/cli/term"
	"github.com/sublet/sublet/internal/ops/operator"
	"github.com/sublet/sublet/internal/telemetry/counter"
	"github.com/sublet/sublet/internal/telemetry/report"
	"github.com/sublet/sublet/internal/telemetry/stats"
	"github.com/sublet/sublet/internal/telemetry/units"
)

func topCommand(configPath *string) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "top",
		Short: "Watch the namespaces, those in trouble first",
		Long: "Watch the namespaces over all gateways, those in trouble first.\n" +
			"On a terminal it stays live: s changes the order, / searches, and q quits. When piped, or with --json or --once, it prints once.",
		Args: arity(0, 0),
	}
	search, asJSON := searchFlags(cmd, "trouble", 50), jsonFlag(cmd)
	once := cmd.Flags().Bool("once", false, "print once, even on a terminal")
	every := cmd.Flags().Duration("interval", time.Second, "the time between two screens")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *every < 100*time.Millisecond {
			return errors.New("--interval must be at least 100ms")
		}
		return withReports(cmd, *configPath, func(reports *report.Service, _ operator.Opener) error {
			top, err := fetchTop(cmd.Context(), reports, *search)
			if err != nil {
				return err
			}
			if *asJSON {
				return printJSON(cmd, top)
			}
			if !*once && term.IsTerminal(cmd.OutOrStdout()) {
				screen := term.Screen{Content: &top, Query: term.Query{Sort: search.Sort, Search: search.Text}, Sorts: stats.Sorts(), Interval: *every}
				screen.Fetch = func(ctx context.Context, q term.Query) (term.Content, error) {
					next, err := fetchTop(ctx, reports, stats.Search{Sort: q.Sort, Text: q.Search, Limit: search.Limit})
					return &next, err
				}
				return screen.Run(cmd.Context(), cmd.InOrStdin(), cmd.OutOrStdout())
			}
			p := term.NewPrinter(cmd.OutOrStdout())
			p.Lines(top.Summary())
			p.Blank()
			p.Lines(top.Table(math.MaxInt).Lines())
			return p.Flush()
		})
	}
	return cmd
}

// A topReport is one screen of top.
type topReport struct {
	report.List

	Total        report.Measures  `json:"total"`
	Backends     []report.Backend `json:"backends"`
	Invalidation []report.Source  `json:"invalidation"`
	Advice       []report.Advice  `json:"advice"`
}

func fetchTop(ctx context.Context, reports *report.Service, search stats.Search) (top topReport, err error) {
	if top.List, err = reports.List(ctx, search); err != nil {
		return top, err
	}
	if err := unanswered(reports, &top.Scope); err != nil {
		return top, err
	}
	overview, err := reports.Overview(ctx, false)
	if err != nil {
		return top, err
	}
	advised, err := reports.Advice(ctx)
	top.Total, top.Backends, top.Invalidation, top.Advice = overview.Total, overview.Backends, overview.Invalidation, advised.Advice
	return top, err
}

func (top *topReport) Summary() (lines []term.Line) {
	add := func(style term.Style, format string, args ...any) {
		lines = append(lines, term.Line{Style: style, Text: fmt.Sprintf(format, args...)})
	}
	add(scopeStyle(&top.Scope), "%s. %s, %s in trouble.", top.Scope.Text, units.Count(top.Matched, "namespace"), units.Number(top.Troubled))
	add(term.Plain, "%s ops/s, hit rate %s, p99 %s, %s, %s", formatRate(top.Total.Ops), formatShare(top.Total.HitRate), formatTime(top.Total.P99),
		formatMemory(&top.Total), units.Count(top.Total.Clients, "client"))
	if top.Scope.ConfigsDiffer {
		add(term.Yellow, "The gateways and workers run different configs: reload those that are behind.")
	}
	for _, p := range top.Scope.Processes {
		if p.ReloadError != "" {
			add(term.Red, "The last reload of pid %d on %s failed: %s", p.PID, units.Escape(p.Host), p.ReloadError)
		}
	}
	for _, b := range top.Backends {
		for _, fault := range b.Faults {
			add(term.Red, "%s", fault.Text)
		}
		if b.Exposure != "" {
			add(term.Red, "Backend %s is not protected: %s", b.Name, b.Exposure)
		}
	}
	for _, source := range top.Invalidation {
		if source.Trouble != "" {
			add(term.Red, "Invalidation of %s by %s: %s", source.App, source.Source, source.Trouble)
		}
	}
	for _, a := range top.Advice {
		add(term.Blue, "Advice for %s: %s", a.Login, a.Summary)
	}
	return lines
}

// Table leaves out the lesser columns on a screen that is too narrow for them.
func (top *topReport) Table(width int) *term.Table {
	const wide = 140
	align := "lrrrrrrrrrrl"
	if width < wide {
		align = "lrrrrr-----l"
	}
	table := term.NewTable(align, term.Bold, "NAMESPACE", "OPS/S", "TIME", "HITS", "P99", "MEMORY", "EVICT/S", "REFUSE/S", "FAIL/S", "LAG P99", "RECOVERY", "TROUBLE")
	for _, r := range top.Namespaces {
		trouble, style := worstTrouble(&r)
		table.Add(style, r.Login, formatRate(r.Ops), formatTimeShare(r.TimeShare), formatShare(r.HitRate), formatTime(r.P99), formatSize(r.Memory, units.Bytes),
			formatRate(r.PerSecond.Evictions()), formatRate(r.PerSecond[counter.Refusals]), formatRate(r.PerSecond[counter.Failures]),
			formatTime(r.InvalidationP99), formatRecovery(&r.Stampedes), trouble)
	}
	return table
}
