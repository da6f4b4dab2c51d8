package glob_test

import (
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/redis/glob"
)

// cutSet returns the bytes that the first item of a pattern accepts. That item is not a star.
func cutSet(pattern string) (set [256]bool, rest string) {
	addRange := func(from, to byte) {
		for c := int(min(from, to)); c <= int(max(from, to)); c++ {
			set[c] = true
		}
	}
	switch {
	case pattern[0] == '?':
		addRange(0, 255)
		return set, pattern[1:]
	case pattern[0] == '\\' && len(pattern) > 1:
		set[pattern[1]] = true
		return set, pattern[2:]
	case pattern[0] != '[':
		set[pattern[0]] = true
		return set, pattern[1:]
	}
	rest, negated := strings.CutPrefix(pattern[1:], "^")
	for rest != "" && rest[0] != ']' {
		switch {
		case rest[0] == '\\' && len(rest) > 1:
			set[rest[1]] = true
			rest = rest[2:]
		case len(rest) > 2 && rest[1] == '-':
			addRange(rest[0], rest[2])
			rest = rest[3:]
		default:
			set[rest[0]] = true
			rest = rest[1:]
		}
	}
	for c := range set {
		set[c] = set[c] != negated
	}
	return set, strings.TrimPrefix(rest, "]")
}

// matchByTable is a second matcher, which never backtracks: it keeps every length of name that the pattern so far matches.
func matchByTable(pattern, name string) bool {
	if name == "" { // KEYS has a case of its own for a lone star, and finds an empty name with no other.
		return pattern == "" || pattern == "*"
	}
	matched := make([]bool, len(name)+1)
	matched[0] = true
	for pattern != "" {
		if pattern[0] == '*' {
			for i := range len(name) {
				matched[i+1] = matched[i+1] || matched[i]
			}
			pattern = pattern[1:]
			continue
		}
		var set [256]bool
		set, pattern = cutSet(pattern)
		for i := len(name); i > 0; i-- {
			matched[i] = matched[i-1] && set[name[i-1]]
		}
		matched[0] = false
	}
	return matched[len(name)]
}

func FuzzGlob(f *testing.F) {
	for _, seed := range [][2]string{
		{"t:acme:*", "t:acme:k"}, {"*a*b", "aaab"}, {"[^a-c]?", "dx"}, {`[\]z-a`, "m"}, {`a\*\`, `a*\`}, {"[a-]x]", "^"}, {"**", ""},
	} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, pattern, name string) {
		if len(pattern)+len(name) > 512 {
			t.Skip()
		}
		want := matchByTable(pattern, name)
		steps := 2 * (len(pattern) + 1) * (len(name) + 1)
		if got := glob.MatchWithin(pattern, name, &steps); got != want || glob.Match(pattern, name) != want || steps < 0 {
			t.Fatalf("got %v with %d steps to spare, want %v", got, steps, want)
		}
		start, whole := glob.Literal([]byte(pattern))
		if (want && !strings.HasPrefix(name, string(start))) || (whole && want != (name == string(start))) {
			t.Fatalf("Literal gives %q, %v, and the match is %v", start, whole, want)
		}
		escaped := glob.Escape(pattern)
		if !glob.Match(escaped, pattern) || glob.Match(escaped, name) != (name == pattern) {
			t.Fatalf("%q does not match just its own text", escaped)
		}
	})
}
