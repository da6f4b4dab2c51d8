package report

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sublet/sublet/internal/gateway/upstream"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/settings"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/telemetry/stats"
	"github.com/sublet/sublet/internal/telemetry/units"
)

// The kinds of advice.
const (
	kindNoisyNeighbour = "noisy_neighbour"
	kindPersistence    = "persistence"
	kindVersion        = "version"
	kindCommand        = "command"
	kindUnmatched      = "unmatched"
	kindStale          = "stale"
)

// An Advice is one reason to give a namespace another backend, or to change its config.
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
	State  func(tenant string) string // see settings.Policy.State
	Layout keyspace.Layout            // on a Cluster
	// Ephemeral is set by `needs.persistence: false`, and not by its absence.
	Ephemeral bool
	// Invalidated is whether it has sources of events.
	Invalidated bool
}

func (a *App) advise(kind, backend, summary, fix string, evidence ...string) Advice {
	return Advice{Kind: kind, Login: a.Login, Backend: backend, Summary: summary, Evidence: evidence, Fix: fix, Seen: time.Now().UTC()}
}

func moveHint(login, where string) string {
	return fmt.Sprintf("move it to a backend %s: `sublet move %s --to BACKEND`", where, login)
}

// adviseOnNeeds compares what an app needs with what its backend last said of itself.
func adviseOnNeeds(app *App, backend string, info *upstream.ServerInfo) (all []Advice) {
	if info.RoundTrip == 0 {
		return nil // It has never answered.
	}
	needs := app.Limits.Needs
	persists, how := persistence(info)
	switch {
	case needs.Persistence && !persists:
		all = append(all, app.advise(kindPersistence, backend, "It needs persistence, and a restart of its backend would lose its keys.",
			"Set `appendonly yes` on the backend, or "+moveHint(app.Login, "that persists")+".",
			"Its config has needs.persistence: true.", how))
	case app.Ephemeral && persists:
		all = append(all, app.advise(kindPersistence, backend, "It needs no persistence, and its backend writes its keys to disk all the same.",
			"To spare the disk and the forks, "+moveHint(app.Login, "that does not persist")+".",
			"Its config has needs.persistence: false.", how))
	}
	if client.Older(info.Fields, needs.Version) {
		all = append(all, app.advise(kindVersion, backend, "It needs a newer server than its backend.",
			"Upgrade the backend, or "+moveHint(app.Login, "of that version")+".",
			"Its config has needs.version: "+needs.Version+".", describeServer(backend, info)))
	}
	return all
}

func describeServer(backend string, info *upstream.ServerInfo) string {
	server, version := info.Server()
	return fmt.Sprintf("Backend %s is %s %s.", backend, server, version)
}

// persists reports whether a backend keeps its keys on disk.
func persists(info *upstream.ServerInfo) bool {
	persists, _ := persistence(info)
	return persists
}

func persistence(info *upstream.ServerInfo) (persists bool, how string) {
	save, known := info.Settings["save"]
	switch {
	case info.Persistent != nil:
		return *info.Persistent, fmt.Sprintf("The backend's config has persistent: %t.", *info.Persistent)
	case info.Fields["aof_enabled"] == "1":
		return true, "The backend keeps an append-only file."
	case save != "":
		return true, fmt.Sprintf("The backend takes snapshots: save %q.", save)
	case known:
		return false, `The backend has appendonly no, and save "".`
	}
	return false, "The backend has no append-only file, and will not say whether it takes snapshots. If it does, give it `persistent: true` in the config."
}

// adviseOnCommands advises on those that an app's clients have sent, and its backend still lacks.
func adviseOnCommands(app *App, backend string, info *upstream.ServerInfo, missing []stats.MissingCommand) []Advice {
	var evidence []string
	var last time.Time
	fix := "Upgrade the backend, or " + moveHint(app.Login, "that has them") + "."
	for _, m := range missing {
		sent := strings.ToUpper(strings.ReplaceAll(m.Command, "|", " ")) + ": " + units.Count(m.Calls, "call")
		switch spec := command.Builtin().Named(m.Command); {
		case spec == nil:
			evidence = append(evidence, sent+". It is a module's, which no gateway passes on.")
			fix = "Give it a server of its own with that module, and connect to that directly."
		case !info.Dialect.Knows(spec):
			evidence = append(evidence, sent+". It is in "+strings.Join(spec.Servers, " and ")+".")
		default:
			continue
		}
		if m.Last.After(last) {
			last = m.Last
		}
	}
	if evidence == nil {
		return nil
	}
	slices.Sort(evidence)
	a := app.advise(kindCommand, backend, "Its clients send commands that its backend lacks.", fix, append(evidence, describeServer(backend, info))...)
	a.Seen = last
	return []Advice{a}
}
