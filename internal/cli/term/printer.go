// Package term writes for people: styled lines, tables, progress and a live screen. Users'
// text passes through it escaped, so that it cannot act on a terminal. It knows nothing of
// what it shows.
//
// Every command links this package, so its imports must do nothing at start-up. That rules
// out Lip Gloss, which runs `tmux info` when it is loaded, and Bubble Tea before version 2,
// which queries the terminal.
package term

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"

	"golang.org/x/term"

	"github.com/sublet/sublet/internal/telemetry/units"
)

const paragraphWidth = 100

// A Style is the parameters of a Select Graphic Rendition sequence.
type Style string

// The styles. The colours are bold.
const (
	Plain  Style = ""
	Bold   Style = "1"
	Faint  Style = "2"
	Red    Style = "1;31"
	Green  Style = "1;32"
	Yellow Style = "1;33"
	Blue   Style = "1;34"
)

// A Line is text that has yet to be escaped and styled.
type Line struct {
	Style Style
	Text  string
}

// IsTerminal reports whether a stream is a terminal.
func IsTerminal(stream any) bool {
	f, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// takesEscapes reports whether a stream is a terminal that can colour and redraw.
// Windows's old console would print the codes.
func takesEscapes(stream any) bool {
	return IsTerminal(stream) && os.Getenv("TERM") != "dumb" && (runtime.GOOS != "windows" || os.Getenv("WT_SESSION") != "")
}

// A Printer buffers text for a person, with styles if that is a terminal's and wanted.
type Printer struct {
	*bufio.Writer

	styles bool
}

// NewPrinter returns a printer to out.
func NewPrinter(out io.Writer) Printer {
	return Printer{bufio.NewWriter(out), takesEscapes(out) && os.Getenv("NO_COLOR") == ""}
}

// Styled escapes text, and then styles it.
func (p Printer) Styled(style Style, text string) string {
	if !p.styles || style == Plain {
		return units.Escape(text)
	}
	return "\x1b[" + string(style) + "m" + units.Escape(text) + "\x1b[0m"
}

// Line prints one line.
func (p Printer) Line(style Style, text string) { fmt.Fprintln(p, p.Styled(style, text)) }

// Blank prints an empty line.
func (p Printer) Blank() { fmt.Fprintln(p) }

// Lines prints each of lines.
func (p Printer) Lines(lines []Line) {
	for _, line := range lines {
		p.Line(line.Style, line.Text)
	}
}

// Paragraph wraps text after a first indent, under which the other lines align.
func (p Printer) Paragraph(indent, text string) {
	words := strings.Split(units.Escape(text), " ")
	line := indent + words[0]
	for _, word := range words[1:] {
		if len(line)+1+len(word) > paragraphWidth {
			fmt.Fprintln(p, line)
			line = strings.Repeat(" ", len(indent)) + word
		} else {
			line += " " + word
		}
	}
	fmt.Fprintln(p, line)
}
