package upstream

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/redis/client"

	"github.com/sublet/sublet/internal/redis/command"
	"github.com/sublet/sublet/internal/redis/resp"
)

// A ServerInfo is what a backend last said of itself. It is never modified.
type ServerInfo struct {
	Dialect *command.Dialect
	// Globals lists the global names of its Lua, with spaces between.
	Globals string
	// RoundTrip is the quickest that it has answered.
	RoundTrip time.Duration
	// Fields holds the fields of INFO, and Settings those of CONFIG GET that the
	// gateway asks for. Both describe the whole server: show a client only
	// fields that say nothing of its neighbours.
	Fields   map[string]string
	Settings map[string]string
	// Persistent is what the config states, if anything.
	Persistent *bool
	// NoUnblock means that it blocks CLIENT UNBLOCK, or the CLIENT ID that that needs.
	NoUnblock bool

	databases int             // 0 if it does not say
	means     []time.Duration // by Spec.ID
}

// The time that a quick command is taken to need where the server does not say, and at most: its mean may be that of others' large ones.
const defaultMean, maxMean = time.Microsecond, 20 * time.Microsecond

// Mean returns how long the server takes for a command whose work does not grow with the data.
func (s *ServerInfo) Mean(spec *command.Spec) time.Duration {
	if spec.ID >= len(s.means) || s.means[spec.ID] == 0 {
		return defaultMean
	}
	return s.means[spec.ID]
}

// parseMeans reads INFO commandstats.
func parseMeans(stats client.Info) []time.Duration {
	specs := command.Builtin().All()
	means := make([]time.Duration, len(specs))
	for _, spec := range specs {
		field := "cmdstat_" + spec.Name
		if calls := stats.Part(field, "calls"); calls > 0 {
			means[spec.ID] = min(time.Duration(stats.Part(field, "usec"))*time.Microsecond/time.Duration(calls), maxMean)
		}
	}
	return means
}

// Unprobed returns the server info to assume until a backend has answered: that of
// the oldest supported server, with every command.
func Unprobed() *ServerInfo {
	return &ServerInfo{Dialect: command.Builtin().Dialect(nil), Fields: map[string]string{"redis_version": "7.0.0"}}
}

// Server returns the name and version that the backend gives in HELLO.
func (s *ServerInfo) Server() (name, version string) {
	if version := s.Fields["valkey_version"]; version != "" {
		return "valkey", version
	}
	return "redis", s.Fields["redis_version"]
}

// Databases returns how many a client may use: as many as the backend has, within the bounds of package keyspace.
func (s *ServerInfo) Databases() int {
	return min(max(s.databases, keyspace.UsualDatabases), keyspace.Databases)
}

// Valkey reports whether the backend is Valkey.
func (s *ServerInfo) Valkey() bool { return s.Fields["valkey_version"] != "" }

// AtLeast reports whether the backend's redis_version is major.minor or later.
// Valkey gives 7.2 there.
func (s *ServerInfo) AtLeast(major, minor int) bool {
	return slices.Compare(s.version(), []int{major, minor}) >= 0
}

// Newer reports whether the backend is of a later release than those whose options the gateway knows.
func (s *ServerInfo) Newer() bool {
	return s.AtLeast(8, 11) || slices.Compare(parseVersion(s.Fields["valkey_version"]), []int{9, 1}) > 0
}

func (s *ServerInfo) version() []int { return parseVersion(s.Fields["redis_version"]) }

func parseVersion(text string) []int {
	parts := append(strings.Split(text, "."), "")
	major, _ := strconv.Atoi(parts[0])
	minor, _ := strconv.Atoi(parts[1])
	return []int{major, minor}
}

func (s *ServerInfo) olderThan(other *ServerInfo) bool {
	return slices.Compare(s.version(), other.version()) < 0
}

// unfit says why the gateway cannot keep its promises on the backend.
func (s *ServerInfo) unfit(clustered bool) error {
	switch {
	case !s.AtLeast(7, 0):
		return fmt.Errorf("it is version %q, and sublet needs Redis 7.0 or later, or Valkey", s.Fields["redis_version"])
	case s.Fields["cluster_enabled"] == "1" && !clustered:
		return errClustered
	case s.Fields["redis_mode"] == "sentinel" || s.Fields["server_mode"] == "sentinel":
		return errors.New("it is a Sentinel, whose URL is redis+sentinel://HOST:PORT/SERVICE")
	}
	return nil
}

func settingsQuery() []string {
	return strings.Fields(`CONFIG GET databases timeout save appendonly appendfsync notify-keyspace-events slowlog-log-slower-than
		hash-max-* list-max-* set-max-* zset-max-* stream-node-max-*`)
}

func parseSettings(reply resp.Value) map[string]string {
	settings := map[string]string{}
	for i := 0; i+1 < len(reply.Elems); i += 2 {
		settings[reply.Elems[i].Text] = reply.Elems[i+1].Text
	}
	return settings
}
