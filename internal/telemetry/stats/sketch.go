package stats

import (
	"cmp"
	"slices"

	"github.com/sublet/sublet/internal/telemetry/units"
)

const sketchSize = 32

// A sketch finds the most frequent of any number of names in fixed space, by
// Space-Saving (Metwally et al., 2005): a new name takes the place of the rarest.
// Any name with over a 32nd of the weight is in it.
type sketch []sketchEntry

type sketchEntry struct {
	id     uint64
	weight float32
	doubt  float32 // the part of weight that was inherited
	name   []byte
}

// add counts id, and returns the entry if that is new and needs its name.
func (s *sketch) add(id uint64, weight float32) *sketchEntry {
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
		rarest = len(*s)
		*s = append(*s, sketchEntry{})
	}
	e := &(*s)[rarest]
	e.id = id
	e.doubt = e.weight
	e.weight += weight
	e.name = e.name[:0]
	return e
}

func (s sketch) fade(keep float32) {
	for i := range s {
		s[i].weight *= keep
		s[i].doubt *= keep
	}
}

// frequent returns the names that are surely frequent, with the least rate of each.
func (s sketch) frequent(seconds float32) (all []Frequent) {
	for _, e := range s {
		if sure := e.weight - e.doubt; sure > 0.1 && sure > e.doubt/4 {
			all = append(all, Frequent{Name: units.Escape(string(e.name)), Rate: float64(sure / max(seconds, 1))})
		}
	}
	return all
}

// A Frequent is a key, command or refusal that samples have often shown.
type Frequent struct {
	Name string  `json:"name"`
	Rate float64 `json:"per_second"`
}

// MostFrequent adds up the rates of equal names, and returns the n highest.
func MostFrequent(all []Frequent, n int) []Frequent {
	rates := map[string]float64{}
	for _, f := range all {
		rates[f.Name] += f.Rate
	}
	most := make([]Frequent, 0, len(rates))
	for name, rate := range rates {
		most = append(most, Frequent{name, rate})
	}
	slices.SortFunc(most, func(a, b Frequent) int { return cmp.Or(cmp.Compare(b.Rate, a.Rate), cmp.Compare(a.Name, b.Name)) })
	return most[:min(len(most), n)]
}
