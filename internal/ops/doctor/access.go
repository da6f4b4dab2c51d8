package doctor

import (
	"cmp"
	"slices"
	"strings"

	"github.com/sublet/sublet/internal/telemetry/units"
)

func dangerous() []string { return []string{"flushall", "flushdb", "keys"} }

// readAccess learns who may run the dangerous commands, without ever sending one.
func (a *audit) readAccess(n *node) error {
	known, ok, err := a.ask(n, "", append([]string{"COMMAND", "INFO"}, dangerous()...)...)
	if err != nil {
		return err
	}
	for i, command := range dangerous() {
		n.lacks[command] = ok && i < len(known.Elems) && known.Elems[i].Null
	}
	if n.predatesUsers() {
		return nil
	}
	list, _, err := a.ask(n, "who may run FLUSHALL, FLUSHDB and KEYS is unknown", "ACL", "LIST")
	for _, line := range list.Texts() {
		n.users = append(n.users, parseUser(line))
	}
	return err
}

func (n *node) predatesUsers() bool { return n.major() > 0 && n.major() < 6 }

// openTo returns the dangerous commands that a user may run, or for nil those that exist.
func (n *node) openTo(u *user) []string {
	return slices.DeleteFunc(dangerous(), func(command string) bool { return n.lacks[command] || (u != nil && !u.may(command)) })
}

func (a *audit) dangerousCommands() []Finding {
	if a.Private {
		return nil
	}
	d := draft{id: "dangerous-commands"}
	var commands, rules []string
	open, used := map[string]bool{}, false
	for _, n := range a.nodes {
		here := map[string]bool{}
		if n.users == nil {
			for _, command := range a.describeUnknownUsers(&d, n) {
				here[command] = true
			}
		}
		for _, u := range n.users {
			if may := n.openTo(&u); len(may) > 0 {
				a.describeUser(&d, n, &u, may)
				commands = append(commands, n.cli(append([]string{"ACL", "SETUSER", u.name}, u.without(may)...)...))
				rules = append(rules, u.name+": "+strings.Join(u.without(may), " "))
				for _, command := range may {
					here[command] = true
				}
			}
		}
		for _, command := range dangerous() {
			// Calls from before a command was shut off are no longer a danger.
			if here[command] {
				open[command] = true
				used = a.describeUse(&d, n, command) || used
			}
		}
	}
	names := slices.DeleteFunc(dangerous(), func(command string) bool { return !open[command] })
	if len(names) == 0 {
		return nil
	}
	d.title = "Open to clients: " + shout(names)
	d.fact("A flush erases every app's keys, and KEYS stalls every app while it walks them all.")
	if a.sharesWithDirectApps() && (open["flushdb"] || open["flushall"]) {
		d.fact("Apps behind a gateway all live in database 0, whichever database they came from, and other apps still connect directly. " +
			"One FLUSHDB there by a direct app erases them all.")
	}
	if used {
		d.title = "Open to clients, and in use: " + shout(names)
		d.say("First move the callers to SCAN and UNLINK, or behind the gateway, which confines these commands to the caller's own keys.")
	}
	a.fixAccess(&d, names, commands, rules)
	return d.finding()
}

// sharesWithDirectApps reports whether the server has both a gateway's records or apps, and outside keys.
func (a *audit) sharesWithDirectApps() bool {
	prefixes := a.census.sorted()
	outside := func(p *Prefix) bool { return p.Class == Outside || p.DB != 0 }
	inside := func(p *Prefix) bool { return !outside(p) }
	return slices.ContainsFunc(prefixes, outside) && (len(a.Apps) > 0 || slices.ContainsFunc(prefixes, inside))
}

// FlushRules returns the commands that take FLUSHALL and FLUSHDB from the users in a reply to ACL LIST who have them.
// Without such a reply, it assumes a server's first user.
func FlushRules(list []string) (commands []string) {
	if len(list) == 0 {
		list = []string{"user default on nopass +@all"}
	}
	for _, line := range list {
		u := parseUser(line)
		if may := slices.DeleteFunc([]string{"flushall", "flushdb"}, func(command string) bool { return !u.may(command) }); len(may) > 0 {
			commands = append(commands, shellWords(append([]string{"ACL", "SETUSER", u.name}, u.without(may)...)))
		}
	}
	return commands
}

func shout(commands []string) string { return strings.ToUpper(strings.Join(commands, ", ")) }

// harm is how bad it is that an app can run some of the commands.
func harm(commands []string) Severity {
	if slices.Equal(commands, []string{"keys"}) {
		return Warning
	}
	return Critical
}

func (a *audit) describeUser(d *draft, n *node, u *user, may []string) {
	who := "The user " + quote([]byte(u.name))
	switch {
	case u.nopass:
		who += ", which needs no password,"
		d.raise(harm(may))
	case u.name == "default":
		d.raise(harm(may))
	case u.name == n.endpoint.Username: // It may well be an administrator's, and someone must be able to.
		who += ", as which this audit ran,"
		d.raise(Info)
	default:
		d.raise(Warning)
	}
	d.fact("%s%s may run %s.", a.on(n), who, shout(may))
}

func (a *audit) describeUnknownUsers(d *draft, n *node) []string {
	exist := n.openTo(nil)
	switch {
	case len(exist) == 0:
	case n.predatesUsers():
		d.raise(harm(exist))
		d.fact("%s%s has no users, so every client may run %s.", a.on(n), n.server(), shout(exist))
	default:
		d.raise(Warning)
		d.fact("%sThe server would not list its users, and nothing shows that %s are shut off.", a.on(n), shout(exist))
	}
	return exist
}

func (a *audit) describeUse(d *draft, n *node, command string) bool {
	field := "cmdstat_" + command
	calls := n.info.Part(field, "calls")
	if calls > 0 {
		d.raise(Critical)
		d.fact("%s%s has run %s since the counters began, for %.1f ms on average.", a.on(n), strings.ToUpper(command),
			units.Count(calls, "time"), float64(n.info.Part(field, "usec"))/float64(calls)/1000)
	}
	return calls > 0
}

func (a *audit) fixAccess(d *draft, names, commands, rules []string) {
	first := a.nodes[0]
	if len(commands) == 0 {
		if !first.predatesUsers() {
			d.say("End each app's ACL rules, or its access string on a managed host, with: -%s", strings.Join(names, " -"))
		}
		d.say("To remove them for everyone, put this in redis.conf and restart:")
		for _, command := range names {
			d.show(`rename-command %s ""`, strings.ToUpper(command))
		}
		return
	}
	for _, command := range commands {
		d.run(command)
	}
	file := cmp.Or(first.settings["aclfile"], "redis.conf")
	if a.cluster() || first.info.Int("connected_slaves") > 0 {
		file += " (on replicas too)"
	}
	d.say("To keep it, end each user's line in %s, or its access string on a managed host, with these rules:", file)
	slices.Sort(rules)
	for _, rule := range slices.Compact(rules) {
		d.show("%s", rule)
	}
}
