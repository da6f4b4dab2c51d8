package config

import (
	"crypto/pbkdf2"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"

	"go.yaml.in/yaml/v4"
)

// stretch slows the guessing of secrets by someone who listens to peers on a backend.
const stretch = 10_000

// Digests tell configurations apart. Comments, quoting and the order of fields do not count.
type Digests struct {
	// Whole is of all that the file says, with its variables. Every version computes the same.
	Whole string
	// Shared leaves out what may differ between the gateways of one backend.
	Shared SharedDigest
}

// A SharedDigest has a part that can be shown, and one that depends on secrets.
type SharedDigest struct{ Public, Private string }

// digests needs the file to have been read as c.
func (v value) digests(c *Config) Digests {
	v.doc.budget = expansionBudget
	whole, _ := v.plain().(map[string]any)
	digests := Digests{Whole: fmt.Sprintf("%x", sha256.Sum256(canonical(whole)))}

	shown := c.Describe()
	shown.Listen, shown.TLS, shown.Admin, shown.Loops, shown.Buffers = "", false, "", 0, 0
	shown.ClientCA, shown.AdminTLS, shown.AdminClientCA = false, false, false
	shown.ReadCache, shown.ReadCacheMinReads = 0, 0
	shown.Audit, shown.StateDir = "", ""
	for _, field := range []string{"version", "listen", "tls", "admin", "audit", "state_dir", "loops", "buffers", "read_cache", "read_cache_min_reads"} {
		delete(whole, field)
	}
	apps, _ := whole["apps"].(map[string]any)
	for name, app := range shown.Apps {
		app.Listen = ""
		shown.Apps[name] = app
		if fields, ok := apps[name].(map[string]any); ok {
			delete(fields, "listen")
		}
	}
	public := sha256.Sum256(canonical(shown))
	private, _ := pbkdf2.Key(sha256.New, string(canonical(whole)), public[:], stretch, 16)
	digests.Shared = SharedDigest{Public: fmt.Sprintf("%x", public[:4]), Private: fmt.Sprintf("%x", private)}
	return digests
}

func canonical(v any) []byte {
	text, _ := json.Marshal(v) // It sorts the keys of maps.
	return text
}

// plain returns a value as maps, lists and expanded texts.
func (v value) plain() any {
	switch v.node.Kind {
	case yaml.MappingNode:
		fields := map[string]any{}
		for name, child := range v.children() {
			fields[name] = child.plain()
		}
		return fields
	case yaml.SequenceNode:
		var list []any
		_ = v.items(func(item value) error {
			list = append(list, item.plain())
			return nil
		})
		return list
	default:
		text, _ := v.expand(v.node.Value)
		return text
	}
}

// Variables returns the environment variables that a file uses and that are set, up to its first fault.
func Variables(path string) map[string]string {
	used := map[string]string{}
	text, err := readBounded(path)
	if err != nil {
		return used
	}
	_, _ = Parse(path, text, func(name string) (string, bool) {
		content, set := os.LookupEnv(name)
		if set && name != "_" {
			used[name] = content
		}
		return content, set
	})
	return used
}
