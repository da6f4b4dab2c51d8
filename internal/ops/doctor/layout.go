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

// A newcomer is an app that a fix brings in from one database.
type newcomer struct {
	name keyspace.Name
	db   int
}

// moveIn adds the steps of docs/moving-in.md. It runs none, since apps are restarted between them.
func (a *audit) moveIn(d *draft, apps []newcomer) {
	n := a.nodes[0]
	sublet := func(words ...string) { d.show("%s", shellWords(append([]string{"sublet"}, words...))) }
	var logins []string
	for _, app := range apps {
		logins = append(logins, app.name.String())
	}
	if len(a.Apps) == 0 {
		d.say("Move each app in while it runs, as docs/moving-in.md shows. Choose better names, add any password to the URLs, and start a gateway:")
		sublet(slices.Concat([]string{"init"}, logins, []string{"--redis", n.url(0)})...)
		sublet("serve")
	} else {
		d.say("Move each app in while it runs, as docs/moving-in.md shows. Add %s to sublet.yaml, or better names, and any password to the URLs below.",
			strings.Join(logins, ", "))
		sublet("reload")
	}
	for _, app := range apps {
		login := app.name.String()
		d.say("See what %s would get from database %d; --prefix and --exclude part apps that share one. Then follow it:", login, app.db)
		sublet("adopt", login, "--from", n.url(app.db), "--dry-run")
		sublet("adopt", login, "--from", n.url(app.db), "--follow")
		d.say("Once that is in step, restart the app with this URL, and database 0. Then stop adopt with Ctrl-C, and end the adoption:")
		sublet("url", login)
		sublet("adopt", login, "--forget")
	}
	d.say("The old keys stay until you delete them. Without room for a copy, stop the app, and pass --take in place of --follow.")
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
	var apps []newcomer
	for _, db := range others {
		apps = append(apps, newcomer{a.vacant(fmt.Sprint("db", db)), db})
	}
	a.moveIn(&d, apps)
	d.say("Once the databases are empty, this in redis.conf keeps it so:")
	d.show("databases 1")
	return d.finding()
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
	if slices.ContainsFunc(prefixes, func(p *Prefix) bool { return p.DB == 0 }) {
		a.moveIn(&d, []newcomer{{name, 0}})
	} else {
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
		commands = append(commands, a.nodes[0].eachKey(s.DB, stem+context+":*", rename))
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
