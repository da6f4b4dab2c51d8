package glob_test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/sublet/sublet/internal/redis/glob"
	"github.com/sublet/sublet/test/harness/redistest"
)

// The tenant rule trusts Literal, so it is checked against what servers match.
func TestPatternsMatchAsOnTheServer(t *testing.T) {
	redistest.Each(t, func(t *testing.T, f redistest.Flavor) {
		c, random := redistest.Dial(t, redistest.Start(t, f).Addr), rand.New(rand.NewPCG(1, 2))
		word := func(longest int) string {
			text := make([]byte, 1+random.IntN(longest))
			for i := range text {
				text[i] = `aab*?[]^-\`[random.IntN(10)]
			}
			return string(text)
		}
		for range 300 {
			c.Do("SET", word(4), "v")
		}
		keys := c.Do("KEYS", "*").Texts()
		for range 3000 {
			pattern := word(6)
			matched := c.Do("KEYS", pattern).Texts()
			start, whole := glob.Literal([]byte(pattern))
			for _, key := range keys {
				want := slices.Contains(matched, key)
				if glob.Match(pattern, key) != want {
					t.Fatalf("Match(%q, %q) is not %v", pattern, key, want)
				}
				if want && (!strings.HasPrefix(key, string(start)) || (whole && key != string(start))) {
					t.Fatalf("Literal(%q) = %q, %v, but it matches %q", pattern, start, whole, key)
				}
			}
		}
	})
}
