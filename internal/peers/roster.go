package peers

// A Roster holds what is known of each peer that lives, by its ID. Its owner chooses the
// clock. One that counts the owner's own beats stands still while it or the backend is
// paused, so that a pause makes nobody else look dead.
type Roster[T any] map[string]*Entry[T]

// An Entry is one peer in a Roster.
type Entry[T any] struct {
	State T

	heardAt int64
}

// Heard notes that a peer lives, and adds it if it is new.
func (r Roster[T]) Heard(id string, now int64) (state *T, isNew bool) {
	isNew = r[id] == nil
	if isNew {
		r[id] = new(Entry[T])
	}
	r[id].heardAt = now
	return &r[id].State, isNew
}

// Expire removes and returns the peers that were last heard before a time.
func (r Roster[T]) Expire(before int64) (dead []T) {
	for id, entry := range r {
		if entry.heardAt < before {
			dead = append(dead, entry.State)
			delete(r, id)
		}
	}
	return dead
}
