package cli

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"strings"
)

const pageWidth = 100

// A page is text for a person, with colour if that is a terminal's and wanted.
type page struct {
	*bufio.Writer

	colours bool
}

// Select Graphic Rendition codes.
const (
	sgrBold   = "1"
	sgrFaint  = "2"
	sgrRed    = "1;31"
	sgrGreen  = "1;32"
	sgrYellow = "1;33"
	sgrBlue   = "1;34"
)

func newPage(out io.Writer) page {
	return page{bufio.NewWriter(out), takesEscapes(out) && os.Getenv("NO_COLOR") == ""}
}

// tint makes text safe to show, and then colours it.
func (p page) tint(code, text string) string {
	if !p.colours {
		return cell(text)
	}
	return "\x1b[" + code + "m" + cell(text) + "\x1b[0m"
}

// paragraph wraps text after a first indent, under which the other lines align.
func (p page) paragraph(indent, text string) {
	line, empty := indent, true
	for word := range strings.SplitSeq(cell(text), " ") {
		if !empty && len(line)+1+len(word) > pageWidth {
			fmt.Fprintln(p, line)
			line, empty = strings.Repeat(" ", len(indent)), true
		}
		if !empty {
			line += " "
		}
		line, empty = line+word, false
	}
	fmt.Fprintln(p, line)
}
