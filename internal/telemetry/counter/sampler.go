package counter

import (
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sublet/sublet/internal/telemetry/units"
)

// A Kind says what a Sample is of.
type Kind uint8

// The kinds.
const (
	Sent        Kind = iota // a command; the text is its first key
	Answered                // its reply
	Missed                  // its reply, when that was a miss
	Filled                  // a write of a key that was Missed
	Refused                 // a refusal; the text is the error
	Lacking                 // a command that the backend does not have; the text is its name
	Failed                  // a command that failed; the text is the error
	Unmatched               // a command with a name that is neither shared nor a tenant's; the text is that name
	Invalidated             // an event that was applied; it Took its lag
)

const (
	// MaxText is how much of a key or an error a Sample holds.
	MaxText = 160

	maxSamples = 4096
	// Past thinFrom samples, each thinEvery more halve the chance of the next.
	thinFrom, thinEvery = 512, 96
	awaitedSlots        = 1 << 14
)

// A Sample stands for Weight events of one namespace.
type Sample struct {
	Of      *Set
	Kind    Kind
	Reads   bool  // a command that was Sent changes no value
	DB      uint8 // of a command that was Sent
	Weight  uint32
	Command string
	Key     uint64        // Sampler.Hash, mixed with the database; 0 for a command that names none
	At      time.Duration // see Sampler.Now
	Took    time.Duration

	size uint8
	text [MaxText]byte
}

// SetText keeps text, or as much of its start as fits before an ellipsis.
func SetText[T string | []byte](s *Sample, text T) {
	if len(text) <= MaxText {
		s.size = uint8(copy(s.text[:], text))
		return
	}
	size := copy(s.text[:], units.Head(text, MaxText-len(units.Ellipsis)))
	size += copy(s.text[size:], units.Ellipsis)
	s.size = uint8(size)
}

// SetKey is SetText for a key, which must not be taken for another that starts alike.
func (s *Sample) SetKey(key []byte) { s.size = uint8(len(units.AppendKey(s.text[:0], key, MaxText))) }

// Text returns what SetText or SetKey kept.
func (s *Sample) Text() []byte { return s.text[:s.size] }

// A Sampler carries samples from the I/O threads to one reader, in bounded space. The fuller
// it is, the fewer events are sampled and the more each weighs, so that sums of
// weights stay true.
type Sampler struct {
	born     time.Time
	seed     maphash.Seed
	thinning atomic.Uint32
	awaited  [awaitedSlots]atomic.Uint64 // keys whose misses were sampled
	arrived  chan struct{}

	mu             sync.Mutex
	samples, spare []Sample
}

// StartSampling starts the sampling of commands.
func (r *Registry) StartSampling() *Sampler {
	sp := &Sampler{born: time.Now(), seed: maphash.MakeSeed(), arrived: make(chan struct{}, 1)}
	sp.samples, sp.spare = make([]Sample, 0, thinFrom), make([]Sample, 0, thinFrom)
	r.sampler.Store(sp)
	return sp
}

// Sampler returns nil until StartSampling.
func (r *Registry) Sampler() *Sampler { return r.sampler.Load() }

// Now returns the time since sampling started.
func (sp *Sampler) Now() time.Duration { return time.Since(sp.born) }

// Hash identifies a key of a namespace.
func (sp *Sampler) Hash(of *Set, key []byte) uint64 {
	return maphash.Bytes(sp.seed, key) ^ maphash.Comparable(sp.seed, of) | 1<<63
}

// Weigh decides by a random number whether to sample an event. It returns the
// sample's weight, or 0.
func (sp *Sampler) Weigh(of *Set, random uint32) uint32 {
	if weight := uint32(1) << max(of.Thinning.Load(), sp.thinning.Load()); random&(weight-1) == 0 {
		return weight
	}
	return 0
}

// Put adds a sample, if there is room.
func (sp *Sampler) Put(s *Sample) {
	if s.Kind == Missed {
		sp.awaited[s.Key%awaitedSlots].Store(s.Key)
		s.Of.AwaitsFill.Store(true)
	}
	sp.mu.Lock()
	defer sp.mu.Unlock()
	if len(sp.samples) == 0 {
		sp.arrived <- struct{}{} // Take has left room.
	}
	if len(sp.samples) < maxSamples {
		sp.samples = append(sp.samples, *s)
	}
	if over := len(sp.samples) - thinFrom; over > 0 {
		sp.thinning.Store(uint32(min(over/thinEvery, 24)))
	}
}

// Wrote notes a write, which is a fill if a miss of its key was sampled.
func (sp *Sampler) Wrote(of *Set, key uint64) {
	if slot := &sp.awaited[key%awaitedSlots]; slot.Load() == key && slot.CompareAndSwap(key, 0) {
		sp.Put(&Sample{Of: of, Kind: Filled, Key: key, At: sp.Now()})
	}
}

// Arrived gets a value when there is something to Take.
func (sp *Sampler) Arrived() <-chan struct{} { return sp.arrived }

// Take returns the samples so far, which are valid until the next call.
func (sp *Sampler) Take() []Sample {
	sp.mu.Lock()
	defer sp.mu.Unlock()
	sp.samples, sp.spare = sp.spare[:0], sp.samples
	sp.thinning.Store(0)
	select {
	case <-sp.arrived:
	default:
	}
	return sp.spare
}
