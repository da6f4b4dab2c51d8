package accounting

import (
	"math/bits"
	"time"

	"github.com/sublet/sublet/internal/limits/admission"
	"github.com/sublet/sublet/internal/redis/client"
)

// repeatEvery is how often the gateways are told of all large keys again. They forget one after ten seconds.
const repeatEvery = 4 * time.Second

// largeKeys is what the leader knows of large keys beyond their entries.
type largeKeys struct {
	collections map[id]*collection
	sampling    client.Throttle // of deep samples
	// explained is the backend's memory beyond the ledger's, at its least since that was sure.
	explained    int64
	hasExplained bool

	// named are the keys that the gateways know by name, with the size that they were told.
	named      map[id]int64
	news       []admission.LargeKey
	repeatedAt time.Time
	repeating  bool // in this round
}

func (l *leader) isLarge(size int64) bool {
	return l.info.MaxMemory > 0 && size >= admission.LargeFrom(l.info.MaxMemory)
}

// nameIfLarge has the gateways told of a key whose replies need room.
func (l *leader) nameIfLarge(i id) {
	size := int64(l.ledger.at(i).size) * sizeUnit
	if !l.isLarge(size) {
		if len(l.largeKeys.named) > 0 {
			delete(l.largeKeys.named, i)
		}
		return
	}
	if told := l.largeKeys.named[i]; size > told+told/4 || size < told/2 {
		l.largeKeys.named[i] = size
		l.largeKeys.news = append(l.largeKeys.news, l.largeKey(i))
	}
}

func (l *leader) largeKey(i id) admission.LargeKey {
	e := l.ledger.at(i)
	owner := l.accounts[e.account].name
	return admission.LargeKey{ID: admission.IDOf(owner, []byte(owner.Tenant), l.ledger.names.get(e.name)), Size: l.largeKeys.named[i]}
}

// announceLarge returns the large keys for a grant: the new ones, or now and then all.
func (l *leader) announceLarge() []admission.LargeKey {
	keys := l.largeKeys.news
	l.largeKeys.news = nil
	l.largeKeys.repeating = time.Since(l.largeKeys.repeatedAt) >= repeatEvery
	for _, a := range l.apps {
		l.largeKeys.repeating = l.largeKeys.repeating || a.whole
	}
	if !l.largeKeys.repeating {
		return keys
	}
	l.largeKeys.repeatedAt = time.Now()
	for i := range l.largeKeys.named {
		keys = append(keys, l.largeKey(i))
	}
	return append(append(keys, l.census.large...), l.census.lastLarge...)
}

// sizeClasses counts an app's keys by the length of their size in bits.
type sizeClasses [64]int32

func (c *sizeClasses) add(size, count int64) { c[bits.Len64(uint64(size))] += int32(count) }

// largest returns about the size of the largest key below a bound, which is a power of two.
func (c *sizeClasses) largest(below int64) int64 {
	for class := bits.Len64(uint64(below)) - 1; class > 0; class-- {
		if c[class] > 0 {
			return 1<<class - 1
		}
	}
	return 0
}
