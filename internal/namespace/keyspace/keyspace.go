// Package keyspace names namespaces, and is the only code that joins a prefix
// to a key or strips one from it. It does no I/O.
package keyspace

import (
	"errors"
	"strings"

	"github.com/sublet/sublet/internal/redis/hashslot"
)

const (
	// Databases is the most databases that a namespace can have.
	Databases = 256
	// UsualDatabases is how many a server has by default, and the fewest that a namespace has.
	UsualDatabases = 16
	// Reserved is the env under which the gateway keeps its own records.
	Reserved = "sublet"
	// LibraryContext holds the cache library's records, within a namespace. Every
	// app may use it, for each tenant and as a shared prefix.
	LibraryContext = "_sublet"
	// DeadLetters starts the keys in which an app's unusable events are kept.
	DeadLetters = LibraryContext + ":dead-letters:"

	maxPart = 64
)

// A Name identifies a namespace: an app, or one tenant of it.
type Name struct{ Env, App, Tenant string }

// Parse reads a login, env.app or env.app.tenant. Its errors never quote the
// login, which may be a mistyped secret.
func Parse(login string) (Name, error) {
	env, rest, found := strings.Cut(login, ".")
	app, tenant, hasTenant := strings.Cut(rest, ".")
	switch {
	case !found:
		return Name{}, errors.New("a name is env.app or env.app.tenant, such as prod.billing")
	case !validPart(env) || !validPart(app):
		return Name{}, errors.New("an env and an app are each 1 to 64 letters, digits, _ or -")
	case env == Reserved:
		return Name{}, errors.New("the env sublet is reserved for the gateway's own records")
	case hasTenant && !ValidTenant(tenant):
		return Name{}, errBadID
	}
	return Name{Env: env, App: app, Tenant: tenant}, nil
}

// ValidPart reports whether part has the form of an environment's or an app's name.
func ValidPart(part []byte) bool { return validPart(part) }

// validPart admits no colon, @ or pattern character. So no prefix starts another
// app's, and a prefix joined to a pattern matches only itself.
func validPart[T text](part T) bool {
	for i := range len(part) {
		if !inName(part[i]) {
			return false
		}
	}
	return len(part) > 0 && len(part) <= maxPart
}

// String returns the login.
func (n Name) String() string {
	if n.Tenant == "" {
		return n.Env + "." + n.App
	}
	return n.Env + "." + n.App + "." + n.Tenant
}

// AppName returns the app that n is, or is a tenant of.
func (n Name) AppName() Name { return Name{Env: n.Env, App: n.App} }

// Prefix is that of n's app in the plain layout. A tenant's depends on a Spelling: see Space.
func (n Name) Prefix(db int) Prefix { return n.AppName().In(Plain, Spelling{}).Prefix(db) }

// Record returns the key of one of the gateway's own records.
func Record(parts ...string) string { return Reserved + ":" + strings.Join(parts, ":") }

// Anchor returns a key of a slot that never exists. A Cluster refuses a command
// that names it for as long as the slot is being migrated.
func Anchor(slot int) string { return Reserved + ":slot:" + hashslot.Tag(slot) }
