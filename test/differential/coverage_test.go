package differential

import (
	"slices"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/test/harness/redistest"
)

// A coverage holds each command whose replies were compared, and whether any of them was not an error.
type coverage map[string]bool

func (c coverage) record(name string, succeeded bool) { c[name] = c[name] || succeeded }

// check fails for each command that the gateway serves and the server knows, unless it was seen to work.
func (c coverage) check(t *testing.T, f redistest.Flavor, scripted bool) {
	known := redistest.Dial(t, redistest.Start(t, f).Addr).Do("COMMAND", "LIST").Texts()
	if len(known) == 0 {
		t.Fatal("the server lists no commands")
	}
	var failing []string
	for _, name := range known {
		spec := command.Builtin().Named(strings.ToLower(name))
		if spec == nil || spec.Class == command.Refused || spec.Class == command.Container && spec.Name != "command" {
			continue
		}
		if scripted && !scriptable(spec) {
			continue
		}
		switch succeeded, played := c[spec.Name]; {
		case !played:
			t.Errorf("%s was never played: give it a template", spec.Title())
		case !succeeded && !alwaysFails(spec):
			failing = append(failing, spec.Title())
		}
	}
	// Lua plays the same templates fewer times, so by chance a few may draw only errors.
	const unlucky = 5
	if len(failing) > 0 && !scripted || len(failing) > unlucky {
		t.Errorf("%q never succeeded with seed %d: their templates draw only errors", failing, *seed)
	}
}

// alwaysFails reports whether a private server has nothing but an error for a command.
func alwaysFails(spec *command.Spec) bool {
	switch spec.Name {
	case "object|freq": // It needs an LFU policy, under which OBJECT IDLETIME fails instead.
		return true
	case "script|kill", "function|kill": // No script runs for long.
		return true
	case "latency|graph": // Latency monitoring is off.
		return true
	case "asking", "readonly", "readwrite":
		return true
	}
	return strings.HasPrefix(spec.Name, "cluster|")
}

// playable leaves out the templates of commands that the gateway refuses, always or under the tenant rule.
func playable(all []template, p persona) []template {
	return slices.DeleteFunc(all, func(t template) bool {
		return t.subject.Class == command.Refused || p.underRule() && t.traits&crossTenant != 0
	})
}
