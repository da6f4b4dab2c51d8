// Package glob matches Redis's key patterns. It knows nothing of namespaces.
package glob

import "math"

// Match reports whether name matches pattern as it would in KEYS. It takes at
// most len(pattern)*len(name) steps.
func Match(pattern, name string) bool {
	steps := math.MaxInt
	return MatchWithin(pattern, name, &steps)
}

// MatchWithin is Match, but counts down steps, and gives up once they are negative.
func MatchWithin(pattern, name string, steps *int) bool {
	if name == "" {
		return pattern == "" || pattern == "*"
	}
	p, n := 0, 0
	star, resume := -1, 0
	for n < len(name) {
		*steps--
		if *steps < 0 {
			return false
		}
		if p < len(pattern) && pattern[p] == '*' {
			p++
			star, resume = p, n
			continue
		}
		if p < len(pattern) {
			size, ok := matchOne(pattern[p:], name[n])
			*steps -= size
			if ok {
				p, n = p+size, n+1
				continue
			}
		}
		if star < 0 {
			return false
		}
		resume++
		p, n = star, resume
	}
	for p < len(pattern) && pattern[p] == '*' {
		p++
	}
	return p == len(pattern)
}

// matchOne matches c against the first item of pattern, and returns the item's size.
func matchOne(pattern string, c byte) (size int, ok bool) {
	switch {
	case pattern[0] == '?':
		return 1, true
	case pattern[0] == '[':
		return matchClass(pattern, c)
	case pattern[0] == '\\' && len(pattern) > 1:
		return 2, pattern[1] == c
	}
	return 1, pattern[0] == c
}

// matchClass matches a bracketed class. One that is never closed runs to the
// end of the pattern.
func matchClass(pattern string, c byte) (size int, ok bool) {
	i := 1
	negated := i < len(pattern) && pattern[i] == '^'
	if negated {
		i++
	}
	for ; i < len(pattern); i++ {
		switch {
		case pattern[i] == '\\' && i+1 < len(pattern):
			i++
			ok = ok || pattern[i] == c
		case pattern[i] == ']':
			return i + 1, ok != negated
		case i+2 < len(pattern) && pattern[i+1] == '-':
			ok = ok || (min(pattern[i], pattern[i+2]) <= c && c <= max(pattern[i], pattern[i+2]))
			i += 2
		default:
			ok = ok || pattern[i] == c
		}
	}
	return i, ok != negated
}

// Literal returns the text that every match of pattern starts with, and whether
// that text is the only match.
func Literal(pattern []byte) (start []byte, whole bool) {
	for i := 0; i < len(pattern); i++ {
		switch c := pattern[i]; {
		case c == '*' || c == '?' || c == '[':
			return start, false
		case c == '\\' && i+1 < len(pattern):
			i++
		}
		start = append(start, pattern[i])
	}
	return start, true
}

// Escape returns the pattern that matches only text.
func Escape(text string) string {
	escaped := make([]byte, 0, len(text))
	for i := range len(text) {
		if c := text[i]; c == '*' || c == '?' || c == '[' || c == ']' || c == '\\' {
			escaped = append(escaped, '\\')
		}
		escaped = append(escaped, text[i])
	}
	return string(escaped)
}
