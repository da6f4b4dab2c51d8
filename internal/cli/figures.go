package cli

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/sublet/sublet/internal/ops/operator"
	"github.com/sublet/sublet/internal/server"
	"github.com/sublet/sublet/internal/server/config"
	"github.com/sublet/sublet/internal/telemetry/report"
	"github.com/sublet/sublet/internal/telemetry/stats"
	"github.com/sublet/sublet/internal/telemetry/units"
)

// nothing stands for a figure that there was nothing to measure for.
const nothing = "-"

// observing runs a job that asks the running gateways and workers for their figures.
func observing(cmd *cobra.Command, configPath string, job func(*report.Service, operator.Opener) error) error {
	cfg, err := config.Load(configPath)
	if err != nil {
		return err
	}
	attached, err := server.Attach(cmd.Context(), cfg)
	if err != nil {
		return err
	}
	defer attached.Detach()
	views := attached.Observe(cmd.Context())
	defer views.Close()
	return job(views, attached.Open)
}

// unanswered says why no process answered, if none did.
func unanswered(views *report.Service, scope *report.Scope) error {
	if scope.Gateways+scope.Workers > 0 {
		return nil
	}
	for _, backend := range views.Backends() {
		if backend.Error != "" {
			return errors.New(backend.Error)
		}
	}
	return errors.New("no gateway answered: start `sublet serve`, and allow pub/sub on sublet:* for its backend user")
}

// searchFlags adds the flags that choose namespaces.
func searchFlags(cmd *cobra.Command, sort string, limit int) *stats.Search {
	s := new(stats.Search)
	cmd.Flags().StringVar(&s.Sort, "sort", sort, "put first by `order`: "+strings.Join(stats.Sorts(), ", "))
	cmd.Flags().IntVarP(&s.Limit, "limit", "n", limit, fmt.Sprintf("show at most this many namespaces, up to %d", report.MaxRows))
	cmd.Flags().StringVar(&s.Text, "match", "", "show only logins that hold this `text`")
	_ = cmd.RegisterFlagCompletionFunc("sort", cobra.FixedCompletions(stats.Sorts(), cobra.ShellCompDirectiveNoFileComp))
	return s
}

func spellRate(perSecond float64) string {
	switch {
	case perSecond == 0:
		return "0"
	case perSecond < 0.1:
		return "<0.1"
	case perSecond < 9.95:
		return fmt.Sprintf("%.1f", perSecond)
	}
	return units.Number(int64(perSecond + 0.5))
}

func spellShare(share *float64) string {
	if share == nil {
		return nothing
	}
	return units.Percent(int64(*share*1e4), 1e4)
}

func spellTime(seconds *float64) string {
	if seconds == nil {
		return nothing
	}
	return units.Duration(*seconds)
}

// spellSize spells memory or keys, which may not have been counted yet.
func spellSize(n *int64, spell func(int64) string) string {
	if n == nil {
		return "?"
	}
	return spell(*n)
}

func spellMemory(m *report.Measures) string {
	if m.Memory == nil {
		return "memory not counted yet"
	}
	return units.Bytes(*m.Memory) + " in " + units.Count(*m.Keys, "key")
}

func spellLimit(r *report.Row) string {
	if r.MemoryLimit == 0 {
		return nothing
	}
	return units.Bytes(r.MemoryLimit)
}

func spellRecovery(s *stats.Stampedes) string {
	switch {
	case s.Ongoing > 0:
		return "now"
	case s.Last == nil:
		return nothing
	case !s.Last.Recovered:
		return "never"
	}
	return units.Duration(s.Last.Seconds)
}

// worstTrouble returns a row's first trouble, and the colour of the row.
func worstTrouble(r *report.Row) (text, colour string) {
	if len(r.Troubles) == 0 {
		return "", ""
	}
	text, colour = r.Troubles[0].Text, sgrYellow
	if r.Troubles[0].Critical {
		colour = sgrRed
	}
	if len(r.Troubles) > 1 {
		text += fmt.Sprintf(" (+%d)", len(r.Troubles)-1)
	}
	return text, colour
}

// A grid is a table. Each cell is made safe to show.
type grid struct {
	align   string // l or r for each column
	rows    [][]string
	colours []string
}

func newGrid(align string, headings ...string) *grid {
	g := &grid{align: align}
	g.add(sgrBold, headings...)
	return g
}

func (g *grid) add(colour string, cells ...string) {
	for i := range cells {
		cells[i] = cell(cells[i])
	}
	g.rows, g.colours = append(g.rows, cells), append(g.colours, colour)
}

// lines returns the rows with their columns aligned, and without colour.
func (g *grid) lines() []string {
	widths := make([]int, len(g.align))
	for _, row := range g.rows {
		for i, text := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(text))
		}
	}
	lines := make([]string, len(g.rows))
	for at, row := range g.rows {
		for i, text := range row {
			if g.align[i] == 'l' {
				lines[at] += fmt.Sprintf("%-*s  ", widths[i], text)
			} else {
				lines[at] += fmt.Sprintf("%*s  ", widths[i], text)
			}
		}
		lines[at] = strings.TrimRight(lines[at], " ")
	}
	return lines
}

func (p page) line(colour, text string) {
	if colour == "" {
		fmt.Fprintln(p, cell(text))
	} else {
		fmt.Fprintln(p, p.tint(colour, text))
	}
}

func (p page) grid(g *grid) {
	for i, line := range g.lines() {
		p.line(g.colours[i], line)
	}
}

func scopeColour(scope *report.Scope) string {
	if scope.Complete {
		return sgrFaint
	}
	return sgrYellow
}
