package sampling

import (
	"github.com/sublet/sublet/internal/telemetry/stats"
)

const sketchSize = 32

// A sketch finds the most frequent of any number of names in fixed space, by
// Space-Saving (Metwally et al., 2005): a new name takes the place of the rarest.
// Any name with over a 32nd of the weight is in it.
type sketch []entry

type entry struct {
	id     uint64
	weight float32
	doubt  float32 // the part of weight that was inherited
	name   []byte
}

// add counts id, and returns the entry if that is new and needs its name.
func (s *sketch) add(id uint64, weight float32) *entry {
	rarest := 0
	for i := range *s {
		e := &(*s)[i]
		if e.id == id {
			e.weight += weight
			return nil
		}
		if e.weight < (*s)[rarest].weight {
			rarest = i
		}
	}
	if len(*s) < sketchSize {
		rarest, *s = len(*s), append(*s, entry{})
	}
	e := &(*s)[rarest]
	e.id, e.doubt, e.weight, e.name = id, e.weight, e.weight+weight, e.name[:0]
	return e
}

func (s sketch) fade(keep float32) {
	for i := range s {
		s[i].weight *= keep
		s[i].doubt *= keep
	}
}

// frequent returns the names that are surely frequent, with the least rate of each.
func (s sketch) frequent(seconds float32) (all []stats.Frequent) {
	for _, e := range s {
		if sure := e.weight - e.doubt; sure > 0.1 && sure > e.doubt/4 {
			all = append(all, stats.Frequent{Name: stats.Text(string(e.name)), Rate: float64(sure / max(seconds, 1))})
		}
	}
	return all
}
