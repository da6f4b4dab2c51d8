package migrate

import (
	"hash/maphash"
	"strings"
	"testing"
)

func TestDigestsIgnoreOnlyPagingAndSpelling(t *testing.T) {
	seed := maphash.MakeSeed()
	// A bar ends a page.
	digestOf := func(kind, pages string) *digest {
		d := new(digest)
		d.ordered.SetSeed(seed)
		for words := range strings.SplitSeq(pages, "|") {
			d.add(&page{keyInfo: &keyInfo{kind: kind}, words: strings.Fields(words)})
		}
		return d
	}
	for _, test := range []struct {
		kind, a, b string
		same       bool
	}{
		{kindString, "ab|c", "a|bc", true},
		{kindList, "a b|c", "a|b c", true},
		{kindList, "ab c", "a bc", false},
		{kindList, "a b", "b a", false},
		{kindSet, "a b|b c", "c b a", true},
		{kindSet, "a b", "a", false},
		{kindSorted, "a 1.5 b -0", "b 0|a 15e-1", true},
		{kindSorted, "a 1 b 2", "a 2 b 1", false},
		{kindHash, "f 1|g 2", "g 2 f 1", true},
		{kindHash, "f 1", "f 1.0", false},
		{kindHash, "f g", "g f", false},
	} {
		a, b := digestOf(test.kind, test.a), digestOf(test.kind, test.b)
		if same := a.ordered.Sum64() == b.ordered.Sum64() && sameSet(a.members, b.members); same != test.same {
			t.Errorf("%s: %q and %q are the same: %v", test.kind, test.a, test.b, same)
		}
	}
}
