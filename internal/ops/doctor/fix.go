package doctor

import (
	"fmt"
	"net"
	"slices"
	"strings"
)

const noteWidth = 96

// A draft is a finding that is being written.
type draft struct {
	id       string
	severity Severity
	title    string
	facts    []string
	fix      []string
}

func (d *draft) fact(format string, args ...any) {
	d.facts = append(d.facts, fmt.Sprintf(format, args...))
}

// raise makes the finding at least that severe.
func (d *draft) raise(s Severity) {
	if s.Rank() > d.severity.Rank() {
		d.severity = s
	}
}

// say adds a comment to the fix. No text can break out of it.
func (d *draft) say(format string, args ...any) {
	line := "#"
	for word := range strings.FieldsSeq(fmt.Sprintf(format, args...)) {
		if len(line)+1+len(word) > noteWidth && line != "#" {
			d.fix = append(d.fix, line)
			line = "#"
		}
		line += " " + word
	}
	d.fix = append(d.fix, line)
}

// show adds a line that belongs in a file.
func (d *draft) show(format string, args ...any) {
	d.fix = append(d.fix, "#   "+fmt.Sprintf(format, args...))
}

func (d *draft) run(command string) { d.fix = append(d.fix, command) }

func (d *draft) finding() []Finding {
	return []Finding{{ID: d.id, Severity: d.severity, Title: d.title, Evidence: strings.Join(d.facts, "\n"), Fix: strings.Join(d.fix, "\n")}}
}

// cli returns a redis-cli command for the node. It names no user or password: the
// login that audits should not be able to mend.
func (n *node) cli(args ...string) string {
	words := []string{"redis-cli", "-s", n.endpoint.Address}
	if host, port, err := net.SplitHostPort(n.endpoint.Address); err == nil && n.endpoint.Network != "unix" {
		words = []string{"redis-cli", "-h", host, "-p", port}
	}
	if n.endpoint.TLS != nil {
		words = append(words, "--tls")
	}
	return shellWords(append(words, args...))
}

// url returns the node's URL, with no user or password.
func (n *node) url(db int) string {
	scheme := "redis://"
	if n.endpoint.TLS != nil {
		scheme = "rediss://"
	}
	switch {
	case n.endpoint.Network == "unix" && db == 0:
		return "unix://" + n.endpoint.Address
	case n.endpoint.Network == "unix":
		return fmt.Sprintf("unix://%s?db=%d", n.endpoint.Address, db)
	case db == 0:
		return scheme + n.endpoint.Address
	}
	return fmt.Sprintf("%s%s/%d", scheme, n.endpoint.Address, db)
}

// shellWords returns a command line. It changes words.
func shellWords(words []string) string {
	for i, word := range words {
		const safe = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789%+,-./:@_"
		if word == "" || strings.Trim(word, safe) != "" {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}

// eachKey returns a pipeline that runs a command for the keys of one database that match
// a pattern, and counts the replies. command is a substitution for sed, from a name to a command.
func (n *node) eachKey(db int, pattern, command string) string {
	var database, match []string
	if db != 0 {
		database = []string{"-n", fmt.Sprint(db)}
	}
	if pattern != "*" {
		match = []string{"--pattern", pattern}
	}
	script := `s/[\\"]/\\&/g; ` + command
	return n.cli(slices.Concat(database, []string{"--scan"}, match)...) + " |\n  LC_ALL=C sed -E '" + script + "' |\n  " +
		n.cli(database...) + " | sort | uniq -c"
}

// set adds the change of one setting to a fix.
func (a *audit) set(d *draft, nodes []*node, name, value string) {
	where := "To keep it, put this in redis.conf"
	for _, n := range nodes {
		if n.lacks["CONFIG"] {
			where = "CONFIG is blocked, so set this in the host's parameters, or in redis.conf"
		} else {
			d.run(n.cli("CONFIG", "SET", name, value))
		}
	}
	if a.cluster() || nodes[0].info.Int("connected_slaves") > 0 {
		where += ", on replicas too"
	}
	d.say("%s:", where)
	d.show("%s %s", name, value)
}
