// Package settings decides who may log in and what each login may name. A
// Directory is an immutable snapshot; it knows nothing of sockets or YAML.
package settings

import (
	"errors"
	"fmt"
	"strings"

	"github.com/sublet/sublet/internal/limits/admission"
	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/shield"
	"github.com/sublet/sublet/internal/redis/command"
)

// An App is the settings of one app.
type App struct {
	Name      keyspace.Name
	Passwords []string // any one logs in; the first is handed out
	Backend   string
	Spread    bool     // on a Cluster, its namespaces are not pinned to a slot
	Contexts  []string // allowed first segments of keys; none allows all
	Deny      []string
	Tenants   *Tenants // nil for an app without tenants
	Shield    []shield.Rule
	Limits    admission.App
}

// Tenants is the settings of an app's tenants.
type Tenants struct {
	Secret    string
	Shared    []string // prefixes that the app login may use beside t:<tenant>:
	Overrides map[string]Override
}

// An Override sets one tenant apart.
type Override struct {
	Passwords []string // replace the derived password
	Disabled  bool
	Backend   string // if not its app's
}

// CheckDeny reports what is wrong with an entry of App.Deny.
func CheckDeny(entry string) error {
	_, err := deniedBy(entry)
	return err
}

// deniedBy finds the command in an entry such as KEYS, CLIENT|KILL or "client kill".
func deniedBy(entry string) (*command.Spec, error) {
	name := strings.ToLower(strings.Join(strings.Fields(entry), "|"))
	switch spec := command.Builtin().Named(name); {
	case spec == nil:
		return nil, errors.New("no such command: write a name such as KEYS, or CLIENT|KILL for a subcommand")
	case name == "auth" || name == "hello" || name == "quit" || name == "reset":
		return nil, fmt.Errorf("%s cannot be denied: clients need it to log in and out", spec.Title())
	default:
		return spec, nil
	}
}

// CheckContext reports what is wrong with an entry of App.Contexts.
func CheckContext(context string) error {
	if context == "" || strings.ContainsAny(context, ":*") {
		return errors.New("a context is the text before a key's first colon, such as session: it is not empty, and has no colon or *")
	}
	return nil
}

// CheckShared reports what is wrong with an entry of Tenants.Shared.
func CheckShared(prefix string) error {
	if n := min(len(prefix), len(keyspace.TenantMark)); prefix[:n] == keyspace.TenantMark[:n] {
		return errors.New("a shared prefix cannot be empty or overlap t:, which starts the tenants' own keys")
	}
	if strings.HasSuffix(prefix, "*") {
		return errors.New("a shared prefix is plain text and not a pattern: drop the *")
	}
	return nil
}
