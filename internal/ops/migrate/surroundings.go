package migrate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/ops/doctor"
	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/glob"
	"github.com/sublet/sublet/internal/telemetry/units"
)

const (
	// maxPrefixes bounds the prefixes that are counted, and listedPrefixes those that are reported.
	maxPrefixes    = 4096
	listedPrefixes = 20
	longestPrefix  = 64
)

// Surroundings are what a person needs to see whether an adoption takes the right keys, and whether they are safe.
type Surroundings struct {
	// Prefixes are the most common starts of the names that it takes, where it takes a whole database.
	Prefixes []PrefixCount `json:"prefixes,omitempty"`
	// Left are the source's other databases that have keys. If Prefix is a namespace's, they are that namespace's.
	Left []DatabaseCount `json:"left,omitempty"`
	// FlushRules are the commands that keep the backend's direct clients from flushing it, if they can now.
	FlushRules []string `json:"flush_rules,omitempty"`
}

// A PrefixCount is how many names start with a text. Those without a separator count under "".
type PrefixCount struct {
	Prefix string `json:"prefix"`
	Keys   int    `json:"keys"`
}

// A DatabaseCount is the keys of one database. It has a Prefix if it is a namespace's.
type DatabaseCount struct {
	DB     int    `json:"db"`
	Prefix string `json:"prefix,omitempty"`
	Keys   int    `json:"keys"`
}

// A prefixCounter counts names by their first segment.
type prefixCounter map[string]int

func (c prefixCounter) add(name string) {
	prefix := strings.Clone(name[:strings.IndexAny(name[:min(len(name), longestPrefix)], ":_/|.")+1])
	if _, known := c[prefix]; !known && len(c) == maxPrefixes { // Names that start with an id must not crowd out a real prefix.
		rarest := slices.Min(slices.Collect(maps.Values(c)))
		maps.DeleteFunc(c, func(_ string, keys int) bool { return keys <= 2*rarest })
	}
	c[prefix]++
}

func (c prefixCounter) commonest() (counts []PrefixCount) {
	for prefix, keys := range c {
		counts = append(counts, PrefixCount{prefix, keys})
	}
	slices.SortFunc(counts, func(a, b PrefixCount) int { return cmp.Or(b.Keys-a.Keys, strings.Compare(a.Prefix, b.Prefix)) })
	return counts[:min(len(counts), listedPrefixes)]
}

// left returns the databases that the adoption does not take.
func (a *adopter) left() (left []DatabaseCount, err error) {
	if owners := keyspace.Owners([]byte(a.Prefix), a.settings.Directory.Spelling); len(owners) > 0 && a.SourceDB == 0 {
		if left, err = a.leftOfNamespace(owners[len(owners)-1]); err != nil || len(left) > 0 {
			return left, err
		}
	}
	left, err = a.otherDatabases()
	return slices.DeleteFunc(left, func(c DatabaseCount) bool { return c.DB == 0 && a.home.is(a.sourceIDs) }), err
}

// otherDatabases returns those of the source that have keys, but for the adopted one.
func (a *adopter) otherDatabases() (left []DatabaseCount, err error) {
	infos, err := infoOf(a.source)
	if err != nil {
		return nil, err
	}
	for field := range infos[0] {
		db, err := strconv.Atoi(strings.TrimPrefix(field, "db"))
		if err == nil && db != a.SourceDB {
			left = append(left, DatabaseCount{DB: db, Keys: int(infos[0].Part(field, "keys"))})
		}
	}
	slices.SortFunc(left, func(a, b DatabaseCount) int { return a.DB - b.DB })
	return left, nil
}

// checkEmptySource refuses to begin following nothing, which is most likely a typing mistake: the app would be
// restarted without its keys. A run that carries on from another may have deletes to mirror.
func (a *adopter) checkEmptySource() error {
	header := recordsOf(a.name, a.DB, a.to.cluster).header()
	begun, err := a.home.Call(header, "EXISTS", header)
	if err != nil || begun.Int() > 0 {
		return err
	}
	prefixes := prefixCounter{}
	err = scanOnce(a.source, "*", a.guard, func(names []string) error {
		for _, name := range slices.DeleteFunc(names, a.skips) {
			prefixes.add(name)
		}
		return a.checkpoint()
	})
	if err != nil {
		return err
	}
	databases, err := a.otherDatabases()
	if err != nil {
		return err
	}
	var places []string
	for _, p := range prefixes.commonest() {
		places = append(places, fmt.Sprintf("the prefix %q (%s)", p.Prefix, units.Count(p.Keys, "key")))
	}
	for _, d := range databases {
		places = append(places, fmt.Sprintf("database %d (%s)", d.DB, units.Count(d.Keys, "key")))
	}
	return fmt.Errorf("there is no key to follow in %s. The source has %s. Check --from, --prefix and --exclude; an app that really has no keys there needs no adopt",
		a.origin(), cmp.Or(strings.Join(places, ", "), "no app's keys at all"))
}

// leftOfNamespace counts the keys of a namespace at the source that lie outside the prefix.
func (a *adopter) leftOfNamespace(owner keyspace.Name) (left []DatabaseCount, err error) {
	space := owner.In(keyspace.Plain, keyspace.Spelling{})
	if policy := a.settings.Directory.Policy(owner); policy != nil {
		space = policy.Space(owner, a.source.Servers().Cluster)
	}
	taken, _, ok := space.Locate([]byte(a.Prefix))
	if !ok {
		return nil, nil
	}
	var keys [keyspace.Databases]int
	err = scanOnce(a.source, "*"+glob.Escape(owner.App)+"*", a.guard, func(names []string) error {
		for _, name := range names {
			if db, _, ok := space.Locate([]byte(name)); ok && db != taken {
				keys[db]++
			}
		}
		return a.checkpoint()
	})
	for db, count := range keys {
		if count > 0 {
			left = append(left, DatabaseCount{db, space.Prefix(db).String(), count})
		}
	}
	return left, err
}

// flushRules is for a backend that is also the source, and so has clients of its own.
func (a *adopter) flushRules() ([]string, error) {
	if !a.home.is(a.sourceIDs) {
		return nil, nil
	}
	address := a.home.Servers().Primaries[0].Address
	if a.Take { // Even a command's first use takes memory, and renames may have none to spare.
		g := a.guard.add("backend "+a.home.name, a.home.Client, address)
		if g.evicts() && g.free() < workingRoom {
			return doctor.FlushRules(nil), nil
		}
	}
	users, err := a.home.CallAt(address, "ACL", "LIST")
	if err != nil && client.ErrorCode(err) == "" {
		return nil, err
	}
	return doctor.FlushRules(users.Texts()), nil
}
