package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/telemetry/units"
)

// listed is how many things of a kind one finding names.
const listed = 8

func (t *Tally) describe() string {
	if t.Bytes == 0 {
		return units.Count(t.Keys, "key")
	}
	return units.Count(t.Keys, "key") + " (" + units.Bytes(t.Bytes) + ")"
}

// env returns the environment in which to suggest new namespaces.
func (a *audit) env() string {
	for _, p := range a.census.sorted() {
		if env, _, ok := strings.Cut(p.Namespace, "."); ok {
			return env
		}
	}
	if len(a.Apps) > 0 {
		return a.Apps[0].Name.Env
	}
	return append(slices.Clone(a.Envs), "prod")[0]
}

// vacant returns an app's name that holds no keys, so that none can be overwritten or mixed.
func (a *audit) vacant(app string) keyspace.Name {
	name := keyspace.Name{Env: a.env(), App: app}
	for n := 2; slices.ContainsFunc(a.owners(), func(o *owner) bool { return o.name == name.String() }); n++ {
		name.App = fmt.Sprintf("%s-%d", app, n)
	}
	return name
}

// inScheme returns a regular expression for the names that a fix must not rename.
func (a *audit) inScheme() string {
	envs := maps.Clone(a.census.scheme.envs)
	envs[a.env()] = true
	return "^(" + keyspace.Reserved + "|(" + strings.Join(slices.Sorted(maps.Keys(envs)), "|") + "):[^:]+):"
}

func (a *audit) logicalDatabases() []Finding {
	sizes := map[int]int64{}
	for _, n := range a.nodes {
		for db, listed := range n.databases {
			sizes[db] += listed.Keys
		}
	}
	others := slices.DeleteFunc(slices.Sorted(maps.Keys(sizes)), func(db int) bool { return db == 0 })
	if len(others) == 0 {
		return nil
	}
	d := draft{id: "logical-databases", severity: Warning, title: "Logical databases stand in for isolation"}
	var each []string
	for _, db := range slices.Sorted(maps.Keys(sizes)) {
		each = append(each, fmt.Sprintf("db%d has %s", db, units.Count(sizes[db], "key")))
	}
	d.fact("%s.", strings.Join(each, ", "))
	d.fact("Databases share one memory limit, one policy and one FLUSHALL, and any client can SELECT another. A gateway uses only database 0.")
	if a.cluster() {
		d.say("Give each database's app a namespace of its own, copy its keys there, and delete the old ones.")
		return d.finding()
	}
	d.say("With its app stopped, move each database into database 0, under a prefix of its own. A name that is taken there is not overwritten.")
	n := a.nodes[0]
	for _, db := range others {
		name := a.vacant(fmt.Sprint("db", db))
		d.say("Through the gateway, the login %s then finds the keys of database %d under their old names.", name, db)
		if a.holdsNamespaces(db) {
			d.run(n.eachKey(db, "*", "/"+a.inScheme()+"/!d; ", `s/.*/MOVE "&" 0/`))
		}
		d.run(n.eachKey(db, "*", "/"+a.inScheme()+"/d; ", fmt.Sprintf(`s/.*/RENAMENX "&" "%s&"/`, name.Prefix(0)), fmt.Sprintf(`s/.*/MOVE "%s&" 0/`, name.Prefix(0))))
	}
	d.say("Once they are empty, this in redis.conf keeps it so:")
	d.show("databases 1")
	return d.finding()
}

func (a *audit) holdsNamespaces(db int) bool {
	return slices.ContainsFunc(a.census.sorted(), func(p *Prefix) bool { return p.DB == db && p.Class != Outside })
}

