package keyspace

import (
	"bytes"
	"strconv"
)

// A Layout is how an app's keys are named on one backend.
type Layout uint8

// The layouts. The pinned ones are for a Cluster, where a hash tag keeps a
// namespace in one slot.
const (
	Plain         Layout = iota // prod:billing@3:t:acme:k
	Pinned                      // prod:{billing}@3:t:acme:k, for an app without tenants
	PinnedTenants               // prod:billing@3:t:{acme}:k, and prod:{billing}@3:k for the app's own
)

// The hash PlacementKey has the Spelling of an app with tenants in the field SpellingStem<app>,
// and on a Cluster each app's layout in the field LayoutStem<app>.
const (
	PlacementKey = Reserved + ":placement:1"
	LayoutStem   = "layout:"
	SpellingStem = "key:"
)

// LayoutOf returns the layout of an app.
func LayoutOf(cluster, spread, tenanted bool) Layout {
	switch {
	case !cluster || spread:
		return Plain
	case tenanted:
		return PinnedTenants
	}
	return Pinned
}

// String returns the name under which a layout is recorded.
func (l Layout) String() string { return [...]string{"spread", "pinned", "pinned-tenants"}[l] }

// ParseLayout is the inverse of String.
func ParseLayout(name string) (Layout, bool) {
	for _, l := range []Layout{Plain, Pinned, PinnedTenants} {
		if l.String() == name {
			return l, true
		}
	}
	return Plain, false
}

// A Space is a namespace in a layout, with its app's spelling of tenants.
type Space struct {
	Name
	Layout   Layout
	Spelling Spelling
}

// In returns the namespace in a layout.
func (n Name) In(layout Layout, spelling Spelling) Space { return Space{n, layout, spelling} }

// OfApp returns the space of the app that s is, or is a tenant of.
func (s Space) OfApp() Space { return s.AppName().In(s.Layout, s.Spelling) }

// Stem returns what starts a tenant's stored names after its app's prefix.
func (s Space) Stem() string {
	if s.Layout == PinnedTenants {
		return s.Spelling.Join("{"+s.Tenant+"}", "")
	}
	return s.Spelling.Join(s.Tenant, "")
}

// Prefix returns what starts the stored name of each key in database db.
// Channels use the prefix of database 0.
func (s Space) Prefix(db int) Prefix {
	number := ":"
	if db != 0 {
		number = "@" + strconv.Itoa(db) + ":"
	}
	plain, pinned := s.Env+":"+s.App+number, s.Env+":{"+s.App+"}"+number
	switch {
	case s.Layout == Plain && s.Tenant == "":
		return Prefix{start: plain}
	case s.Layout == Plain:
		return Prefix{start: plain + s.Stem()}
	case s.Layout == Pinned && s.Tenant == "":
		return Prefix{start: pinned}
	case s.Layout == Pinned:
		return Prefix{start: pinned + s.Stem()}
	case s.Tenant == "":
		return Prefix{start: pinned, tenants: plain, spelling: s.Spelling}
	}
	return Prefix{start: plain + s.Stem()}
}

// Tag returns the hash tag of the namespace's own keys in a pinned layout.
func (s Space) Tag() string {
	if s.Layout == PinnedTenants && s.Tenant != "" {
		return s.Tenant
	}
	return s.App
}

// Wide reports whether the namespace's keys lie in many of a Cluster's slots.
func (s Space) Wide() bool { return s.Layout == Plain || (s.Layout == PinnedTenants && s.Tenant == "") }

// Everything returns a pattern that matches the namespace's keys in all
// databases. It may match other keys too: sift them with Locate.
func (s Space) Everything() string {
	start := s.Env + ":" + s.App
	switch {
	case s.Layout == Pinned:
		start = s.Env + ":{" + s.App + "}"
	case s.Layout == PinnedTenants && s.Tenant == "":
		return s.Env + ":*" + s.App + "[}:@]*"
	}
	if s.Tenant == "" {
		return start + "[:@]*"
	}
	return start + "[:@]*" + s.Stem() + "*"
}

// Starts returns texts of which one starts each of the namespace's keys in
// database 0, and none starts another.
func (s Space) Starts() []string {
	if p := s.Prefix(0); p.tenants != "" {
		return []string{p.start, p.tenants + s.Spelling.Lead() + "{"}
	}
	return []string{s.Prefix(0).start}
}

// OtherDatabases is Starts for every database but 0. The texts start the keys of
// the app's other tenants too: sift them with Locate.
func (s Space) OtherDatabases() []string {
	plain, pinned := s.Env+":"+s.App+"@", s.Env+":{"+s.App+"}@"
	switch {
	case s.Layout == Pinned:
		return []string{pinned}
	case s.Layout == PinnedTenants && s.Tenant == "":
		return []string{pinned, plain}
	}
	return []string{plain}
}

// Stems returns what Split gives for the app's keys, in any layout.
func (n Name) Stems() [2]string { return [2]string{n.Env + ":" + n.App, n.Env + ":{" + n.App + "}"} }

// Locate returns the database and the bare name of a stored key, if the key is
// in the namespace.
func (s Space) Locate(stored []byte) (db int, key []byte, ok bool) {
	_, db, _, ok = Split(stored)
	if !ok {
		return 0, nil, false
	}
	key, ok = s.Prefix(db).Strip(stored)
	return db, key, ok
}

// Split takes a stored key apart, without allocating: into a stem that names its
// app, its database, and the rest.
func Split(stored []byte) (stem []byte, db int, rest []byte, ok bool) {
	env := bytes.IndexByte(stored, ':')
	end := env + 1 + bytes.IndexByte(stored[env+1:], ':')
	if env < 0 || end == env {
		return nil, 0, nil, false
	}
	stem, digits, numbered := bytes.Cut(stored[:end], []byte("@"))
	for _, digit := range digits[:min(len(digits), 4)] {
		db = 10*db + int(digit-'0')
		if digit-'0' > 9 || db == 0 {
			return nil, 0, nil, false
		}
	}
	return stem, db, stored[end+1:], db < Databases && numbered == (db > 0)
}

// Cut takes the results of Split for a key of an app in the layout, and returns its
// tenant, if any, and its name there. It reports false for a key of another layout.
func (l Layout) Cut(spelling Spelling, stem, rest []byte, tenanted bool) (tenant, key []byte, ok bool) {
	pinned := bytes.HasSuffix(stem, []byte("}"))
	if l == PinnedTenants && !pinned {
		return spelling.cutTagged(rest)
	}
	key = rest
	if tenanted {
		tenant, key, _ = spelling.Cut(rest)
	}
	return tenant, key, pinned == (l != Plain) && (l != PinnedTenants || tenant == nil)
}

// Owners returns the namespaces that may hold a stored key, in some layout: its
// app, and then its tenant if it has the form of one's. Sift them with Locate.
func Owners(stored []byte, spellingOf func(app Name) Spelling) []Name {
	stem, _, rest, ok := Split(stored)
	env, name, _ := bytes.Cut(stem, []byte(":"))
	if len(name) > 2 && name[0] == '{' && name[len(name)-1] == '}' {
		name = name[1 : len(name)-1]
	}
	if !ok || !validPart(env) || !validPart(name) {
		return nil
	}
	app := Name{Env: string(env), App: string(name)}
	spelling := spellingOf(app)
	tenant, _, ok := spelling.Cut(rest)
	if !ok {
		tenant, _, ok = spelling.cutTagged(rest)
	}
	if ok {
		return []Name{app, {Env: app.Env, App: app.App, Tenant: string(tenant)}}
	}
	return []Name{app}
}
