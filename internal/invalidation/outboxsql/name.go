// Package outboxsql writes the SQL that defines an outbox table, and the triggers
// that fill it. It does no I/O, and knows no driver.
package outboxsql

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"
)

// maxName is where PostgreSQL cuts a name short, in bytes.
const maxName = 63

// A Name is a table's name. Without a schema, the search path finds it.
type Name struct{ Schema, Table string }

// ParseName reads TABLE or SCHEMA.TABLE. Letter case counts. A part that holds a
// dot goes in double quotes, as in SQL.
func ParseName(text string) (Name, error) {
	var parts []string
	for more := true; more; {
		var part string
		part, text, more = cutPart(text)
		parts = append(parts, part)
		if len(parts) > 2 || !validName(part) {
			return Name{}, errors.New("a table is named TABLE or SCHEMA.TABLE, with 1 to 63 bytes of text in each part")
		}
	}
	if len(parts) == 1 {
		return Name{Table: parts[0]}, nil
	}
	return Name{Schema: parts[0], Table: parts[1]}, nil
}

func cutPart(text string) (part, rest string, more bool) {
	if strings.HasPrefix(text, `"`) {
		if m := regexp.MustCompile(`^"((?:[^"]|"")*)"(\.|$)`).FindStringSubmatch(text); m != nil {
			return strings.ReplaceAll(m[1], `""`, `"`), text[len(m[0]):], m[2] != ""
		}
	}
	return strings.Cut(text, ".")
}

func validName(name string) bool { return name != "" && len(name) <= maxName && IsText(name) }

// IsText reports whether PostgreSQL's type text can hold s.
func IsText(s string) bool { return utf8.ValidString(s) && !strings.Contains(s, "\x00") }

// SQL returns the name, quoted.
func (n Name) SQL() string {
	if n.Schema == "" {
		return Identifier(n.Table)
	}
	return Identifier(n.Schema) + "." + Identifier(n.Table)
}

// Identifier quotes a name.
func Identifier(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

// dollarQuoted quotes text so that it means the same under any setting.
func dollarQuoted(tag, text string) string {
	for strings.Contains(text, "$"+tag) {
		tag += "_"
	}
	return "$" + tag + "$" + text + "$" + tag + "$"
}

// derived joins names into one that fits, and that other names do not give.
func derived(names ...string) string {
	name := strings.Join(names, ":")
	if len(name) <= maxName && strings.Count(name, ":") == len(names)-1 {
		return name
	}
	sum := sha256.Sum256([]byte(strings.Join(names, "\x00")))
	return fmt.Sprintf("%s:%x", strings.ToValidUTF8(name[:min(len(name), maxName-13)], ""), sum[:6])
}
