package differential

import (
	"slices"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/command"
	"github.com/sublet/sublet/internal/redistest"
)

// incomparable gives the reason why a command, or every subcommand of a container, has no template.
func incomparable() map[string]string {
	return map[string]string{
		"acl":     "names the login, where a private server says default",
		"auth":    "a private server has no logins",
		"client":  "describes connections, by ids and addresses that differ",
		"command": "lists what the gateway serves, not what the backend could",
		"config":  "gives the namespace's settings, not the server's",
		"hello":   "carries a connection id; every RESP3 run starts with it",
		"info":    "describes the namespace, not the server",
		"quit":    "ends the connection",
		"reset":   "logs out of the gateway, and not out of a private server",
		"role":    "carries a replication offset",
	}
}

// alwaysFails gives the reason why only the error of a command is compared.
func alwaysFails() map[string]string {
	return map[string]string{"object|freq": "needs an LFU policy, under which OBJECT IDLETIME fails instead"}
}

// knownCommands asks a server for its commands and subcommands.
func knownCommands(client *redistest.Client) map[string]bool {
	known := map[string]bool{}
	for _, name := range client.Do("COMMAND", "LIST").Texts() {
		known[strings.ToLower(name)] = true
	}
	return known
}

// playable leaves out the templates of commands that the gateway refuses.
func playable(all []template) []template {
	refused := map[string]bool{}
	for _, spec := range command.Builtin().All() {
		refused[spec.Name] = spec.Class == command.Refused
	}
	return slices.DeleteFunc(all, func(t template) bool { return refused[t.name] })
}

// checkCoverage fails for each command that the gateway serves and the server knows, unless it was seen to work.
func checkCoverage(t *testing.T, known, succeeded map[string]bool) {
	t.Helper()
	generated := map[string]bool{"multi": true}
	for _, template := range slices.Concat(templates(), subscriberTemplates()) {
		generated[template.name] = true
	}
	for _, spec := range command.Builtin().All() {
		container, _, _ := strings.Cut(spec.Name, "|")
		switch {
		case !known[spec.Name], spec.Class == command.Refused, spec.Class == command.Container:
		case incomparable()[spec.Name] != "", incomparable()[container] != "":
		case !generated[spec.Name]:
			t.Errorf("%s has no template: add one, or say in incomparable why it can have none", spec.Name)
		case !succeeded[spec.Name] && alwaysFails()[spec.Name] == "":
			t.Errorf("%s never succeeded with seed %d: its template only draws errors", spec.Name, *seed)
		}
	}
}
