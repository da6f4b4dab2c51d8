package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

const (
	// Aliases let a small file describe a huge one. Each visit to a node costs
	// its text plus nodeCost, out of expansionBudget.
	expansionBudget = 16 * maxFileSize
	nodeCost        = 32
	maxMergeDepth   = 16

	tagsUnsupported = "YAML tags are not supported; quote a value that starts with !"
)

// value is one place in the file. The zero value is a field that was left out.
type value struct {
	doc   *document
	node  *yaml.Node // never an alias
	field string
	line  int
}

// fields maps each field of a mapping to the function that reads it.
type fields map[string]func(value) error

// into reads a field and stores the result.
func into[T any](dst *T, read func(value) (T, error)) func(value) error {
	return func(v value) (err error) {
		*dst, err = read(v)
		return err
	}
}

// later keeps a field unread, for when its meaning depends on another.
func later(dst *value) func(value) error {
	return func(v value) error {
		*dst = v
		return nil
	}
}

func (v value) present() bool { return v.node != nil }

func (v value) errorf(format string, args ...any) error {
	return &Error{File: v.doc.file, Line: v.line, Field: v.field, Cause: fmt.Sprintf(format, args...)}
}

// fault gives the place in the file to the result of a check.
func (v value) fault(err error) error {
	if err == nil {
		return nil
	}
	return v.errorf("%v", err)
}

func (v value) at(line int) value {
	v.line = line
	return v
}

// child steps into a node. It is the only way to reach one, so it is where
// aliases are followed and paid for.
func (v value) child(name string, line int, node *yaml.Node) (value, error) {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	c := value{doc: v.doc, node: node, field: v.field, line: line}
	if name != "" {
		c.field = strings.TrimPrefix(v.field+"."+name, ".")
	}
	v.doc.budget -= nodeCost + len(node.Value)
	if v.doc.budget < 0 {
		return c, c.errorf("the file is too large once its aliases are expanded")
	}
	if node.Style&yaml.TaggedStyle != 0 && node.Tag != "!!str" {
		return c, c.errorf(tagsUnsupported)
	}
	return c, nil
}

// fields reads a mapping whose field names are fixed.
func (v value) fields(known fields, required ...string) error {
	seen, previous := map[string]bool{}, ""
	err := v.entries(func(name string, entry value) error {
		read, ok := known[name]
		if !ok {
			return v.unknownField(name, previous, entry, known)
		}
		seen[name] = true
		previous = name
		return read(entry)
	})
	if err != nil {
		return err
	}
	for _, name := range required {
		if !seen[name] {
			return v.errorf("`%s` is missing", name)
		}
	}
	return nil
}

func (v value) unknownField(name, previous string, entry value, known fields) error {
	choices := strings.Join(slices.Sorted(maps.Keys(known)), ", ")
	// In {password: abc,def} the tail of the secret is a field with no value.
	tail := isNull(entry.node) && v.node.Style&yaml.FlowStyle != 0
	if form := listForm(previous); tail && form != "" {
		return v.at(entry.line).errorf("unknown field after `%s`; %s. Put a space after each colon, and quote a value that holds a comma. The fields here are %s", previous, form, choices)
	}
	if tail || !quotable(name) {
		return v.at(entry.line).errorf("unknown field; put a space after each colon, and quote a value that holds a comma. The fields here are %s", choices)
	}
	return v.at(entry.line).errorf("unknown field %q; the fields here are %s", name, choices)
}

// entries visits a mapping in the file's order. Nothing at all counts as an
// empty mapping, which is what commenting out its lines leaves.
func (v value) entries(visit func(name string, entry value) error) error {
	return v.mergeEntries(map[string]bool{}, 0, visit)
}

// mergeEntries visits the entries whose names are not yet taken, and then those
// that the mapping inherits through YAML's << key.
func (v value) mergeEntries(taken map[string]bool, depth int, visit func(string, value) error) error {
	if isNull(v.node) {
		return nil
	}
	if v.node.Kind != yaml.MappingNode {
		return v.errorf("must be a mapping of `name: value` lines")
	}
	if depth > maxMergeDepth {
		return v.errorf("<< is nested too deeply, or refers to itself")
	}
	lines := map[string]int{}
	var inherited value
	for pair := range slices.Chunk(v.node.Content, 2) {
		name, entry, err := v.entry(pair[0], pair[1])
		if err != nil {
			return err
		}
		if first, ok := lines[name]; ok {
			return entry.errorf("duplicate key; it is already on line %d", first)
		}
		lines[name] = entry.line
		if name == "<<" {
			inherited = entry
		} else if !taken[name] {
			taken[name] = true
			if err := visit(name, entry); err != nil {
				return err
			}
		}
	}
	if !inherited.present() {
		return nil
	}
	return inherited.items(func(source value) error { return source.mergeEntries(taken, depth+1, visit) })
}

func (v value) entry(keyNode, node *yaml.Node) (string, value, error) {
	key, err := v.child("", keyNode.Line, keyNode)
	if err != nil {
		return "", key, err
	}
	if key.node.Kind != yaml.ScalarNode {
		return "", key, key.errorf("a key must be plain text")
	}
	name, shown := key.node.Value, ""
	if quotable(name) {
		shown = name
	}
	entry, err := v.child(shown, key.line, node)
	return name, entry, err
}

// items visits a list. A lone value counts as a list of one.
func (v value) items(visit func(value) error) error {
	if isNull(v.node) {
		return nil
	}
	if v.node.Kind != yaml.SequenceNode {
		return visit(v)
	}
	for _, node := range v.node.Content {
		item, err := v.child("", node.Line, node)
		if err != nil {
			return err
		}
		if err := visit(item); err != nil {
			return err
		}
	}
	return nil
}

func isNull(node *yaml.Node) bool {
	return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null"
}

// quotable reports whether a key looks like a name, and so may appear in an
// error. A missing space turns `password:secret`, or a whole URL, into a key.
func quotable(key string) bool {
	return key != "" && len(key) <= 160 && !strings.ContainsFunc(key, func(r rune) bool {
		return !isWordChar(r) && r != '.' && r != '-'
	})
}

func isWordChar(r rune) bool {
	return r == '_' || '0' <= r && r <= '9' || 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z'
}
