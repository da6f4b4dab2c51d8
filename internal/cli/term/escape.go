package term

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/sublet/sublet/internal/telemetry/units"
)

// JSON encodes a value that holds users' names. JSON itself lets some
// characters through that a terminal acts on, so those are escaped too.
func JSON(v any, indent string) ([]byte, error) {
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

// Short is units.Escape for a name that need not be shown whole.
func Short(s string) string {
	const most = 60
	if shown := []rune(units.Escape(s[:min(len(s), 4*most+1)])); len(shown) > most {
		return string(shown[:most-3]) + "..."
	}
	return units.Escape(s)
}

// Printable escapes what a terminal would act on rather than show, but for newlines and tabs.
func Printable(s string) string {
	var b strings.Builder
	for _, r := range s {
		if strconv.IsGraphic(r) || r == '\n' || r == '\t' {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}
