// Package budget bounds the memory that is held for all clients together, by naming those that
// must be dropped. It knows nothing of what a client is.
package budget

import (
	"sync"
	"sync/atomic"
)

// dropped stands in place of the size of a client that has been named, until it is forgotten.
const dropped = -1

// A Budget is safe for concurrent use. The zero value is ready for SetLimit.
type Budget[Client comparable] struct {
	limit atomic.Int64

	mu    sync.Mutex
	total int64
	sizes map[Client]int64
}

// SetLimit sets the bound, which holds from the next Set.
func (b *Budget[Client]) SetLimit(bytes int64) { b.limit.Store(bytes) }

// Set records what a client holds, and returns the clients that must go to bring
// the total under the limit: the largest first.
func (b *Budget[Client]) Set(client Client, size int64) (victims []Client) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.sizes[client] == dropped {
		return nil
	}
	if b.sizes == nil {
		b.sizes = map[Client]int64{}
	}
	b.total += size - b.sizes[client]
	b.sizes[client] = size
	if size == 0 {
		delete(b.sizes, client)
	}
	for b.total > b.limit.Load() {
		var largest Client
		for candidate, size := range b.sizes {
			if size > b.sizes[largest] {
				largest = candidate
			}
		}
		b.total -= b.sizes[largest]
		b.sizes[largest] = dropped
		victims = append(victims, largest)
	}
	return victims
}

// Forget is for a client that has gone.
func (b *Budget[Client]) Forget(client Client) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.total -= max(b.sizes[client], 0)
	delete(b.sizes, client)
}
