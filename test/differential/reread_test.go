package differential

import (
	"slices"
	"strings"
)

// amidReads reads the strings that calls name before and after play, so a change that the read cache misses is a difference.
func (g *game) amidReads(worker *pair, calls []call, play func()) {
	keys := g.stringsAmong(worker, calls)
	if len(keys) == 0 {
		play()
		return
	}
	reads := []call{literal(append([]string{"MGET"}, keys...)...)}
	for _, key := range keys {
		reads = append(reads, literal("GET", key))
	}
	worker.do(reads...)
	worker.do(reads...) // A fill takes two round trips.
	play()
	worker.do(reads...)
}

// stringsAmong returns the keys of calls that hold a string, since no others are cached.
func (g *game) stringsAmong(worker *pair, calls []call) (keys []string) {
	var named []string
	for _, c := range calls {
		for _, a := range c.args {
			name, scoped := strings.CutPrefix(a.text, g.scope)
			if a.key && scoped && slices.Contains(g.generator.names, name) && !slices.Contains(named, a.text) {
				named = append(named, a.text)
			}
		}
	}
	if len(named) == 0 {
		return nil
	}
	for i, value := range worker.private.Do(append([]string{"MGET"}, named...)...).Elems {
		if !value.Null {
			keys = append(keys, named[i])
		}
	}
	return keys
}
