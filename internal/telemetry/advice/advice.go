// Package advice says when a namespace has outgrown sharing its backend, and on
// what evidence. It does no I/O.
package advice

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/telemetry/sampling"
	"github.com/sublet/sublet/internal/telemetry/units"
)

// The kinds of advice.
const (
	NoisyNeighbour = "noisy_neighbour"
	Persistence    = "persistence"
	Version        = "version"
	Command        = "command"
)

// An Advice is one reason to give a namespace another backend.
type Advice struct {
	Kind     string    `json:"kind"`
	Login    string    `json:"login"`
	Backend  string    `json:"backend"`
	Summary  string    `json:"summary"`
	Evidence []string  `json:"evidence"`
	Fix      string    `json:"fix"`
	Seen     time.Time `json:"seen"` // when the evidence was last there
}

// An App is what the configuration says of one.
type App struct {
	Login  string
	Limits settings.AppLimits
	// Ephemeral is set by `needs.persistence: false`, and not by its absence.
	Ephemeral bool
}

func (a *App) advise(kind, backend, summary, fix string, evidence ...string) Advice {
	return Advice{Kind: kind, Login: a.Login, Backend: backend, Summary: summary, Evidence: evidence, Fix: fix, Seen: time.Now().UTC()}
}

func move(login, where string) string {
	return fmt.Sprintf("move it to a backend %s: `sublet move %s --to BACKEND`", where, login)
}

// Needs compares what an app needs with what its backend last said of itself.
func Needs(app *App, backend string, facts *upstream.ServerInfo) (all []Advice) {
	if facts.RoundTrip == 0 {
		return nil // It has never answered.
	}
	needs := app.Limits.Needs
	persists, how := persistence(facts)
	switch {
	case needs.Persistence && !persists:
		all = append(all, app.advise(Persistence, backend, "It needs persistence, and a restart of its backend would lose its keys.",
			"Set `appendonly yes` on the backend, or "+move(app.Login, "that persists")+".",
			"Its config has needs.persistence: true.", how))
	case app.Ephemeral && persists:
		all = append(all, app.advise(Persistence, backend, "It needs no persistence, and its backend writes its keys to disk all the same.",
			"To spare the disk and the forks, "+move(app.Login, "that does not persist")+".",
			"Its config has needs.persistence: false.", how))
	}
	if client.Older(facts.Fields, needs.Version) {
		all = append(all, app.advise(Version, backend, "It needs a newer server than its backend.",
			"Upgrade the backend, or "+move(app.Login, "of that version")+".",
			"Its config has needs.version: "+needs.Version+".", is(backend, facts)))
	}
	return all
}

func is(backend string, facts *upstream.ServerInfo) string {
	server, version := facts.Server()
	return fmt.Sprintf("Backend %s is %s %s.", backend, server, version)
}

// Persists reports whether a backend keeps its keys on disk.
func Persists(facts *upstream.ServerInfo) bool {
	persists, _ := persistence(facts)
	return persists
}

func persistence(facts *upstream.ServerInfo) (persists bool, how string) {
	save, known := facts.Settings["save"]
	switch {
	case facts.Fields["aof_enabled"] == "1":
		return true, "The backend keeps an append-only file."
	case save != "":
		return true, fmt.Sprintf("The backend takes snapshots: save %q.", save)
	case known:
		return false, `The backend has appendonly no, and save "".`
	}
	return false, "The backend has no append-only file, and will not say whether it takes snapshots."
}

// Commands advises on those that an app's clients have sent, and its backend still lacks.
func Commands(app *App, backend string, facts *upstream.ServerInfo, lacks []sampling.Lack) []Advice {
	var evidence []string
	var last time.Time
	fix := "Upgrade the backend, or " + move(app.Login, "that has them") + "."
	for _, lack := range lacks {
		sent := strings.ToUpper(strings.ReplaceAll(lack.Command, "|", " ")) + ": " + units.Count(int64(lack.Calls), "call")
		switch spec := command.Builtin().Named(lack.Command); {
		case spec == nil:
			evidence = append(evidence, sent+". It is a module's, which no gateway passes on.")
			fix = "Give it a server of its own with that module, and connect to that directly."
		case !facts.Dialect.Knows(spec):
			evidence = append(evidence, sent+". It is in "+strings.Join(spec.Servers, " and ")+".")
		default:
			continue
		}
		if lack.Last.After(last) {
			last = lack.Last
		}
	}
	if evidence == nil {
		return nil
	}
	slices.Sort(evidence)
	a := app.advise(Command, backend, "Its clients send commands that its backend lacks.", fix, append(evidence, is(backend, facts))...)
	a.Seen = last
	return []Advice{a}
}
