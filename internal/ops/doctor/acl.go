package doctor

import (
	"slices"
	"strings"
)

// A user is a line of ACL LIST, without its passwords.
type user struct {
	name      string
	enabled   bool // and has some way to log in
	nopass    bool
	rules     []string
	selectors [][]string
}

func parseUser(line string) user {
	words := append(strings.Fields(line), "", "")
	u := user{name: words[1]}
	on, hasPassword, inSelector := false, false, false
	for _, word := range words[2:] {
		if rest, ok := strings.CutPrefix(word, "("); ok && !inSelector {
			word = rest
			inSelector = true
			u.selectors = append(u.selectors, nil)
		}
		switch {
		case word == "":
		case inSelector:
			// A pattern may end in a parenthesis too, but a selector ends with its commands.
			if (word[0] == '+' || word[0] == '-') && strings.HasSuffix(word, ")") {
				word = word[:len(word)-1]
				inSelector = false
			}
			last := &u.selectors[len(u.selectors)-1]
			*last = append(*last, word)
		case word == "on":
			on = true
		case word == "nopass":
			u.nopass = true
		case word[0] == '#':
			hasPassword = true
		default:
			u.rules = append(u.rules, word)
		}
	}
	u.enabled = on && (u.nopass || hasPassword)
	return u
}

// may reports whether the user can run one of the dangerous commands in some form.
func (u *user) may(command string) bool {
	return u.enabled && (allows(u.rules, command) || u.maySelect(command))
}

func (u *user) maySelect(command string) bool {
	return slices.ContainsFunc(u.selectors, func(rules []string) bool { return allows(rules, command) })
}

// allows applies rules in order, as Redis does.
func allows(rules []string, command string) (allowed bool) {
	covering := []string{command, "@all", "@keyspace", "@slow", "@dangerous", "@write"}
	if command == "keys" {
		covering[len(covering)-1] = "@read"
	}
	for _, rule := range rules {
		subject, _, _ := strings.Cut(strings.ToLower(rule[1:]), "|")
		if (rule[0] == '+' || rule[0] == '-') && slices.Contains(covering, subject) {
			allowed = rule[0] == '+'
		}
	}
	return allowed
}

// without returns the rules for ACL SETUSER that take commands from the user. A
// selector cannot be edited, so all are then written anew.
func (u *user) without(commands []string) []string {
	var removals []string
	for _, command := range commands {
		removals = append(removals, "-"+command)
	}
	if !slices.ContainsFunc(commands, u.maySelect) {
		return removals
	}
	rules := append(slices.Clone(removals), "clearselectors")
	for _, selector := range u.selectors {
		rules = append(rules, "("+strings.Join(slices.Concat(selector, removals), " ")+")")
	}
	return rules
}
