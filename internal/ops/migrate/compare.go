package migrate

import (
	"hash/maphash"
	"slices"
	"strconv"

	"github.com/sublet/sublet/internal/redis/client"
	"github.com/sublet/sublet/internal/redis/resp"
)

// dumpFooter is the version and checksum that end a DUMP.
const dumpFooter = 10

// A comparison is how a key at the target compares with the source's.
type comparison uint8

const (
	identical comparison = iota
	// retimed keys differ only in their TTLs, or their fields'.
	retimed
	// unreadable keys are of one type that only DUMP can read, and their dumps differ. Those of equal keys can.
	unreadable
	different
)

// compare returns the keys that are not identical.
func (c *copier) compare(items []*keyInfo) (map[*keyInfo]comparison, error) {
	found, err := c.to.inspect(targetPairs(items))
	if err != nil {
		return nil, err
	}
	return c.compareWith(items, found)
}

// compareWith is compare for keys that have been inspected at the target too.
func (c *copier) compareWith(items, found []*keyInfo) (map[*keyInfo]comparison, error) {
	verdicts, others := map[*keyInfo]comparison{}, make(map[*keyInfo]*keyInfo, len(items))
	var alike []*keyInfo
	for i, it := range items {
		switch other := found[i]; {
		case it.gone() && other.gone():
		case it.kind != other.kind:
			verdicts[it] = different
		default:
			if it.deadline != other.deadline {
				verdicts[it] = retimed
			}
			c.compared += it.size
			c.growth += other.size - it.size
			it.size = max(it.size, other.size)
			other.size = it.size
			others[it] = other
			alike = append(alike, it)
		}
	}
	for step := range c.to.guard.steps(alike) {
		doubtful, err := c.compareDumps(step)
		if err == nil {
			err = c.compareContents(doubtful, others, verdicts)
		}
		if err == nil {
			err = c.checkpoint()
		}
		if err != nil {
			return nil, err
		}
	}
	return verdicts, nil
}

// compareDumps returns the keys that it cannot show to be the same.
func (c *copier) compareDumps(items []*keyInfo) (doubtful []*keyInfo, err error) {
	sums := make([][2]uint64, len(items))
	batches := [2]*batch{c.from.batch(), c.to.batch()}
	for n, b := range batches {
		for i, it := range items {
			if name := [2]string{it.name, it.targetKey}[n]; it.opaque() || c.dumpable(it) {
				b.try(name, func(frame []byte) bool {
					if frame[0] == '$' && !resp.IsNull(frame) {
						sums[i][n] = maphash.Bytes(c.seed, frame[:max(len(frame)-dumpFooter-2, 0)])
					}
					return client.IsBlockedReply(frame)
				}, "DUMP", name)
				b.demand.replies += it.size
			}
		}
	}
	if err := runBoth(batches[0], batches[1]); err != nil {
		return nil, err
	}
	for i, it := range items {
		if sums[i][0] == 0 || sums[i][0] != sums[i][1] {
			doubtful = append(doubtful, it)
		}
	}
	return doubtful, nil
}

func (c *copier) compareContents(items []*keyInfo, others map[*keyInfo]*keyInfo, verdicts map[*keyInfo]comparison) error {
	var ours, theirs []*keyInfo
	for _, it := range items {
		switch {
		case it.opaque():
			verdicts[it] = unreadable
		case it.kind != kindStream:
			ours = append(ours, it)
			theirs = append(theirs, others[it])
		default:
			if same, err := c.sameStream(it); err != nil {
				return err
			} else if !same {
				verdicts[it] = different
			}
		}
	}
	digests := map[*keyInfo]*digest{}
	for _, it := range slices.Concat(ours, theirs) {
		digests[it] = new(digest)
		digests[it].ordered.SetSeed(c.seed)
	}
	read := func(pages []*page) error {
		for _, p := range pages {
			digests[p.keyInfo].add(p)
		}
		return c.checkpoint()
	}
	if err := c.from.pages(ours, read); err != nil {
		return err
	}
	if err := c.to.pages(theirs, read); err != nil {
		return err
	}
	for _, it := range ours {
		switch a, b := digests[it], digests[others[it]]; {
		case it.gone() && others[it].gone():
		case it.replaced != others[it].replaced || a.ordered.Sum64() != b.ordered.Sum64() || !sameSet(a.members, b.members):
			verdicts[it] = different
		case !sameSet(a.deadlines, b.deadlines):
			verdicts[it] = retimed
		}
	}
	return nil
}

// A digest stands for a key's contents, however they are encoded and paged.
type digest struct {
	ordered            maphash.Hash
	members, deadlines []uint64
}

func (d *digest) add(p *page) {
	seed := d.ordered.Seed()
	for i, word := range p.words {
		switch {
		case p.kind == kindString:
			_, _ = d.ordered.WriteString(word)
		case p.kind == kindList:
			maphash.WriteComparable(&d.ordered, maphash.String(seed, word))
		case p.kind == kindSet:
			d.members = append(d.members, maphash.String(seed, word))
		case i%2 == 0:
		case p.kind == kindSorted:
			score, _ := strconv.ParseFloat(word, 64) // Versions spell it differently, and some drop the sign of 0.
			d.members = append(d.members, maphash.Comparable(seed, [2]uint64{maphash.String(seed, p.words[i-1]), maphash.Comparable(seed, score)}))
		default:
			field := maphash.String(seed, p.words[i-1])
			d.members = append(d.members, maphash.Comparable(seed, [2]uint64{field, maphash.String(seed, word)}))
			if p.deadlines != nil && p.deadlines[i/2] != 0 {
				d.deadlines = append(d.deadlines, maphash.Comparable(seed, [2]uint64{field, uint64(p.deadlines[i/2])}))
			}
		}
	}
}

// sameSet allows for a scan that gives an element twice.
func sameSet(a, b []uint64) bool {
	slices.Sort(a)
	slices.Sort(b)
	return slices.Equal(slices.Compact(a), slices.Compact(b))
}
