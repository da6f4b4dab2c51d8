package keyindex

import (
	"math/rand/v2"
	"slices"
	"sort"
)

const (
	// blockNames is how many names a block has when it is split.
	blockNames = 128
	// shelfBlocks is how many blocks a shelf has when it is split.
	shelfBlocks = 128
	// blockBytes is the size of a block without its names.
	blockBytes = 40
)

// A set holds an app's stored names, in blocks that are in order of position. The blocks
// stand on shelves, none of them empty, so that a new one shifts only its shelf's.
type set struct {
	app     App
	shelves []shelf
	count   int
	data    int // bytes that the blocks hold for names
}

type shelf struct {
	first  Position
	blocks []block
}

// A place is where a block stands.
type place struct{ shelf, block int }

func newSet(app App) *set { return &set{app: app, shelves: []shelf{{blocks: []block{{}}}}} }

func (s *set) bytes() int { return s.data + len(s.shelves)*shelfBlocks*blockBytes }

// find returns the place of the block for a position.
func (s *set) find(p Position) place {
	i := sort.Search(len(s.shelves), func(i int) bool { return s.shelves[i].first > p }) - 1
	blocks := s.shelves[i].blocks
	return place{i, sort.Search(len(blocks), func(j int) bool { return blocks[j].first > p }) - 1}
}

func (s *set) at(p place) *block { return &s.shelves[p.shelf].blocks[p.block] }

// end returns the position that follows a block's.
func (s *set) end(p place) Position {
	if blocks := s.shelves[p.shelf].blocks; p.block+1 < len(blocks) {
		return blocks[p.block+1].first
	}
	if p.shelf+1 < len(s.shelves) {
		return s.shelves[p.shelf+1].first
	}
	return All().End
}

// anywhere returns where a random block of a range begins, or 0 if the range is about a page or less.
func (s *set) anywhere(r Range) Position {
	first, last := s.find(r.First), s.find(r.End-1)
	further := last.block - first.block
	for _, passed := range s.shelves[first.shelf:last.shelf] {
		further += len(passed.blocks)
	}
	if further*blockNames <= PageNames {
		return 0
	}
	p := place{first.shelf, first.block + rand.IntN(further+1)}
	for p.block >= len(s.shelves[p.shelf].blocks) {
		p.block -= len(s.shelves[p.shelf].blocks)
		p.shelf++
	}
	return s.at(p).first
}

// tally adds a block to the totals, or with -1 takes it out.
func (s *set) tally(b *block, sign int) {
	s.count += sign * b.count
	s.data += sign * cap(b.data)
}

func (s *set) add(stored []byte) {
	p := s.find(s.app.position(stored))
	b := s.at(p)
	before := b.count
	s.tally(b, -1)
	b.add(stored)
	s.tally(b, 1)
	if b.count > before && b.count%blockNames == 0 {
		s.split(p)
	}
}

func (s *set) remove(stored []byte) {
	p := s.find(s.app.position(stored))
	b := s.at(p)
	s.tally(b, -1)
	b.remove(stored)
	if b.count == 0 && b.first > 0 {
		s.drop(p)
		return
	}
	s.tally(b, 1)
}

// drop leaves an empty block's positions to the block before it.
func (s *set) drop(p place) {
	on := &s.shelves[p.shelf]
	if len(on.blocks) == 1 {
		s.shelves = slices.Delete(s.shelves, p.shelf, p.shelf+1)
		return
	}
	on.blocks = slices.Delete(on.blocks, p.block, p.block+1)
	on.first = on.blocks[0].first
}

// insertAfter puts a block behind another.
func (s *set) insertAfter(p place, b block) {
	on := &s.shelves[p.shelf]
	on.blocks = slices.Insert(on.blocks, p.block+1, b)
	if len(on.blocks) < shelfBlocks {
		return
	}
	high := slices.Clone(on.blocks[shelfBlocks/2:])
	on.blocks = slices.Clone(on.blocks[:shelfBlocks/2])
	s.shelves = slices.Insert(s.shelves, p.shelf+1, shelf{high[0].first, high})
}

func (s *set) split(p place) {
	old := *s.at(p)
	positions := make([]Position, 0, old.count)
	for name := range old.names {
		positions = append(positions, s.app.position(name))
	}
	sorted := slices.Clone(positions)
	slices.Sort(sorted)
	middle := sorted[old.count/2]
	if middle == old.first {
		return
	}
	low := blockBuilder{block: block{first: old.first, data: make([]byte, 0, len(old.data)*3/4)}}
	high := blockBuilder{block: block{first: middle, data: make([]byte, 0, len(old.data)*3/4)}}
	for name := range old.names {
		if positions[0] < middle {
			low.add(name)
		} else {
			high.add(name)
		}
		positions = positions[1:]
	}
	s.tally(&old, -1)
	s.tally(&low.block, 1)
	s.tally(&high.block, 1)
	*s.at(p) = low.block
	s.insertAfter(p, high.block)
}

// page returns the names of a range that match, from a position on, and where the next page begins.
// It ends once it has about PageNames, or has looked at maxLooked.
func (s *set) page(r Range, from Position, match func(stored []byte) bool) (keys []Key, next Position) {
	next = r.End
	looked := 0
	for reached := from; reached < next; {
		here := s.find(reached)
		b := s.at(here)
		for name := range b.names {
			if !match(name) {
				continue
			}
			if p := s.app.position(name); p >= from && p < next {
				keys = append(keys, Key{Stored: slices.Clone(name), position: p})
			}
		}
		looked += b.count
		reached = s.end(here)
		if len(keys) >= PageNames || looked >= maxLooked {
			next = min(next, r.roundUp(reached))
		}
	}
	return keys, next
}
