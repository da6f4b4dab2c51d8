package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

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
		return observing(cmd, *configPath, func(views *report.Service, _ operator.Opener) error {
			s, err := takeSnapshot(cmd.Context(), views, *search)
			if err != nil {
				return err
			}
			if *asJSON {
				return printJSON(cmd, s)
			}
			if out, ok := cmd.OutOrStdout().(*os.File); ok && !*once && interactive(out) && term.IsTerminal(int(out.Fd())) {
				return (&screen{out: out, views: views, search: *search, snapshot: s}).run(cmd.Context(), *every)
			}
			p := newPage(cmd.OutOrStdout())
			s.summary().write(p)
			p.line("", "")
			p.grid(s.table(0))
			return p.Flush()
		})
	}
	return cmd
}

// A snapshot is one screen of top.
type snapshot struct {
	report.List

	Total        report.Measures  `json:"total"`
	Backends     []report.Backend `json:"backends"`
	Invalidation []report.Source  `json:"invalidation"`
	Advice       []report.Advice  `json:"advice"`
}

func takeSnapshot(ctx context.Context, views *report.Service, search stats.Search) (s snapshot, err error) {
	if s.List, err = views.List(ctx, search); err != nil {
		return s, err
	}
	if err := unanswered(views, &s.Scope); err != nil {
		return s, err
	}
	overview, err := views.Overview(ctx, false)
	if err != nil {
		return s, err
	}
	advised, err := views.Advice(ctx)
	s.Total, s.Backends, s.Invalidation, s.Advice = overview.Total, overview.Backends, overview.Invalidation, advised.Advice
	return s, err
}

// colouredLines are text that has yet to be fitted to a screen.
type colouredLines [][2]string

func (l *colouredLines) add(colour, format string, args ...any) {
	*l = append(*l, [2]string{colour, fmt.Sprintf(format, args...)})
}

func (l colouredLines) write(p page) {
	for _, line := range l {
		p.line(line[0], line[1])
	}
}

func (s *snapshot) summary() (lines colouredLines) {
	lines.add(scopeColour(&s.Scope), "%s. %s, %s in trouble.", s.Scope.Text, units.Count(s.Matched, "namespace"), units.Number(s.Troubled))
	lines.add("", "%s ops/s, hit rate %s, p99 %s, %s, %s", spellRate(s.Total.Ops), spellShare(s.Total.HitRate), spellTime(s.Total.P99),
		spellMemory(&s.Total), units.Count(s.Total.Clients, "client"))
	for _, b := range s.Backends {
		if b.Error != "" {
			lines.add(sgrRed, "%s", b.Error)
		}
		if b.Exposure != "" {
			lines.add(sgrRed, "Backend %s is not protected: %s", b.Name, b.Exposure)
		}
	}
	for _, source := range s.Invalidation {
		if source.Trouble != "" {
			lines.add(sgrRed, "Invalidation of %s by %s: %s", source.App, source.Source, source.Trouble)
		}
	}
	for _, a := range s.Advice {
		lines.add(sgrBlue, "Advice for %s: %s", a.Login, a.Summary)
	}
	return lines
}

// table leaves out the lesser columns on a screen of a width that is not 0, and is too small for them.
func (s *snapshot) table(width int) *grid {
	const wide = 132
	g := newGrid("lrrrrrrrrl", "NAMESPACE", "OPS/S", "HITS", "P99", "MEMORY", "EVICT/S", "REFUSE/S", "LAG", "RECOVERY", "TROUBLE")
	for _, r := range s.Namespaces {
		trouble, colour := worstTrouble(&r)
		g.add(colour, r.Login, spellRate(r.Ops), spellShare(r.HitRate), spellTime(r.P99), spellSize(r.Memory, units.Bytes),
			spellRate(r.PerSecond.Evictions()), spellRate(r.PerSecond[counter.Refusals]), spellTime(r.InvalidationLag), spellRecovery(&r.Stampedes), trouble)
	}
	if width > 0 && width < wide {
		g.align = "lrrrrl"
		for i, row := range g.rows {
			g.rows[i] = append(row[:5], row[len(row)-1])
		}
	}
	return g
}
