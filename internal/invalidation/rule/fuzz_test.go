package rule_test

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/invalidation/rule"
	"github.com/sublet/sublet/internal/redis/glob"
)

// A grammar is a second reader of templates, made of regular expressions.
type grammar struct{ item, field, foreign *regexp.Regexp }

// expand returns a template's names as patterns, given the values of each field that an event has.
func (g grammar) expand(template string, fields map[string][]string) (patterns []string, wild, ok bool) {
	patterns = []string{""}
	hasField := false
	for rest := template; rest != ""; {
		item := g.item.FindStringSubmatch(rest)
		if item == nil {
			return nil, false, false
		}
		rest = rest[len(item[0]):]
		var choices []string
		switch doubled, quoted, field := item[1], item[2], item[3]; {
		case item[0] == "*":
			wild = true
			choices = []string{"*"}
		case doubled != "":
			choices = []string{glob.Escape(doubled[:1])}
		case quoted != "":
			choices = []string{glob.Escape(quoted)}
		case item[0][0] != '{':
			choices = []string{glob.Escape(item[0])}
		case !g.field.MatchString(strings.TrimSpace(field)):
			return nil, false, false
		default:
			hasField = true
			for _, value := range fields[strings.TrimSuffix(strings.TrimSpace(field), "?")] {
				choices = append(choices, glob.Escape(value))
			}
		}
		var longer []string
		for _, start := range patterns {
			for _, choice := range choices {
				longer = append(longer, start+choice)
			}
		}
		patterns = longer
	}
	return patterns, wild, hasField || !g.foreign.MatchString(template)
}

// A template is refused, or makes the names that the grammar gives. So no value adds a wildcard or a field.
func FuzzTemplate(f *testing.F) {
	for _, seed := range []string{"invoice:{id}", "{ list? }:{in.n}:*", "{{{id}}}**", "{'{id}'}[a]*", "{{id}}", "{id", "}", "{gone?}{in}", "{''}"} {
		f.Add(seed, `a*[{id}]\"`)
	}
	g := grammar{
		item:    regexp.MustCompile(`(?s)^(?:(\{\{|\}\}|\*\*)|\{'(.*?)'\}|\{([^}]*)\}|\*|[^{}*]+)`),
		field:   regexp.MustCompile(`^[\w-]+(\.[\w-]+)*\??$`),
		foreign: regexp.MustCompile(`\{\{\s*[\w.-]+\??\s*\}\}`),
	}
	f.Fuzz(func(t *testing.T, text, value string) {
		value = strings.ToValidUTF8(value, "?")
		if value == "" || len(text)+len(value) > 512 || strings.Count(text, "list") > 6 || strings.Contains(text, "list.") {
			t.Skip()
		}
		want, wild, ok := g.expand(text, map[string][]string{"id": {value}, "list": {value, "true"}, "in.n": {"1.50"}})
		template, err := rule.Parse(text)
		if (err == nil) != ok || (ok && template.Wild() != wild) {
			t.Fatalf("Parse gives %v and wild %v; want ok %v and wild %v", err, template.Wild(), ok, wild)
		}
		if !ok {
			return
		}
		data, _ := json.Marshal(map[string]any{"id": value, "list": []any{value, true}, "in": map[string]any{"n": json.Number("1.50")}})
		set := rule.Set{Rules: []rule.Rule{{Events: []string{"changed"}, Keys: []rule.Template{template}}}}
		targets, _, _ := set.Resolve(nil, "changed", data)
		got := targets[0].Patterns
		for _, key := range targets[0].Keys {
			got = append(got, glob.Escape(key))
		}
		if !slices.Equal(got, want) || (wild && len(targets[0].Keys) > 0) || (!wild && len(targets[0].Patterns) > 0) {
			t.Fatalf("got %+v, want %q", targets[0], want)
		}
	})
}
