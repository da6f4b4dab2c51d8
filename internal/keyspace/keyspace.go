// Package keyspace names namespaces, and is the only code that joins a prefix
// to a key or strips one from it. It does no I/O.
package keyspace

import (
	"bytes"
	"errors"
	"strconv"
	"strings"
)

const (
	// Databases is how many databases each namespace has.
	Databases = 16
	// Reserved is the env under which the gateway keeps its own records.
	Reserved = "sublet"
	// LibraryContext holds the cache library's records, within a namespace. Every
	// app may use it, for each tenant and as a shared prefix.
	LibraryContext = "_sublet"
	// DeadLetters starts the keys in which an app's unusable events are kept.
	DeadLetters = LibraryContext + ":dead-letters:"
	// TenantMark starts a tenant's keys, as its app sees them.
	TenantMark = "t:"

	maxPart   = 64
	maxTenant = 128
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
	case !valid(env, maxPart, false) || !valid(app, maxPart, false):
		return Name{}, errors.New("an env and an app are each 1 to 64 letters, digits, _ or -")
	case env == Reserved:
		return Name{}, errors.New("the env sublet is reserved for the gateway's own records")
	case hasTenant && !ValidTenant(tenant):
		return Name{}, errors.New("a tenant is 1 to 128 letters, digits, _, - or dots")
	}
	return Name{Env: env, App: app, Tenant: tenant}, nil
}

// ValidTenant reports whether tenant can name a tenant.
func ValidTenant(tenant string) bool { return valid(tenant, maxTenant, true) }

// valid admits no colon, @ or pattern character. So no prefix starts another
// namespace's, and a prefix joined to a pattern matches only itself.
func valid[T string | []byte](part T, limit int, dots bool) bool {
	for i := range len(part) {
		c := part[i]
		if (c|0x20)-'a' > 'z'-'a' && c-'0' > 9 && c != '_' && c != '-' && (c != '.' || !dots) {
			return false
		}
	}
	return len(part) > 0 && len(part) <= limit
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

// Prefix returns what starts the stored name of each key in database db.
// Channels use the prefix of database 0.
func (n Name) Prefix(db int) Prefix {
	prefix := n.Env + ":" + n.App
	if db != 0 {
		prefix += "@" + strconv.Itoa(db)
	}
	if n.Tenant != "" {
		return Prefix(prefix + ":" + TenantMark + n.Tenant + ":")
	}
	return Prefix(prefix + ":")
}

// Everything returns a pattern that matches the namespace's keys in all
// databases. It may match other keys too: sift them with Locate.
func (n Name) Everything() string {
	pattern := n.Env + ":" + n.App + "[:@]*"
	if n.Tenant != "" {
		pattern += TenantMark + n.Tenant + ":*"
	}
	return pattern
}

// OtherDatabases returns what starts the namespace's keys in every database but
// 0. It starts those of the app's other tenants too: sift them with Locate.
func (n Name) OtherDatabases() string { return n.Stem() + "@" }

// Stem returns what starts the app's stored keys in every database.
func (n Name) Stem() string { return n.Env + ":" + n.App }

// Split takes a stored key apart, without allocating: into the Stem of its app,
// its database, and its name as the app sees it.
func Split(stored []byte) (stem []byte, db int, key []byte, ok bool) {
	env := bytes.IndexByte(stored, ':')
	end := env + 1 + bytes.IndexByte(stored[env+1:], ':')
	if env < 0 || end == env {
		return nil, 0, nil, false
	}
	stem, digits, numbered := bytes.Cut(stored[:end], []byte("@"))
	for _, digit := range digits[:min(len(digits), 3)] {
		if db = 10*db + int(digit-'0'); digit-'0' > 9 || db == 0 {
			return nil, 0, nil, false
		}
	}
	return stem, db, stored[end+1:], db < Databases && numbered == (db > 0)
}

// Owners returns the namespaces that hold a stored key: its app, and then its
// tenant if it has the form of one's.
func Owners(stored []byte) []Name {
	stem, _, key, ok := Split(stored)
	env, name, _ := bytes.Cut(stem, []byte(":"))
	if !ok || !valid(env, maxPart, false) || !valid(name, maxPart, false) {
		return nil
	}
	app := Name{Env: string(env), App: string(name)}
	if tenant, _, ok := CutTenant(key); ok {
		return []Name{app, {Env: app.Env, App: app.App, Tenant: string(tenant)}}
	}
	return []Name{app}
}

// Locate returns the database and the bare name of a stored key, if the key is
// in the namespace.
func (n Name) Locate(stored []byte) (db int, key []byte, ok bool) {
	if at := len(n.Env) + 1 + len(n.App); len(stored) > at && stored[at] == '@' {
		digits, _, _ := bytes.Cut(stored[at+1:], []byte(":"))
		number, err := strconv.Atoi(string(digits))
		if err != nil || number < 0 || number >= Databases {
			return 0, nil, false
		}
		db = number
	}
	key, ok = n.Prefix(db).Strip(stored)
	return db, key, ok
}

// A Prefix starts every stored name in one database of one namespace.
type Prefix string

// Append appends the stored form of a key, channel or pattern to dst.
func (p Prefix) Append(dst, name []byte) []byte { return append(append(dst, p...), name...) }

// Join returns the stored form of a key, channel or pattern.
func (p Prefix) Join(name string) string { return string(p) + name }

// Strip returns the bare form of a stored name, if it has the prefix.
func (p Prefix) Strip(stored []byte) ([]byte, bool) {
	if len(stored) < len(p) || string(stored[:len(p)]) != string(p) {
		return nil, false
	}
	return stored[len(p):], true
}

// CutTenant splits an app's key of the form t:<tenant>:<rest>.
func CutTenant(key []byte) (tenant, rest []byte, ok bool) {
	if len(key) < len(TenantMark) || string(key[:len(TenantMark)]) != TenantMark {
		return nil, key, false
	}
	body := key[len(TenantMark):]
	end := bytes.IndexByte(body[:min(len(body), maxTenant+1)], ':')
	if end < 0 || !valid(body[:end], maxTenant, true) {
		return nil, key, false
	}
	return body[:end], body[end+1:], true
}

// Record returns the key of one of the gateway's own records.
func Record(parts ...string) string { return Reserved + ":" + strings.Join(parts, ":") }