// keysOutsideScheme leaves the fix for other databases to logicalDatabases.
func (a *audit) keysOutsideScheme() []Finding {
	var outside Tally
	var prefixes []*Prefix
	for _, p := range a.census.sorted() {
		if p.Class == Outside {
			outside.add(p.Tally)
			prefixes = append(prefixes, p)
		}
	}
	if outside.Keys == 0 {
		return nil
	}
	d := draft{id: "keys-outside-scheme", severity: Warning, title: "Keys belong to no app"}
	d.fact("Without env:app: in front, nothing stops two apps from choosing the same name. That holds for %s, or %s of all.", outside.describe(), units.Percent(outside.Keys, a.census.total.Keys))
	for _, p := range prefixes[:min(len(prefixes), listed)] {
		d.fact("%s%s: %s, such as %s.", p.Pattern, inDatabase(p.DB), p.describe(), p.Example)
	}
	if len(prefixes) > listed {
		d.fact("And %s more.", units.Number(len(prefixes)-listed))
	}
	name := a.vacant("legacy")
	d.say("If one of those first segments is an environment, pass it as --env instead.")
	switch {
	case a.cluster():
		d.say("A Cluster cannot rename a key into another slot. Copy each app's keys into its namespace with `sublet adopt`, and then delete these, or let them expire.")
	case slices.ContainsFunc(prefixes, func(p *Prefix) bool { return p.DB == 0 }):
		d.say("With their apps stopped, give the keys an owner. Through the gateway, the login %s then finds them under their old names. "+
			"For several apps, run it for each with its own --pattern and prefix.", name)
		d.run(a.nodes[0].eachKey(0, "*", "/"+a.inScheme()+"/d; ", fmt.Sprintf(`s/.*/RENAMENX "&" "%s&"/`, name.Prefix(0))))
	default:
		d.say("They are all in other databases: the fix for logical-databases gives them an owner.")
	}
	d.say("An app that connects directly can be held to its prefix by these ACL rules:")
	d.show("resetkeys ~%s*", name.Prefix(0))
	return d.finding()
}

func inDatabase(db int) string {
	if db == 0 {
		return ""
	}
	return fmt.Sprint(" in db", db)
}

// A stray is a prefix of keys with no tenant, in a context whose other keys have one.
type stray struct {
	*Prefix

	beside *Prefix
}

func (a *audit) strays() (strays []stray) {
	type place struct{ namespace, context string }
	prefixes, tenanted := a.census.sorted(), map[place]*Prefix{}
	for _, p := range prefixes {
		if _, mark, context := p.parts(); mark != "" && context != "" {
			at := place{p.Namespace, context}
			tenanted[at] = cmp.Or(tenanted[at], p)
		}
	}
	for _, p := range prefixes {
		_, mark, context := p.parts()
		if beside := tenanted[place{p.Namespace, context}]; beside != nil && mark == "" && context != keyspace.LibraryContext && !a.shares(p.Namespace, context) {
			strays = append(strays, stray{p, beside})
		}
	}
	return strays
}

// shares reports whether the config lets a context have keys that are no tenant's.
func (a *audit) shares(login, context string) bool {
	app := a.apps[login]
	return app != nil && app.Tenants != nil && slices.ContainsFunc(slices.Concat(app.Tenants.Shared, app.Streams), func(prefix string) bool {
		return strings.HasPrefix(prefix, context+":") || strings.HasPrefix(context+":", prefix)
	})
}

func (a *audit) untenantedKeys() []Finding {
	strays := a.strays()
	if len(strays) == 0 {
		return nil
	}
	d := draft{id: "untenanted-keys", severity: Warning, title: "Keys with no tenant lie beside tenants' keys"}
	var commands, shared []string
	for _, s := range strays[:min(len(strays), listed)] {
		d.fact("%s%s has %s with no tenant, such as %s, beside %s in %s.", s.Pattern, inDatabase(s.DB), units.Count(s.Keys, "key"), s.Example, units.Number(s.beside.Keys), s.beside.Pattern)
		stem, _, context := s.parts()
		_, mark, _ := s.beside.parts()
		rename := fmt.Sprintf(`s/^.{%d}(.*)/RENAMENX "&" "%s%s:unassigned:\1"/`, len(stem), stem, mark)
		commands = append(commands, a.nodes[0].eachKey(s.DB, stem+context+":*", "", rename))
		if s.Namespace != "" {
			shared = append(shared, fmt.Sprintf(`%s: {tenants: {shared: ["%s:"]}}`, s.Namespace, context))
		}
	}
	if len(strays) > listed {
		d.fact("And %s more.", units.Number(len(strays)-listed))
	}
	d.fact("Code that forgets the tenant serves one tenant's data to all the others.")
	d.say("Mend the code that writes them; for an app with tenants, the gateway refuses such keys.")
	if a.cluster() {
		d.say("Then delete them, or let them expire: a Cluster cannot rename a key into another slot.")
	} else {
		d.say("Then move them out of every tenant's sight:")
		for _, command := range slices.Compact(commands) {
			d.run(command)
		}
	}
	if len(shared) > 0 {
		d.say("If they are meant for all tenants, add this to apps in sublet.yaml instead:")
		d.show("%s", shared[0])
	}
	return d.finding()
}
