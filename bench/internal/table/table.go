// Package table prints the results of benchmarks in columns. It knows nothing of what they measure.
package table

import (
	"fmt"
	"io"
	"text/tabwriter"
)

// A Table collects rows, whose cells have tabs between them.
type Table struct{ w *tabwriter.Writer }

// New returns a table that Flush prints to out.
func New(out io.Writer) Table { return Table{tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)} }

// Heading adds a row after an empty line, from which the columns are measured anew.
func (t Table) Heading(format string, args ...any) {
	fmt.Fprintln(t.w)
	t.Row(format, args...)
}

// Row adds a row.
func (t Table) Row(format string, args ...any) { fmt.Fprintln(t.w, fmt.Sprintf(format, args...)) }

// Flush prints what has been added.
func (t Table) Flush() error { return t.w.Flush() }
