package differential

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/sublet/sublet/internal/redis/command"
)

// A template describes a short sequence of commands:
//
//	WORD      itself, in either letter case
//	$name     a value drawn by generator.draw
//	(a | b)   one alternative
//	[a | b]   one alternative, or nothing
//	{a}       one to three times
//	{# a}     the same, preceded by the count
//	{= a}     as many times as the last repetition
//	a ; b     two commands; the last is the subject, and those before it set the scene
type template struct {
	subject *command.Spec
	traits  trait
	body    []node
}

// A trait limits where a template can be used.
type trait uint8

const (
	// noMulti marks what cannot be played in a transaction. Commands that the table flags Alone get it unasked.
	noMulti trait = 1 << iota
	// crossTenant marks commands that the tenant rule refuses, or widens to every tenant.
	crossTenant
	// fixed marks commands that a mutation could make nondeterministic.
	fixed
	// solo marks what is never pipelined, such as cursor commands, which are compared by whole passes.
	solo
)

// A node is a word, or a bracket with its alternatives.
type node struct {
	token        string
	alternatives [][]node
}

// compile parses templates that share their traits. It panics on a mistake, as regexp.MustCompile does.
func compile(traits trait, sources ...string) []template {
	token := regexp.MustCompile(`\{[#=]?|[\[\]()}|;]|[^\s\[\](){}|;]+`)
	templates := make([]template, len(sources))
	for i, source := range sources {
		alternatives, rest := parse(token.FindAllString(source, -1))
		if len(rest) > 0 || len(alternatives) != 1 {
			panic(fmt.Sprintf("unbalanced template %q", source))
		}
		subject := lookup(strings.Fields(source[strings.LastIndex(source, ";")+1:]))
		if subject == nil {
			panic(fmt.Sprintf("template %q does not end in a command of the table", source))
		}
		templates[i] = template{subject: subject, traits: traits, body: alternatives[0]}
		if subject.Is(command.Alone) {
			templates[i].traits |= noMulti
		}
	}
	return templates
}

// parse reads alternatives up to a closing bracket, which it leaves in rest.
func parse(tokens []string) (alternatives [][]node, rest []string) {
	var sequence []node
	for len(tokens) > 0 && !strings.ContainsAny(tokens[0], "])}") {
		n := node{token: tokens[0]}
		tokens = tokens[1:]
		switch n.token[0] {
		case '|':
			alternatives, sequence = append(alternatives, sequence), nil
			continue
		case '[', '(', '{':
			n.alternatives, tokens = parse(tokens)
			if len(tokens) == 0 {
				panic("a template does not close its " + n.token)
			}
			tokens = tokens[1:]
		}
		sequence = append(sequence, n)
	}
	return append(alternatives, sequence), tokens
}

func lookup(words []string) *command.Spec {
	var args [][]byte
	for _, word := range words[:min(2, len(words))] {
		args = append(args, []byte(word))
	}
	return command.Builtin().Lookup(args)
}

// commandName spells a command as the table does: "get", or "xgroup|create".
func commandName(words []string) string {
	if spec := lookup(words); spec != nil {
		return spec.Name
	}
	return words[0]
}
