package stale

import (
	"cmp"
	"slices"
	"time"

	"github.com/sublet/sublet/internal/namespace/keyspace"
	"github.com/sublet/sublet/internal/telemetry/counter"
)

const (
	// generationKeys is half of the most keys that Reads remember, of all tenants together.
	generationKeys = 8192
	// maxShapes bounds one tenant's Shapes.
	maxShapes = 32
	// never is the age of what has not happened.
	never = 1000 * time.Hour
)

// Reads are the keys that a gateway's samples have shown lately. The zero value is ready.
type Reads struct {
	young, old map[uint64]*usedKey // by counter.Sample.Key
}

type usedKey struct {
	of    keyspace.Name
	name  string
	db    int
	shape Shape
	ids   uint32
	// By the sampler's clock. A key has changed if it was written, or a read of it missed.
	read, changed time.Duration
}

// Shapes are those of the names that one tenant has used. The zero value is ready.
type Shapes struct{ all []shapeUse }

type shapeUse struct {
	shape       Shape
	first, last time.Duration
}

func (s *Shapes) find(shape Shape) int {
	return slices.IndexFunc(s.all, func(u shapeUse) bool { return u.shape == shape })
}

func (s *Shapes) note(shape Shape, at time.Duration) {
	if i := s.find(shape); i >= 0 {
		s.all[i].last = at
		return
	}
	if len(s.all) == maxShapes {
		// Random names each have a shape of their own, and must not push out those in steady use.
		worth := func(u shapeUse) time.Duration {
			if u.last > u.first {
				return u.last + quietFor
			}
			return u.last
		}
		least := slices.MinFunc(s.all, func(a, b shapeUse) int { return cmp.Compare(worth(a), worth(b)) })
		s.all = slices.DeleteFunc(s.all, func(u shapeUse) bool { return u == least })
	}
	s.all = append(s.all, shapeUse{shape, at, at})
}

// ages returns how long ago a shape was first and last used.
func (s *Shapes) ages(shape Shape, now time.Duration) (first, last time.Duration) {
	i := s.find(shape)
	if i < 0 {
		return never, never
	}
	return now - s.all[i].first, now - s.all[i].last
}

// Note takes a sample of a command that was sent, or has missed, with its tenant's shapes.
func (r *Reads) Note(s *counter.Sample, shapes *Shapes) {
	key := r.young[s.Key]
	if key == nil {
		key = r.old[s.Key]
		if key == nil && s.Kind == counter.Missed {
			return
		}
		if key == nil {
			key = &usedKey{of: s.Of.Name, name: string(s.Text()), db: int(s.DB), read: -never, changed: -never}
			key.shape, key.ids = parse(key.name)
			key.shape = key.shape.In(key.db)
		}
		r.keep(s.Key, key)
	}
	shapes.note(key.shape, s.At)
	if s.Reads {
		key.read = s.At
	} else {
		key.changed = s.At
	}
}

func (r *Reads) keep(id uint64, key *usedKey) {
	delete(r.old, id)
	if r.young == nil || len(r.young) == generationKeys {
		r.old, r.young = r.young, map[uint64]*usedKey{}
	}
	r.young[id] = key
}

// A Probe asks what a tenant uses in place of some names of one shape, which were absent.
type Probe struct {
	Of      keyspace.Name `json:"of"`
	Shape   Shape         `json:"shape"`
	Example string        `json:"example"`
	IDs     []uint32      `json:"ids"`
}

// A Sighting is one gateway's answer to a Probe. It gives ages, since clocks differ.
type Sighting struct {
	ShapeUsed time.Duration `json:"used"`
	Keys      []SightedKey  `json:"keys,omitempty"`
}

// A SightedKey has the words and ids of a name that was tried, in another shape or database.
type SightedKey struct {
	Name       string        `json:"name"`
	DB         int           `json:"db,omitempty"`
	Shape      Shape         `json:"shape"`
	IDs        uint32        `json:"ids"`
	Read       time.Duration `json:"read"`
	Changed    time.Duration `json:"changed"`
	ShapeBegan time.Duration `json:"began"`
}

// Answer returns a Sighting for each probe. shapesOf returns nil for an unknown tenant.
func (r *Reads) Answer(probes []Probe, now time.Duration, shapesOf func(keyspace.Name) *Shapes) []Sighting {
	sightings, shapes := make([]Sighting, len(probes)), make([]*Shapes, len(probes))
	stems := make([]string, len(probes))
	asked := map[uint32][]int{}
	for i, p := range probes {
		shapes[i] = cmp.Or(shapesOf(p.Of), new(Shapes))
		_, sightings[i].ShapeUsed = shapes[i].ages(p.Shape, now)
		stems[i] = p.stem()
		for _, ids := range p.IDs {
			asked[ids] = append(asked[ids], i)
		}
	}
	for _, generation := range []map[uint64]*usedKey{r.young, r.old} {
		for _, key := range generation {
			for _, i := range asked[key.ids] {
				p, found := &probes[i], &sightings[i]
				if key.of != p.Of || key.shape == p.Shape || len(found.Keys) == maxTries || !akin(stems[i], key.name) {
					continue
				}
				began, _ := shapes[i].ages(key.shape, now)
				found.Keys = append(found.Keys, SightedKey{key.name, key.db, key.shape, key.ids, now - key.read, now - key.changed, began})
			}
		}
	}
	return sightings
}

// stem returns the part of the example that all names of its shape have: a word that is its id is cut off.
func (p *Probe) stem() string {
	stem, shape := p.Example, ShapeOf(p.Example)
	for start, end := range tokens(p.Example) {
		if ShapeOf(p.Example[:start]+"x"+p.Example[end:]) == shape {
			stem = p.Example[:start]
		}
	}
	return stem
}
