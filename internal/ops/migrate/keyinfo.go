package migrate

import (
	"iter"
	"slices"
	"time"

	"github.com/sublet/sublet/internal/redis/resp"
)

const (
	// A key above largeKey goes in pieces, since DUMP blocks for as long as it takes. Such
	// a stream is kept up to date by what has changed in it.
	largeKey = 256 << 10
	// bytesPerStep bounds the keys of one exchange.
	bytesPerStep = 512 << 10
	// inFlight is how many times over a write's bytes may be on a server: read, parsed and stored.
	inFlight = 3
	// shortReply bounds a reply that is a number or a type.
	shortReply = 16
	// A collection that firstSamples elements put below doubtfulSize has no more than those. Any other
	// may be far off, and is measured by moreSamples. All of a huge one would block the server.
	firstSamples = "64"
	doubtfulSize = 1 << 10
	moreSamples  = "4096"
	// guessedElement is the size of an element, where the server will not measure.
	guessedElement = 128
)

// A pair is one key's names at the source and at the target.
type pair struct{ from, to string }

// A keyInfo is a key as one endpoint had it.
type keyInfo struct {
	name, targetKey string // targetKey is its name on the other endpoint
	kind            string // as TYPE gives it
	size            int64
	deadline        int64 // in Unix milliseconds, or 0
	// replaced means that it was deleted or replaced while it was being read.
	replaced bool
}

const (
	kindNone   = "none"
	kindString = "string"
	kindList   = "list"
	kindSet    = "set"
	kindSorted = "zset"
	kindHash   = "hash"
	kindStream = "stream"
)

// typeCommands are the commands for a kind of key.
type typeCommands struct{ length, scan, add string }

// commandsOf returns the zero value for a kind that only DUMP can read.
func commandsOf(kind string) typeCommands {
	switch kind {
	case kindString:
		return typeCommands{"STRLEN", "", "APPEND"}
	case kindList:
		return typeCommands{"LLEN", "", "RPUSH"}
	case kindSet:
		return typeCommands{"SCARD", "SSCAN", "SADD"}
	case kindSorted:
		return typeCommands{"ZCARD", "ZSCAN", "ZADD"}
	case kindHash:
		return typeCommands{"HLEN", "HSCAN", "HSET"}
	case kindStream:
		return typeCommands{"XLEN", "", "XADD"}
	}
	return typeCommands{}
}

func (it *keyInfo) opaque() bool { return commandsOf(it.kind) == typeCommands{} }

func (it *keyInfo) large() bool { return it.size > largeKey }

// resizeBytes returns what a large collection may take at once while it is built, when its table doubles.
func (it *keyInfo) resizeBytes() int64 {
	if !it.large() || it.kind == kindString || it.kind == kindList || it.kind == kindStream {
		return 0
	}
	return it.size / 4
}

// gone reports whether the key is missing, or will be by the time anyone looks.
func (it *keyInfo) gone() bool { return it.kind == kindNone || passed(it.deadline) }

func passed(deadline int64) bool { return deadline != 0 && deadline <= time.Now().UnixMilli()+1 }

// exist reports which of n keys exist. It asks by PTTL, which does not count as a use of them.
func (s *endpoint) exist(n int, name func(i int) string) ([]bool, error) {
	has, b := make([]bool, n), s.batch()
	for i := range n {
		b.add(name(i), func(frame []byte) { has[i] = resp.Integer(frame) != -2 }, "PTTL", name(i))
		b.demand.replies += shortReply
	}
	return has, b.run()
}

// inspect looks at keys without reading their contents.
func (s *endpoint) inspect(pairs []pair) ([]*keyInfo, error) {
	items, b := s.askAbout(pairs)
	if err := b.run(); err != nil {
		return items, err
	}
	return items, s.settleSizes(items)
}

// inspectBoth is inspect for the source's keys and the target's of the same pairs.
func (c *copier) inspectBoth(pairs []pair) (items, found []*keyInfo, err error) {
	items, ours := c.from.askAbout(pairs)
	found, theirs := c.to.askAbout(targetPairs(items))
	err = runBoth(ours, theirs)
	if err == nil {
		err = c.from.settleSizes(items)
	}
	if err == nil {
		err = c.to.settleSizes(found)
	}
	return items, found, err
}

// askAbout returns keys, and the batch that fills them in.
func (s *endpoint) askAbout(pairs []pair) ([]*keyInfo, *batch) {
	all, items, b := make([]keyInfo, len(pairs)), make([]*keyInfo, len(pairs)), s.batch()
	for i, p := range pairs {
		it := &all[i]
		items[i] = it
		it.name = p.from
		it.targetKey = p.to
		b.add(it.name, func(frame []byte) { it.kind = string(frame[1 : len(frame)-2]) }, "TYPE", it.name)
		b.demand.replies += 3 * shortReply
		if s.measures {
			b.measure(it, firstSamples)
		}
		command := "PEXPIRETIME"
		if !s.expiryTimes {
			command = "PTTL"
		}
		b.add(it.name, func(frame []byte) {
			switch n := resp.Integer(frame); {
			case n == -2:
				it.kind = kindNone
			case n >= 0 && s.expiryTimes:
				it.deadline = n - s.skew(it.name)
			case n >= 0:
				it.deadline = time.Now().UnixMilli() + n
			}
		}, command, it.name)
	}
	return items, b
}

// settleSizes follows askAbout, once the keys' types are known.
func (s *endpoint) settleSizes(items []*keyInfo) error {
	if s.measures {
		return s.measureCollections(items)
	}
	b := s.batch()
	for _, it := range items {
		if it.opaque() {
			continue
		}
		b.try(it.name, func(frame []byte) bool {
			it.size = resp.Integer(frame)
			if it.kind != kindString {
				it.size *= guessedElement
			}
			it.size += int64(len(it.name)) + guessedElement/2
			return replaced(frame)
		}, commandsOf(it.kind).length, it.name)
	}
	return b.run()
}

func (b *batch) measure(it *keyInfo, samples string) {
	b.add(it.name, func(frame []byte) { it.size = max(resp.Integer(frame), 0) }, "MEMORY", "USAGE", it.name, "SAMPLES", samples)
}

// measureCollections looks closer, so that a few large elements do not slip into one DUMP.
func (s *endpoint) measureCollections(items []*keyInfo) error {
	doubtful := slices.DeleteFunc(slices.Clone(items), func(it *keyInfo) bool { return it.kind == kindString || it.size < doubtfulSize })
	b := s.batch()
	for step := range s.guard.steps(doubtful) {
		for _, it := range step {
			b.measure(it, moreSamples)
		}
		if err := b.run(); err != nil {
			return err
		}
	}
	return nil
}

// targetPairs returns items as the other endpoint would ask for them.
func targetPairs(items []*keyInfo) []pair {
	pairs := make([]pair, len(items))
	for i, it := range items {
		pairs[i] = pair{it.targetKey, it.name}
	}
	return pairs
}

// steps cuts items into runs that are bounded in bytes.
func (w *memoryGuard) steps(items []*keyInfo) iter.Seq[[]*keyInfo] {
	return func(yield func([]*keyInfo) bool) {
		for len(items) > 0 {
			n, size, most := 1, items[0].size, w.step()
			for ; n < len(items) && size+items[n].size <= most; n++ {
				size += items[n].size
			}
			if !yield(items[:n]) {
				return
			}
			items = items[n:]
		}
	}
}
