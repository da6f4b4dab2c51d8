package differential

import (
	"slices"
	"strings"
)

// reread gets the keys of calls, whatever they hold. That puts them in the gateway's read cache, or answers from it.
func (g *game) reread(worker *pair, calls []call) {
	var keys []string
	for _, c := range calls {
		for _, a := range c.args {
			name, scoped := strings.CutPrefix(a.text, g.scope)
			if a.key && scoped && slices.Contains(g.generator.names, name) && !slices.Contains(keys, a.text) {
				keys = append(keys, a.text)
			}
		}
	}
	if len(keys) == 0 {
		return
	}
	reads := []call{literal(append([]string{"MGET"}, keys...)...)}
	for _, key := range keys {
		reads = append(reads, literal("GET", key))
	}
	worker.do(reads...)
}

// amidReads reads the keys of calls before and after play, so a change that the cache misses is a difference.
func (g *game) amidReads(worker *pair, calls []call, play func()) {
	g.reread(worker, calls)
	g.reread(worker, calls) // A fill takes two round trips.
	play()
	g.reread(worker, calls)
}
