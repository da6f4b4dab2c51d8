package doctor

import (
	"bytes"
	"slices"
)

// Every key is counted and measured. Asking each for its TTL and type too would
// double the server's work, to learn what a sample of a large prefix says as well.
const (
	askedOfAll    = 100_000
	askedOfPrefix = 2000
	sampleEvery   = 16
)

// A sample is one key, and what the server said of it.
type sample struct {
	name     []byte
	prefix   *Prefix
	tenant   *Tally // nil if it has none
	bytes    int64
	expiring bool
	gone     bool
	kind     string // if it was asked, and is no string

	sampler *sampler // nil if it stands only for itself
	skipped bool
}

// A sampler lets one key answer for the next few. SCAN gives keys in the order of
// their hashes, so that is a fair sample.
type sampler struct {
	seen     int
	expiring bool // of the last that was asked
}

// choose decides whether a measured key is asked about further.
func (s *scanner) choose(key *sample) {
	p := key.prefix
	switch {
	case s.Exact || s.census.total.Keys < askedOfAll || standsOut(key):
		return
	case p.Keys >= askedOfPrefix:
		key.sampler = &p.sampler
	case s.census.overflowed && p.Keys == 0:
		key.sampler = &s.motley
	default:
		return
	}
	key.skipped = key.sampler.seen%sampleEvery != 0
	key.sampler.seen++
}

// standsOut reports whether a key may be a queue among its jobs: it is far larger
// than they are, or its name ends in a short word where theirs have an id.
func standsOut(key *sample) bool {
	const longestWord = 12
	last := key.name[bytes.LastIndexByte(key.name, ':')+1:]
	return key.bytes >= remeasureFrom || key.bytes*key.prefix.Keys > 8*key.prefix.Bytes ||
		(len(last) <= longestWord && !slices.ContainsFunc(last, isDigit))
}

// share passes a key's answer to its sampler, or takes the sampler's for it.
func (key *sample) share() {
	switch {
	case key.skipped:
		key.expiring, key.prefix.Sampled = key.sampler.expiring, true
	case key.sampler != nil && !key.gone:
		key.sampler.expiring = key.expiring
	}
}
