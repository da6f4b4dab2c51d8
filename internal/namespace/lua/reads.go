package lua

import (
	"slices"
	"strings"

	"github.com/sublet/sublet/internal/redis/command"
)

// maxExamined bounds the text that DeclaresReads looks at, since it does so for each run.
const maxExamined = 8 << 10

// DeclaresReads reports whether a script's text shows that it reads no key but those in
// KEYS. It knows only the form redis.call('get', KEYS[1]), and says no when in doubt.
func DeclaresReads(body string) bool {
	if len(body) > maxExamined {
		return false
	}
	all := slices.Collect(tokens(body))
	for i, t := range all {
		switch {
		case t.text == "KEYS" && i > 0 && all[i-1].text == "#":
		case t.text == "KEYS" && !isKeyArgument(all, i):
			return false // It may be changed.
		case isAPI(t) && !callsWithKey(all[i:]):
			return false
		}
	}
	return true
}

// isKeyArgument reports whether the KEYS at i stands as in redis.call('get', KEYS[1]).
func isKeyArgument(all []token, i int) bool {
	const lead = 6 // redis . call ( 'get' ,
	return i >= lead && isAPI(all[i-lead]) && callsWithKey(all[i-lead:])
}

// callsWithKey reports whether tokens start a call whose command names one key, taken from KEYS.
func callsWithKey(call []token) bool {
	form := strings.Fields("* . call|pcall ( * , KEYS [ * ] ,|)")
	if len(call) < len(form) {
		return false
	}
	for i, want := range form {
		if want != "*" && !slices.Contains(strings.Split(want, "|"), call[i].text) {
			return false
		}
	}
	name := commandName(call[4])
	if name == "" {
		return false
	}
	path := pathOf(command.Builtin().Named(strings.ToLower(name)))
	return path == oneKey || (path == allKeys && call[len(form)-1].text == ")")
}
