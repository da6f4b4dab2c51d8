package admission

import (
	"math/bits"
	"sync"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"

	"github.com/sublet/sublet/internal/namespace/keyspace"
)

const (
	// A key is large from 1/largePart of maxmemory, rounded down to a power of two, so a backend has few.
	largePart = 4096
	minLarge  = 16 << 10
	// maxLarge bounds the large keys that are remembered, of which some may be gone.
	maxLarge = 16 * largePart
	// maxSeen bounds the commands whose replies are remembered for one key.
	maxSeen = 16
)

// LargeFrom returns the size from which a key is known by name to all gateways.
func LargeFrom(maxmemory int64) int64 {
	return 1 << (bits.Len64(uint64(max(maxmemory/largePart, minLarge))) - 1)
}

// A LargeKey is one of those.
type LargeKey struct {
	ID   KeyID `json:"i"`
	Size int64 `json:"s"`
}

// A KeyID stands for a key's name, in all of its namespace's databases.
type KeyID uint64

// IDOf returns the KeyID of a key of an app, or of one of its tenants.
func IDOf(app keyspace.Name, tenant, key []byte) KeyID {
	return KeyID(xxhash.Sum64String(app.Env)*7 + xxhash.Sum64String(app.App)*5 + xxhash.Sum64(tenant)*3 + xxhash.Sum64(key))
}

// Replies knows how much of a backend's memory a reply may take while it waits to be
// sent, and how much all may take. It is safe for concurrent use, and the zero value is ready.
//
// A read of an ordinary key is taken to be as large as the app's largest such key. Large keys are
// known one by one, so that having one does not slow down the reads of all the others.
type Replies struct {
	room, largeFrom atomic.Int64
	evicts          atomic.Bool

	mu   sync.Mutex
	apps map[keyspace.Name]*AppReplies
	// Each sweep forgets what has not been heard of since the one before.
	large, older map[KeyID]*largeKey
}

type largeKey struct {
	size int64
	seen map[uint64]int64 // the largest reply to each kind of command
}

// AppReplies is one app's part of Replies.
type AppReplies struct {
	all              *Replies
	ordinary, anyKey recentMost
}

// recentMost is the most that has been noted since the sweep before the last.
type recentMost struct{ now, before atomic.Int64 }

func (m *recentMost) get() int64 { return max(m.now.Load(), m.before.Load()) }
func (m *recentMost) sweep()     { m.before.Store(m.now.Swap(0)) }

func (m *recentMost) note(size int64) {
	if size > m.now.Load() {
		m.now.Store(size)
	}
}

// App returns an app's part, which stays the same value.
func (r *Replies) App(name keyspace.Name) *AppReplies {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.apps[name] == nil {
		if r.apps == nil {
			r.apps = map[keyspace.Name]*AppReplies{}
		}
		r.apps[name] = &AppReplies{all: r}
	}
	return r.apps[name]
}

// Room returns how many bytes of replies this gateway may wait for at once, or 0 for no bound.
func (r *Replies) Room() int64 { return r.room.Load() }

// LargeFrom is the function of that name, for this backend.
func (r *Replies) LargeFrom() int64 { return r.largeFrom.Load() }

// Evicts reports whether the backend would evict keys to make room for a reply.
func (r *Replies) Evicts() bool { return r.evicts.Load() }

func (r *Replies) setBounds(backend BackendGrant, gateways int64) {
	var room int64
	if backend.MaxMemory > 0 {
		room = max((backend.MaxMemory-backend.Used)/4, backend.MaxMemory/64) / gateways
	}
	r.largeFrom.Store(LargeFrom(backend.MaxMemory))
	r.evicts.Store(backend.Evicts)
	r.room.Store(room)
}

// Ordinary returns about the size of the app's largest key that is not large.
func (a *AppReplies) Ordinary() int64 { return a.ordinary.get() }

// HasLarge reports whether the app may have a large key.
func (a *AppReplies) HasLarge() bool { return a.anyKey.get() >= a.all.LargeFrom() }

// NoteWrite notes the size of a value on its way to the backend, and reports whether its key must be given to NoteLarge.
func (a *AppReplies) NoteWrite(size int64) (large bool) {
	if size < a.all.LargeFrom() {
		a.ordinary.note(size)
		return false
	}
	a.anyKey.note(size)
	return true
}

// NoteLarge notes that a key is being given a large value.
func (r *Replies) NoteLarge(id KeyID, size int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if known := r.find(id); known != nil { // The value may only be added to it.
		size = max(size, known.size)
	}
	r.remember(id, &largeKey{size: size})
}

func (r *Replies) learn(keys []LargeKey) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, key := range keys {
		known := r.find(key.ID)
		if known == nil || key.Size > known.size+known.size/4 || key.Size < known.size/2 {
			known = &largeKey{size: key.Size}
		}
		r.remember(key.ID, known)
	}
}

func (r *Replies) find(id KeyID) *largeKey {
	if key := r.large[id]; key != nil {
		return key
	}
	return r.older[id]
}

func (r *Replies) remember(id KeyID, key *largeKey) {
	if r.large == nil || len(r.large) >= maxLarge {
		r.large, r.older = map[KeyID]*largeKey{}, r.large
	}
	r.large[id] = key
}

// Expect returns how large the reply to a kind of command on a key may be, or 0 if the key
// is not large. That is the key's size until Saw has been told better.
func (r *Replies) Expect(id KeyID, kind uint64) (size int64, seen bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	key := r.find(id)
	if key == nil {
		return 0, false
	}
	if size, seen := key.seen[kind]; seen {
		return size, true
	}
	return key.size, false
}

// Saw notes the size of a reply to a kind of command on a large key.
func (r *Replies) Saw(id KeyID, kind uint64, size int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	key := r.find(id)
	if key == nil {
		return
	}
	if _, known := key.seen[kind]; key.seen == nil || (!known && len(key.seen) == maxSeen) {
		key.seen = map[uint64]int64{}
	}
	key.seen[kind] = max(key.seen[kind], size)
}

func (r *Replies) sweep() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.large, r.older = map[KeyID]*largeKey{}, r.large
	for _, app := range r.apps {
		app.ordinary.sweep()
		app.anyKey.sweep()
	}
}
