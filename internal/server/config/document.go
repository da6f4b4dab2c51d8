package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/sublet/sublet/internal/invalidation/source/postgres"
)

// Error is a fault in the configuration.
type Error struct {
	File  string `json:"file"`
	Line  int    `json:"line,omitempty"`  // zero if the file as a whole is at fault
	Field string `json:"field,omitempty"` // such as apps.prod.auth.password
	Cause string `json:"cause"`
}

func (e *Error) Error() string {
	where := e.File
	if e.Line > 0 {
		where += fmt.Sprintf(":%d", e.Line)
	}
	if e.Field != "" {
		where += ": " + e.Field
	}
	return where + ": " + e.Cause
}

// document is what the values of one file share while it is read.
type document struct {
	file      string
	dir       string
	env       func(string) (string, bool)
	secrets   map[string]string         // what each ${file:PATH} has held, by its absolute path
	literal   bool                      // it comes from a caller, and must not read the machine's variables or files
	budget    int                       // what is left of expansionBudget
	listeners map[Address]string        // the field that claimed each address
	outboxes  map[postgres.Location]int // the line that claimed each table
	consumers map[any]int               // the line that claimed each
}

// parse returns the file's only YAML document. It stops at nodes, which keep
// each scalar as it was written and leave aliases unexpanded.
func (d *document) parse(text []byte) (value, error) {
	loader, err := yaml.NewLoader(bytes.NewReader(text))
	if err != nil {
		return value{}, d.syntaxError(err, text)
	}
	var root *yaml.Node
	for {
		var node yaml.Node
		if err := loader.Load(&node); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return value{}, d.syntaxError(err, text)
		}
		if len(node.Content) == 0 || isNull(node.Content[0]) {
			continue
		}
		if root != nil {
			return value{}, &Error{File: d.file, Line: node.Line, Cause: "a second YAML document starts here; the file must hold one"}
		}
		root = node.Content[0]
	}
	if root == nil {
		return value{}, &Error{File: d.file, Line: 1, Cause: "the file is empty; it needs at least `apps`"}
	}
	return value{doc: d}.child("", root.Line, root)
}

// syntaxError rewords the YAML library's errors. Those that quote the input are
// replaced, because an unquoted password is their usual cause.
func (d *document) syntaxError(err error, text []byte) error {
	e := &Error{File: d.file, Cause: "not valid YAML"}
	load, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return e
	}
	e.Line = load.Mark.Line
	switch {
	case load.Stage == yaml.ReaderStage:
		e.Line = 1 + bytes.Count(text[:min(load.Mark.Index, len(text))], []byte("\n"))
		e.Cause = load.Message + "; save the file as plain UTF-8 text"
	case strings.HasPrefix(load.Message, "unknown anchor"):
		e.Cause = "an alias names no anchor; quote a value that starts with *"
	case strings.Contains(load.Message, "tag"), load.Stage != yaml.ScannerStage && load.Stage != yaml.ParserStage:
		e.Cause = tagsUnsupported
	default:
		e.Cause = "not valid YAML: " + load.Message
		if start := load.ContextMark.Line; start > 0 && start != e.Line {
			e.Cause += fmt.Sprintf(" %s that starts on line %d", load.ContextMsg, start)
		}
		if strings.Contains(load.ContextMsg, "flow") {
			e.Cause += `; inside [ ] or { }, put "${NAME}" in quotes`
		}
		e.Cause += likelyCause(text, e.Line)
	}
	return e
}

// likelyCause names the slips that are hard to see, and that the YAML library
// describes only by their effect. It may notice one only at the next line with content.
func likelyCause(text []byte, line int) string {
	lines := strings.Split(strings.TrimPrefix(string(text), "\ufeff"), "\n")
	first := min(line, len(lines)) - 1
	for first > 1 && strings.HasPrefix(strings.TrimSpace(lines[first-1])+"#", "#") {
		first--
	}
	for n := min(line, len(lines)); n >= max(first, 1); n-- {
		s := lines[n-1]
		switch rest := strings.TrimLeft(s, " "); {
		case n < line && strings.HasPrefix(strings.TrimLeft(rest, "\t")+"#", "#"):
		case strings.HasPrefix(rest, "\t"):
			return fmt.Sprintf("; line %d is indented with a tab, and YAML needs spaces", n)
		case strings.HasPrefix(rest, "```"):
			return fmt.Sprintf("; remove the Markdown fence on line %d", n)
		case strings.ContainsFunc(s, invisible):
			return fmt.Sprintf("; line %d holds a no-break space or another invisible character", n)
		case bareTemplate(s):
			return fmt.Sprintf("; on line %d, %s", n, quoteTemplate)
		case n == line && bareList(s) != "":
			return "; " + bareList(s)
		}
	}
	return ""
}

// bareTemplate reports whether a line gives tenants.key without quotes.
func bareTemplate(line string) bool {
	_, template, _ := strings.Cut(line, "key: ")
	before, _, found := strings.Cut(template, "{tenant}")
	return found && !strings.ContainsAny(before, `"'`)
}

// resolve makes a path absolute, counting from the file's directory.
func (d *document) resolve(path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(d.dir, path)
}
