// Package stale tells a rule that no longer matches its app's keys from one whose keys just
// are not cached. It does no I/O.
//
// Both delete nothing. The difference is in what the tenant reads meanwhile. If it reads names
// of the shape that the rule makes, such as invoice:7 when invoice:42 was tried, the rule is
// right. If it has stopped using that shape, and hits invoice:v2:42, which has the same words
// and ids and which no rule names, it is served what the event should have deleted.
//
// A worker's Tracker knows what was tried, and each gateway's Reads know what is used. The
// Tracker sends Probes, and judges by the Sightings that come back.
package stale

import (
	"iter"
	"strings"
)

// A Shape is a hash of a name without its ids. It is the same in every process.
type Shape uint32

// ShapeOf returns the shape of a name.
func ShapeOf(name string) Shape {
	shape, _ := parse(name)
	return shape
}

// In returns the shape as it is in a database. The same name in two is two keys.
func (s Shape) In(db int) Shape { return s ^ Shape(db)*0x9e3779b1 }

// parse returns a name's shape, and a hash of its ids. An id is a token with a digit that follows
// a word and is no version. In a name that has none, such as user:alice, it is the last word but the first.
func parse(name string) (shape Shape, ids uint32) {
	outline, idHash, done, words := hashStart, hashStart, 0, 0
	lastWord, lastEnd := 0, 0
	for start, end := range tokens(name) {
		switch token := name[start:end]; {
		case isVersion(token):
		case !hasDigit(token):
			words++
			lastWord, lastEnd = start, end
		case words > 0:
			outline = outline.add(name[done:start]).add("\x00")
			idHash = idHash.add(token).add("\x00")
			done = end
		}
	}
	if done == 0 && words > 1 {
		outline = outline.add(name[:lastWord]).add("\x01")
		idHash = idHash.add(name[lastWord:lastEnd]).add("\x00")
		done = lastEnd
	}
	return Shape(outline.add(name[done:])), uint32(idHash)
}

// akin reports whether a name that is read has every word of one that was tried, in either case and number.
func akin(tried, read string) bool {
	stem := func(word string) string { return strings.TrimSuffix(strings.ToLower(word), "s") }
	has := map[string]bool{}
	for start, end := range tokens(read) {
		has[stem(read[start:end])] = true
	}
	for start, end := range tokens(tried) {
		word := tried[start:end]
		if !hasDigit(word) && !has[stem(word)] {
			return false
		}
	}
	return true
}

// tokens yields where each run of letters and digits starts and ends.
func tokens(name string) iter.Seq2[int, int] {
	return func(yield func(start, end int) bool) {
		for start := 0; start < len(name); start++ {
			end := start
			for end < len(name) && inToken(name[end]) {
				end++
			}
			if end > start && !yield(start, end) {
				return
			}
			start = end
		}
	}
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func inToken(c byte) bool { return isDigit(c) || ('a' <= c|0x20 && c|0x20 <= 'z') || c >= 0x80 }

func hasDigit(token string) bool {
	for i := range len(token) {
		if isDigit(token[i]) {
			return true
		}
	}
	return false
}

// isVersion is true of v1 to v99.
func isVersion(token string) bool {
	return (len(token) == 2 || len(token) == 3) && token[0]|0x20 == 'v' && isDigit(token[1]) && isDigit(token[len(token)-1])
}

// A hash is FNV-1a, as a value: hash/fnv would allocate for each key of a backlog.
type hash uint32

const hashStart hash = 2166136261

func (h hash) add(text string) hash {
	for i := range len(text) {
		h = (h ^ hash(text[i])) * 16777619
	}
	return h
}
