package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/spf13/cobra"
)

// inertJSON encodes a value that holds users' names. JSON itself lets some
// characters through that a terminal acts on, so those are escaped too.
func inertJSON(v any, indent string) ([]byte, error) {
	var plain bytes.Buffer
	encoder := json.NewEncoder(&plain)
	encoder.SetIndent("", indent)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(v); err != nil {
		return nil, err
	}
	text := make([]byte, 0, plain.Len())
	for _, r := range string(bytes.TrimSpace(plain.Bytes())) {
		if r == '\n' || strconv.IsGraphic(r) {
			text = utf8.AppendRune(text, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			text = fmt.Appendf(text, `\u%04x`, unit)
		}
	}
	return text, nil
}

func printJSON(cmd *cobra.Command, v any) error {
	text, err := inertJSON(v, "  ")
	if err == nil {
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s\n", text)
	}
	return err
}

// shortCell is cell for a name that need not be shown whole.
func shortCell(s string) string {
	const most = 60
	if shown := []rune(cell(s[:min(len(s), 4*most+1)])); len(shown) > most {
		return string(shown[:most-3]) + "..."
	}
	return cell(s)
}
