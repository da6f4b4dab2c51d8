// Package share divides memory among those who claim it: a server's among its apps and
// the keys of no app, and an app's among its shared keys and its tenants. It is
// arithmetic alone, and knows nothing of servers' commands or of single keys.
package share

import (
	"math"
	"slices"
)

// Unbounded is the level of those who need not give way.
const Unbounded = math.MaxInt64

// A Claim is the memory that someone holds or waits for.
type Claim struct {
	Size int64
	// Fixed is the part of Size that cannot be evicted.
	Fixed int64
}

// Add returns the sum of two claims.
func (c Claim) Add(other Claim) Claim { return Claim{c.Size + other.Size, c.Fixed + other.Fixed} }

// Without returns the claim less a part of it.
func (c Claim) Without(part Claim) Claim { return Claim{c.Size - part.Size, c.Fixed - part.Fixed} }

// at returns what is left of the claim once it has been cut down to a level.
func (c Claim) at(level int64) int64 { return max(min(c.Size, level), c.Fixed) }

// equalLevel returns the highest level at which the claims would fit in capacity, if all
// could be cut down to it. Whoever holds less keeps all, and leaves the rest to the others.
func equalLevel(claims []Claim, capacity int64) int64 {
	return highest(claims, capacity, func(c Claim, level int64) int64 { return min(c.Size, level) })
}

// level is equalLevel for claims that keep their fixed parts.
func level(claims []Claim, capacity int64) int64 { return highest(claims, capacity, Claim.at) }

// sparingLevel is level with one more claim, which takes all that it may. So whoever
// grows to this level leaves as much again, and nobody can take the last of the room.
func sparingLevel(claims []Claim, capacity int64) int64 {
	return level(append(slices.Clip(claims), Claim{Size: max(capacity, 0) + 1}), capacity)
}

func highest(claims []Claim, capacity int64, held func(c Claim, level int64) int64) int64 {
	fits := func(level int64) bool {
		var total int64
		for _, c := range claims {
			total += held(c, level)
		}
		return total <= capacity
	}
	if fits(Unbounded) {
		return Unbounded
	}
	if !fits(0) {
		return 0
	}
	var low, high int64
	for _, c := range claims {
		high = max(high, c.Size)
	}
	for high-low > max(high>>12, 1) {
		middle := (low + high) / 2
		if fits(middle) {
			low = middle
		} else {
			high = middle
		}
	}
	return low
}

// Marks are the levels of memory that several namespaces share.
type Marks struct {
	// Above Soft, those who hold more than an equal share give way. Some cannot, so those
	// who hold little may go on to Firm. Writes run ahead of eviction as far as Hard.
	Soft, Firm, Hard int64
}

// squeeze is where those within an equal share give way to those who cannot. It is above
// Soft, or else what they gave up would let the others go on, again and again.
func (m Marks) squeeze() int64 { return (m.Soft + m.Firm) / 2 }

// PoolMarks are for an app's limit, which its tenants share.
func PoolMarks(limit int64) Marks { return Marks{limit - limit/16, limit, limit + limit/16} }

// ServerMarks leave room below size for what no estimate foresees, such as a hash table that doubles.
func ServerMarks(size int64) Marks {
	size = max(size, 0)
	gap := min(size*15/100, 256<<20+size*3/100)
	return Marks{size - gap, size - gap*7/10, size - gap*4/10}
}

// Ahead returns how far writes may run past Soft before they are measured. More lets them
// go on during eviction. If some writers cannot give way it is little, to leave room for the others.
func (m Marks) Ahead(allEvict bool) int64 {
	if allEvict {
		return (m.Hard - m.Soft) * 3 / 4
	}
	return (m.Hard - m.Soft) / 4
}

// Room returns how much may be written before it is measured.
func (m Marks) Room(used, ahead int64) int64 {
	return max(min(m.Hard-used, max(m.Soft-used, 0)+ahead), 0)
}
