package migrate

import (
	"slices"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/namespace/lua"
	"github.com/sublet/sublet/internal/namespace/shield"
)

// A keySet is what moves with a namespace: its keys, and the records that go with them.
type keySet struct {
	name     keyspace.Name
	tenanted bool
	spelling keyspace.Spelling
	// apart are the tenants that an app leaves, since they have a backend of their own.
	apart map[string]bool
}

// covers reports whether an owner's scripts, functions and marks are in the key set.
func (s *keySet) covers(owner keyspace.Name) bool {
	return owner == s.name || (s.tenanted && owner.AppName() == s.name && !s.apart[owner.Tenant])
}

// pattern matches all stored names in the key set, in any layout, and others.
func (s *keySet) pattern() string {
	pattern := "*" + s.name.Env + "[:.]*" + s.name.App + "*"
	if s.name.Tenant != "" {
		pattern += s.name.Tenant + "*"
	}
	return pattern
}

// starts returns texts of which one starts each stored name in the key set, and none another.
func (s *keySet) starts(layout keyspace.Layout) []string {
	space := s.name.In(layout, s.spelling)
	starts := slices.Concat(space.Starts(), space.OtherDatabases())
	for _, start := range starts {
		starts = append(starts, shield.Record(start))
	}
	return append(starts, lua.RecordStem, shield.FlushMarkStem)
}

// A renaming turns the key set's stored names in one layout into those in another.
type renaming struct {
	*keySet

	from, to keyspace.Layout
}

func (r renaming) reversed() renaming { return renaming{r.keySet, r.to, r.from} }

// key is rename, but only for the keys that clients see.
func (r renaming) key(stored string) (string, bool) {
	db, key, ok := r.name.In(r.from, r.spelling).Locate([]byte(stored))
	if !ok {
		return "", false
	}
	if tenant, _, tenants := r.spelling.Cut(key); tenants && r.apart[string(tenant)] {
		return "", false
	}
	if r.from == r.to {
		return stored, true
	}
	return r.name.In(r.to, r.spelling).Prefix(db).Join(string(key)), true
}

// rename reports false for a name that is outside the key set.
func (r renaming) rename(stored string) (string, bool) {
	if key, ok := shield.KeyOf(stored); ok {
		key, ok = r.key(key)
		return shield.Record(key), ok
	}
	if owner, ok := shield.OwnerOfMark(stored); ok {
		return shield.FlushMark(owner.In(r.to, r.spelling)), r.covers(owner) && stored == shield.FlushMark(owner.In(r.from, r.spelling))
	}
	if owner, ok := lua.OwnerOfRecord(stored); ok {
		record := lua.RecordOf(owner.In(r.from, r.spelling))
		tier := slices.Index(record[:], stored)
		return lua.RecordOf(owner.In(r.to, r.spelling))[max(tier, 0)], r.covers(owner) && tier >= 0
	}
	return r.key(stored)
}

// pairs returns those of some stored names that are in the key set.
func (r renaming) pairs(names []string) []pair { return pairsOf(r, names) }
