package rule

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sublet/sublet/internal/redis/glob"
)

// A Template makes a tenant, key or tag from an event's data.
type Template struct {
	text  string // as it was written
	parts []part
	wild  bool // it makes a pattern
}

// String returns the text that was parsed.
func (t Template) String() string { return t.text }

// A part is text, or else a field, or else a wildcard.
type part struct {
	text, field string
	optional    bool
}

// Parse reads a template. {a.b} is a field, and {a?} one that may be missing or
// null; * is a wildcard. {{, }} and ** stand for themselves, and so does the
// text in {'text'}.
func Parse(text string) (Template, error) {
	t, err := parse(text)
	if err != nil || slices.ContainsFunc(t.parts, func(p part) bool { return p.field != "" }) {
		return t, err
	}
	// Other languages write a field {{id}}. Beside a real field, that is taken for a hash tag.
	if match := regexp.MustCompile(`\{\{\s*\.?([\w.-]+\??)\s*\}\}`).FindStringSubmatch(text); match != nil {
		return t, fmt.Errorf("a field has single braces: write {%[1]s}; or, for a name that really holds that text with its braces, {'{%[1]s}'}", match[1])
	}
	return t, nil
}

func parse(text string) (Template, error) {
	t := Template{text: text}
	for text != "" {
		at := strings.IndexAny(text, "{}*")
		switch {
		case at < 0:
			t.addText(text)
			text = ""
		case at > 0:
			t.addText(text[:at])
			text = text[at:]
		case len(text) > 1 && text[1] == text[0]:
			t.addText(text[:1])
			text = text[2:]
		case strings.HasPrefix(text, "{'") && strings.Index(text[2:], "'}") > 0:
			literal, rest, _ := strings.Cut(text[2:], "'}")
			t.addText(literal)
			text = rest
		case text[0] == '*':
			t.parts = append(t.parts, part{})
			t.wild = true
			text = text[1:]
		default:
			inside, rest, closed := strings.Cut(text[1:], "}")
			field, optional := strings.CutSuffix(strings.TrimSpace(inside), "?")
			if !closed || text[0] == '}' || !isField(field) {
				return t, errors.New("a field is written {name} or {outer.inner}, with letters, digits, _ and -; write {{ and }} for a brace")
			}
			t.parts = append(t.parts, part{field: field, optional: optional})
			text = rest
		}
	}
	return t, nil
}

func (t *Template) addText(text string) {
	if last := len(t.parts) - 1; last >= 0 && t.parts[last].text != "" {
		t.parts[last].text += text
	} else {
		t.parts = append(t.parts, part{text: text})
	}
}

// isField admits nothing that gjson would take as syntax, but for the dots.
func isField(field string) bool {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
	for name := range strings.SplitSeq(field, ".") {
		if name == "" || strings.Trim(name, allowed) != "" {
			return false
		}
	}
	return true
}

// Wild reports whether the template has a wildcard.
func (t *Template) Wild() bool { return t.wild }

func (t *Template) optional() bool {
	return slices.ContainsFunc(t.parts, func(p part) bool { return p.optional })
}

// start returns the text that comes before any field or wildcard.
func (t *Template) start() string {
	if len(t.parts) == 0 {
		return ""
	}
	return t.parts[0].text
}

// expand appends a name, or a pattern, for each combination of the fields' values.
// It spends budget on them.
func (t *Template) expand(names []string, data string, budget *int) ([]string, error) {
	var space [128]byte
	return t.expandFrom(names, space[:0], t.parts, data, budget)
}

func (t *Template) expandFrom(names []string, name []byte, parts []part, data string, budget *int) (_ []string, err error) {
	for i, p := range parts {
		if p.field == "" {
			name = append(name, t.literal(p.text)...)
			continue
		}
		// Each look is paid for, since it may pass over all the data.
		*budget -= len(data) / 64
		if *budget < 0 {
			return names, errTooMany
		}
		value := gjson.Get(data, p.field)
		if !value.IsArray() {
			text, ok, err := t.spell(p, value)
			if !ok {
				return names, err
			}
			name = append(name, text...)
			continue
		}
		var flaw error
		value.ForEach(func(_, element gjson.Result) bool {
			var text string
			var ok bool
			text, ok, err = t.spell(p, element)
			if ok {
				names, err = t.expandFrom(names, append(name, text...), parts[i+1:], data, budget)
			}
			*budget--
			if err != nil {
				flaw = err
			}
			return *budget >= 0
		})
		if *budget < 0 {
			return names, errTooMany
		}
		return names, flaw
	}
	*budget -= nameCost + len(name)
	if *budget < 0 {
		return names, errTooMany
	}
	return append(names, string(name)), nil
}

func (t *Template) literal(text string) string {
	switch {
	case text == "":
		return "*"
	case t.wild:
		return glob.Escape(text)
	}
	return text
}

// spell returns a value as it goes into a name. A number is as it was written.
func (t *Template) spell(p part, value gjson.Result) (text string, ok bool, err error) {
	switch {
	case value.Type == gjson.Null && p.optional:
		return "", false, nil
	case value.Type == gjson.Null:
		return "", false, fmt.Errorf("the field %s is missing or null", p.field)
	case value.Type == gjson.JSON:
		return "", false, fmt.Errorf("the field %s is not a string, a number or a list of those", p.field)
	case value.Type != gjson.String:
		return t.literal(value.Raw), true, nil
	case value.Str != "":
		return t.literal(value.Str), true, nil
	case t.wild:
		return "", false, fmt.Errorf("the field %s is empty, which would widen a pattern", p.field)
	}
	return "", true, nil
}

// constant reports whether the template is one name, whatever the event.
func (t *Template) constant() bool { return !t.wild && len(t.parts) == 1 && t.parts[0].field == "" }
