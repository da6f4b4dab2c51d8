package term

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/sublet/sublet/internal/telemetry/units"
)

// A Table aligns each column to its own side, which text/tabwriter cannot.
type Table struct {
	align  string
	widths []int
	rows   [][]string
	styles []Style
}

// NewTable returns a table with an l or an r in align for each column. It leaves out a column that has a -.
func NewTable(align string, style Style, headings ...string) *Table {
	t := &Table{align: align, widths: make([]int, len(align))}
	t.Add(style, headings...)
	return t
}

// Add adds a row, whose cells it escapes.
func (t *Table) Add(style Style, cells ...string) {
	for i := range cells {
		cells[i] = units.Escape(cells[i])
		t.widths[i] = max(t.widths[i], utf8.RuneCountInString(cells[i]))
	}
	t.rows = append(t.rows, cells)
	t.styles = append(t.styles, style)
}

// Lines returns the headings and the rows.
func (t *Table) Lines() []Line {
	lines := make([]Line, len(t.rows))
	for at, row := range t.rows {
		var text strings.Builder
		for i, cell := range row {
			switch t.align[i] {
			case 'l':
				fmt.Fprintf(&text, "%-*s  ", t.widths[i], cell)
			case 'r':
				fmt.Fprintf(&text, "%*s  ", t.widths[i], cell)
			}
		}
		lines[at] = Line{t.styles[at], strings.TrimRight(text.String(), " ")}
	}
	return lines
}
