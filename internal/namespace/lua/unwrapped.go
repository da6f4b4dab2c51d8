package lua

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sublet/sublet/internal/redis/command"
)

// A script needs no prelude if every key that it can name comes straight from KEYS, as in
//
//	local key = KEYS[1]
//	if redis.call('get', key) == ARGV[1] then return redis.call('del', KEYS[1]) end
//
// The gateway has checked those keys and given them the prefix, and the script never looks at them.
//
// That is decided on the text, like all that isolation rests on. Each form below has only one reading from its first
// word on, and the text outside them may not hold redis, server or KEYS, or the name of a variable that has a key.
// No form holds a line end, or a comment could hide its start from the server and leave KEYS to be read as other code.

var (
	callForm   = regexp.MustCompile(`^redis\.p?call[ \t]*\([ \t]*('\w+'|"\w+")`)
	keyForm    = regexp.MustCompile(`^[ \t]*,[ \t]*(?:KEYS\[([1-9]\d{0,3})\]|(\w+))[ \t]*[,)]`)
	helperForm = regexp.MustCompile(`^redis\.(?:error_reply|status_reply|sha1hex|replicate_commands)\(`)
	// What follows the key must end the statement. Of the globals, only _VERSION could stand in for a variable out of scope.
	variableForm = regexp.MustCompile(`^(local +([a-z]\w*) *= *KEYS\[([1-9]\d{0,3})\])\s*(?:;|(?:local|if|for|while|return|redis)\b)`)
	wordForm     = regexp.MustCompile(`\w+`)
)

// An unwrapping is what has been found of those forms in a script.
type unwrapping struct {
	text      strings.Builder // what the server is to run
	outside   strings.Builder // all but the forms
	variables []string
	keys      int // the highest index into KEYS
}

// unwrap returns the code to run in place of one that needs no prelude, and how many keys that takes.
func unwrap(code, globals string) (text string, keys int, ok bool) {
	if len(code) > maxExamined || strings.Contains(code, "\x00") { // Lua takes a NUL for part of a number, or for a dot.
		return "", 0, false
	}
	if p := newPrelude(code, globals); len(p.replaced) > 1 || len(p.hidden) > 0 {
		return "", 0, false
	}
	var u unwrapping
	var before token
	from := 0
	// Tokens only keep a form that lies in a string, or is another table's field, from being taken for one.
	for t := range tokens(code) {
		free := t.at >= from && !slices.Contains([]string{".", ":", "function"}, before.text)
		before = t
		if !free || (t.text != "redis" && t.text != "local") {
			continue
		}
		if size, sent := u.form(code[t.at:]); size > 0 {
			u.text.WriteString(code[from:t.at] + sent)
			u.outside.WriteString(code[from:t.at] + " ")
			from = t.at + size
		}
	}
	u.text.WriteString(code[from:])
	u.outside.WriteString(code[from:])
	return u.text.String(), u.keys, !u.reachesMore()
}

// form returns the size of the form that starts code, or 0, and what is sent for it.
func (u *unwrapping) form(code string) (size int, sent string) {
	if helper := helperForm.FindString(code); helper != "" {
		return len(helper), helper
	}
	// Lua declares self and arg without their being spelled.
	if m := variableForm.FindStringSubmatch(code); m != nil && m[2] != "self" && m[2] != "arg" {
		u.variables = append(u.variables, m[2])
		u.noteIndex(m[3])
		return len(m[1]), m[1]
	}
	m := callForm.FindStringSubmatch(code)
	if m == nil {
		return 0, ""
	}
	quoted := m[1]
	name := strings.ToLower(quoted[1 : len(quoted)-1])
	spec := command.Builtin().Named(name)
	if spec == nil {
		return 0, ""
	}
	keys, ok := u.keyArguments(code[len(m[0]):], pathOf(spec))
	if !ok {
		return 0, ""
	}
	head := m[0]
	if name == "del" { // UNLINK frees a huge value on another thread.
		head = strings.TrimSuffix(head, quoted) + "'unlink'"
	}
	return len(m[0]) + len(keys), head + keys
}

// keyArguments returns the start of a call's arguments that holds its keys, if they are all from KEYS.
func (u *unwrapping) keyArguments(code string, path path) (keys string, ok bool) {
	size := 0
	for count := 1; path != noPath; count++ {
		m := keyForm.FindStringSubmatch(code[size:])
		if m == nil || (m[1] == "" && !slices.Contains(u.variables, m[2])) {
			break
		}
		u.noteIndex(m[1])
		size += len(m[0]) - 1
		if path == oneKey || (path == twoKeys && count == 2) || (path == allKeys && code[size] == ')') {
			return code[:size], true
		}
	}
	return "", false
}

func (u *unwrapping) noteIndex(digits string) {
	index, _ := strconv.Atoi(digits)
	u.keys = max(u.keys, index)
}

// reachesMore reports whether the text outside the forms could get at Redis, or see or change a key.
func (u *unwrapping) reachesMore() bool {
	outside := u.outside.String()
	if strings.Contains(outside, "redis") || strings.Contains(outside, "server") || strings.Contains(outside, "KEYS") {
		return true
	}
	return slices.ContainsFunc(wordForm.FindAllString(outside, -1), func(word string) bool { return slices.Contains(u.variables, word) })
}

// Unwrapped returns the script in a form that has no prelude and takes none of the gateway's arguments.
// It returns nil if the script needs a prelude, under those terms and with so many keys declared.
func (s *Script) Unwrapped(terms *Terms, declared int) *Script {
	form := s.unwrapped
	if form == nil || terms.deniesShortPath() || declared < form.keys { // The key after the last may be an anchor.
		return nil
	}
	if s.Sound.Load() && !form.Sound.Load() {
		form.Sound.Store(true)
	}
	return form
}
