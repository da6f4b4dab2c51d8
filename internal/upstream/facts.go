package upstream

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sublet/sublet/internal/command"
	"github.com/sublet/sublet/internal/resp"
)

// Facts are what a backend last said of itself. They are never modified.
type Facts struct {
	Dialect *command.Dialect
	// Globals lists the global names of its Lua, with spaces between.
	Globals string
	// RoundTrip is the quickest that it has answered.
	RoundTrip time.Duration
	// Info holds the fields of INFO, and Settings those of CONFIG GET that the
	// gateway asks for. Both describe the whole server: show a client only
	// fields that say nothing of its neighbours.
	Info     map[string]string
	Settings map[string]string
}

// Unprobed returns the facts to assume until a backend has answered: those of
// the oldest supported server, with every command.
func Unprobed() *Facts {
	return &Facts{Dialect: command.Builtin().Dialect(nil), Info: map[string]string{"redis_version": "7.0.0"}}
}

// Server returns the name and version that the backend gives in HELLO.
func (f *Facts) Server() (name, version string) {
	if version := f.Info["valkey_version"]; version != "" {
		return "valkey", version
	}
	return "redis", f.Info["redis_version"]
}

// Valkey reports whether the backend is Valkey.
func (f *Facts) Valkey() bool { return f.Info["valkey_version"] != "" }

// AtLeast reports whether the backend's redis_version is major.minor or later.
// Valkey gives 7.2 there.
func (f *Facts) AtLeast(major, minor int) bool {
	return slices.Compare(f.version(), []int{major, minor}) >= 0
}

func (f *Facts) version() []int {
	parts := append(strings.Split(f.Info["redis_version"], "."), "")
	major, _ := strconv.Atoi(parts[0])
	minor, _ := strconv.Atoi(parts[1])
	return []int{major, minor}
}

func (f *Facts) olderThan(other *Facts) bool { return slices.Compare(f.version(), other.version()) < 0 }

// unfit says why the gateway cannot keep its promises on the backend.
func (f *Facts) unfit(clustered bool) error {
	switch {
	case !f.AtLeast(7, 0):
		return fmt.Errorf("it is version %q, and sublet needs Redis 7.0 or later, or Valkey", f.Info["redis_version"])
	case f.Info["cluster_enabled"] == "1" && !clustered:
		return errClustered
	case f.Info["redis_mode"] == "sentinel" || f.Info["server_mode"] == "sentinel":
		return errors.New("it is a Sentinel, whose URL is redis+sentinel://HOST:PORT/SERVICE")
	}
	return nil
}

func settingsQuery() []string {
	return strings.Fields(`CONFIG GET save appendonly appendfsync notify-keyspace-events
		hash-max-* list-max-* set-max-* zset-max-* stream-node-max-*`)
}

// ParseInfo returns the fields in the text of INFO.
func ParseInfo(text string) map[string]string {
	info := map[string]string{}
	for line := range strings.Lines(text) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok {
			info[name] = value
		}
	}
	return info
}

// Older reports whether a server's INFO shows no version, Redis's or Valkey's, as new as than, which may be empty.
func Older(info map[string]string, than string) bool {
	numbers := func(version string) (all []int) {
		for part := range strings.SplitSeq(version, ".") {
			n, _ := strconv.Atoi(part)
			all = append(all, n)
		}
		return all
	}
	older := func(field string) bool { return slices.Compare(numbers(info[field]), numbers(than)) < 0 }
	return than != "" && older("redis_version") && older("valkey_version")
}

func parseSettings(reply resp.Value) map[string]string {
	settings := map[string]string{}
	for i := 0; i+1 < len(reply.Elems); i += 2 {
		settings[reply.Elems[i].Text] = reply.Elems[i+1].Text
	}
	return settings
}
