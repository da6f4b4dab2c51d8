package limit

import (
	"hash/maphash"
	"sync/atomic"

	"github.com/sublet/sublet/internal/keyspace"
)

const readBits = 1 << 23

// Reads remembers, roughly, which keys have been read. The backend's own clock of
// a key's last use counts whole seconds, and a small cache under load turns over
// faster than that. The zero value remembers nothing until Enable.
type Reads struct{ table atomic.Pointer[readTable] }

type readTable struct {
	seed  maphash.Seed
	words [readBits / 32]atomic.Uint32
}

// Enable starts or stops the remembering.
func (r *Reads) Enable(on bool) {
	if !on {
		r.table.Store(nil)
	} else if r.table.Load() == nil {
		r.table.Store(&readTable{seed: maphash.MakeSeed()})
	}
}

// Enabled reports whether Note does anything.
func (r *Reads) Enabled() bool { return r.table.Load() != nil }

func (t *readTable) locate(app keyspace.Name, tenant uint64, key []byte) (*atomic.Uint32, uint32) {
	at := (maphash.String(t.seed, app.App)*3 + tenant*5 + maphash.Bytes(t.seed, key)) % readBits
	return &t.words[at/32], 1 << (at % 32)
}

// Note notes a read of a key, as a login names it.
func (r *Reads) Note(login keyspace.Name, pooled bool, key []byte) {
	t := r.table.Load()
	if t == nil {
		return
	}
	owner := maphash.String(t.seed, login.Tenant)
	if tenant, rest, ok := keyspace.CutTenant(key); pooled && ok {
		owner, key = maphash.Bytes(t.seed, tenant), rest
	}
	if word, bit := t.locate(login, owner, key); word.Load()&bit == 0 {
		word.Or(bit)
	}
}

// Take reports whether a key has been read since the last Take.
func (r *Reads) Take(owner keyspace.Name, key []byte) bool {
	t := r.table.Load()
	if t == nil {
		return false
	}
	word, bit := t.locate(owner, maphash.String(t.seed, owner.Tenant), key)
	return word.Load()&bit != 0 && word.And(^bit)&bit != 0
}
