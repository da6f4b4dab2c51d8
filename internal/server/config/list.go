package config

import (
	"regexp"
	"strings"

	"go.yaml.in/yaml/v4"
)

// Some fields take one value or a list. YAML reads `keep: queue:*, lock:*` as one value,
// which matches no key, so a value that looks like several is refused. Brackets and
// quotes together say that it is one.

// listForm returns how to give a field several values, or "" if it takes only one.
func listForm(name string) string {
	example, ok := map[string]string{
		"password":    `["new", "old"]`,
		"secret":      `["new", "old"]`,
		"token":       `["new", "old"]`,
		"contexts":    `[session, token]`,
		"fingerprint": `["sha256:NEW", "sha256:OLD"]`,
		"deny":        `[KEYS, FLUSHALL]`,
		"shared":      `["plans:", "rates:"]`,
		"keep":        `["queue:*", "lock:*"]`,
		"event":       `[invoice.updated, invoice.deleted]`,
		"keys":        `["invoice:{id}", "total:{id}"]`,
		"tags":        `["customer:{id}", "plan:{id}"]`,
	}[name]
	if !ok {
		return ""
	}
	return "write several values as a list, as in `" + name + ": " + example + "`"
}

// name returns the last part of the field's path.
func (v value) name() string { return v.field[strings.LastIndexByte(v.field, '.')+1:] }

func (v value) quoted() bool {
	return v.node.Style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle) != 0
}

// looksSeveral reports whether text holds what people put between values.
func looksSeveral(text string) bool {
	return strings.ContainsFunc(text, func(r rune) bool { return r == ',' || r == ';' || r == ' ' || invisible(r) })
}

// texts visits one text or a list of them. several tells whether a text looks like more than one.
func (v value) texts(several func(string) bool, visit func(item value, text string) error) error {
	return v.items(func(item value) error {
		if item.node.Kind == yaml.MappingNode {
			return item.errorf("must be text; quote an entry that starts with { or ends in a colon")
		}
		text, err := item.text()
		if err != nil {
			return err
		}
		deliberate := v.node.Kind == yaml.SequenceNode && item.quoted()
		if !deliberate && several(text) {
			return item.errorf(`looks like several values in one; %s. One value that holds a comma, a semicolon or a space needs both brackets and quotes: ["a, b"]`, listForm(v.name()))
		}
		return visit(item, text)
	})
}

// listOf reads a list of texts that each pass check.
func listOf(several func(string) bool, check func(string) error) func(value) ([]string, error) {
	return func(v value) (list []string, err error) {
		err = v.texts(several, func(item value, text string) error {
			if err := check(text); err != nil {
				return item.errorf("%v", err)
			}
			list = append(list, text)
			return nil
		})
		return list, err
	}
}

// single reads a name, for a field that looks as if it might take a list but does not.
func (v value) single() (string, error) {
	text, err := v.text()
	if err == nil && !v.quoted() && looksSeveral(text) {
		err = v.errorf("must be one name; give each its own entry under `sources`, or quote a name that holds a comma, a semicolon or a space")
	}
	return text, err
}

// bareList returns the list form, if a line that is not valid YAML has several values without brackets.
func bareList(line string) string {
	for _, match := range regexp.MustCompile(`(\w+): +[^\s\[{][^\s,]*,`).FindAllStringSubmatch(line, -1) {
		last := strings.HasSuffix(match[0], ":,") || !strings.Contains(line[strings.Index(line, match[0])+len(match[0]):], ": ")
		if form := listForm(match[1]); form != "" && last {
			return form
		}
	}
	return ""
}
