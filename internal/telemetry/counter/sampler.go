package counter

import (
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"
)

// A Kind says what a Sample is of.
type Kind uint8

// The kinds.
const (
	Sent     Kind = iota // a command; the text is its first key
	Answered             // its reply
	Missed               // its reply, when that was a miss
	Filled               // a write of a key that was Missed
	Refused              // a refusal; the text is the error
	Lacking              // a command that the backend does not have; the text is its name
)

const (
	// MaxText is how much of a key or an error a Sample holds.
	MaxText = 160

	tapSize = 4096
	// Past thinFrom samples, each thinEvery more halve the chance of the next.
	thinFrom, thinEvery = 512, 96
	awaitedSlots        = 1 << 14
)

// A Sample stands for Weight events of one namespace.
type Sample struct {
	Of      *Set
	Kind    Kind
	Weight  uint32
	Command string
	Key     uint64        // see Tap.Hash; 0 for a command that names none
	At      time.Duration // see Tap.Now
	Took    time.Duration

	size uint8
	text [MaxText]byte
}

// SetText keeps the first MaxText bytes of text.
func SetText[T string | []byte](s *Sample, text T) { s.size = uint8(copy(s.text[:], text)) }

// Text returns what SetText kept.
func (s *Sample) Text() []byte { return s.text[:s.size] }

// A Sampler carries samples from the loops to one reader, in bounded space. The fuller
// it is, the fewer events are sampled and the more each weighs, so that sums of
// weights stay true.
type Sampler struct {
	born     time.Time
	seed     maphash.Seed
	thinning atomic.Uint32
	awaited  [awaitedSlots]atomic.Uint64 // keys whose misses were sampled

	mu             sync.Mutex
	samples, spare []Sample
}

// OpenTap starts the sampling of commands.
func (r *Registry) OpenTap() *Sampler {
	t := &Sampler{born: time.Now(), seed: maphash.MakeSeed(), samples: make([]Sample, 0, thinFrom), spare: make([]Sample, 0, thinFrom)}
	r.tap.Store(t)
	return t
}

// Sampler returns nil until OpenTap.
func (r *Registry) Sampler() *Sampler { return r.tap.Load() }

// Now returns the time since the tap was opened.
func (t *Sampler) Now() time.Duration { return time.Since(t.born) }

// Hash identifies a key of a namespace.
func (t *Sampler) Hash(of *Set, key []byte) uint64 {
	return maphash.Bytes(t.seed, key) ^ maphash.Comparable(t.seed, of) | 1<<63
}

// Weigh decides by a random number whether to sample an event. It returns the
// sample's weight, or 0.
func (t *Sampler) Weigh(of *Set, random uint32) uint32 {
	if weight := uint32(1) << max(of.Thinning.Load(), t.thinning.Load()); random&(weight-1) == 0 {
		return weight
	}
	return 0
}

// Put adds a sample, if there is room.
func (t *Sampler) Put(s *Sample) {
	if s.Kind == Missed {
		t.awaited[s.Key%awaitedSlots].Store(s.Key)
		s.Of.AwaitsFill.Store(true)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.samples) < tapSize {
		t.samples = append(t.samples, *s)
	}
	if over := len(t.samples) - thinFrom; over > 0 {
		t.thinning.Store(uint32(min(over/thinEvery, 24)))
	}
}

// Wrote notes a write, which is a fill if a miss of its key was sampled.
func (t *Sampler) Wrote(of *Set, key uint64) {
	if slot := &t.awaited[key%awaitedSlots]; slot.Load() == key && slot.CompareAndSwap(key, 0) {
		t.Put(&Sample{Of: of, Kind: Filled, Key: key, At: t.Now()})
	}
}

// Take returns the samples so far, which are valid until the next call.
func (t *Sampler) Take() []Sample {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.samples, t.spare = t.spare[:0], t.samples
	t.thinning.Store(0)
	return t.spare
}
